"""Prints the table of ratios, in Markdown."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.jobs import JOBS, Job
from benchmarks.report import show

CONTENTION = 1.5  # peers this close to the fastest are timed again


def measure(job: Job, contender: str) -> float | None:
    """The best time in seconds, in a process of its own."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment |= {"JOB": str(JOBS.index(job)), "CONTENDER": contender}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [sys.executable, "-m", "pytest", "-q", "-p", "pytest_benchmark.plugin"]
        command += [str(Path(__file__).with_name("time_one.py")), f"--benchmark-json={report}"]
        run = subprocess.run(command, env=environment, capture_output=True, text=True)
        if run.returncode:
            sys.exit(f"{contender} failed at {job.name}:\n{run.stdout}{run.stderr}")
        results = json.loads(report.read_text())["benchmarks"] if report.exists() else None
    if not results:
        return None
    extra = results[0]["extra_info"]
    return min(results[0]["stats"]["min"], extra["first"]) * extra["scale"]


def row(job: Job, turns: int) -> str:
    names = (*job.peers, job.ours, *filter(None, [job.limit]))
    times = {name: time for name in names if (time := measure(job, name)) is not None}
    for _ in range(turns - 1):  # taking turns spreads a noisy spell over everyone
        best = min(times[name] for name in job.peers if name in times)
        for name in times:
            if name not in job.peers or times[name] < CONTENTION * best:
                times[name] = min(times[name], measure(job, name) or times[name])
    peer = min((name for name in job.peers if name in times), key=times.__getitem__)
    cells = (
        job.name,
        show(times[job.ours]),
        f"{peer} {show(times[peer])}",
        f"**{times[peer] / times[job.ours]:.2f}**",
        f"{job.target:g}",
        show(times.get("scipy", times.get("ckdtree"))),
        f"{job.limit} {show(times[job.limit])}" if job.limit else "",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for job names")
    parser.add_argument("--turns", type=int, default=3, help="processes for each close contender")
    options = parser.parse_args()
    print("| Job | nearwise | Fastest peer | Ratio | Target | SciPy | Limit |")
    print("|---|---|---|---|---|---|---|")
    for job in JOBS:
        if re.search(options.pattern, job.name):
            print(row(job, options.turns), flush=True)


if __name__ == "__main__":
    main()
