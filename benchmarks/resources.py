"""Peak memory beside its allowance, and how soon Ctrl-C is obeyed. Linux only."""

import multiprocessing
import os
import re
import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nearwise as nw
from benchmarks.inputs import names, tfidf, wages

MB = 1e6
INTERRUPT_AFTER = (0.02, 0.1, 0.25)  # seconds

Case = tuple[Callable[[], Any], float]  # the call, and its allowance in bytes beyond 64 MB


def _rows(count: int, columns: int, dtype: str = "float32", order: str = "C") -> np.ndarray:
    values = np.random.default_rng(count).integers(0, 256, (count, columns), np.uint8)
    return np.asarray(values, dtype, order)


def _matrix(call: Callable[..., Any], *inputs: np.ndarray) -> Case:
    return lambda: call(*inputs), sum(rows.nbytes for rows in inputs)


def _search(call: Callable[..., Any], *inputs: np.ndarray, **options: Any) -> Case:
    return lambda: call(*inputs, **options), sum(2 * rows.size for rows in inputs)


def _on_metric(metric: str) -> Case:
    return _search(nw.knn, _rows(500, 64), _rows(500_000, 64), metric=metric)


def _index(rows: np.ndarray) -> Case:
    return lambda: nw.Index(rows), rows.nbytes + 2 * rows.size


def _documents(call: Callable[..., Any], corpus: str, terms: str, **options: Any) -> Case:
    rows = tfidf(corpus, terms, None)[1]
    size = rows.data.nbytes + rows.indices.nbytes + rows.indptr.nbytes
    return lambda: call(rows, metric="cosine", **options), 3 * size + 64 * MB


CASES: dict[str, Callable[[], Case]] = {
    "cdist 12000x12000x512": lambda: _matrix(nw.cdist, _rows(12_000, 512), _rows(12_001, 512)),
    "pdist float64 20000x50": lambda: _matrix(nw.pdist, _rows(20_000, 50, "float64")),
    "knn 2000x1000000x128": lambda: _search(nw.knn, _rows(2000, 128), _rows(10**6, 128)),
    "the same, k=1000": lambda: _search(nw.knn, _rows(2000, 128), _rows(10**6, 128), k=1000),
    "the same, uint8": lambda: _search(nw.knn, _rows(2000, 128, "u1"), _rows(10**6, 128, "u1")),
    "the same, Fortran order": lambda: _search(
        nw.knn, _rows(2000, 128), _rows(10**6, 128, order="F")
    ),
    "the same, 64 threads": lambda: _search(
        nw.knn, _rows(2000, 128), _rows(10**6, 128), threads=64
    ),
    "knn 1000000x2000x64": lambda: _search(nw.knn, _rows(10**6, 64), _rows(2000, 64)),
    "within 4000x100000x64, radius 750": lambda: _search(
        nw.within, _rows(4000, 64), _rows(100_000, 64), radius=750
    ),
    **{
        f"knn {metric} 500x500000x64": partial(_on_metric, metric)
        for metric in ("correlation", "mahalanobis", "canberra", "hellinger", "jaccard")
    },
    "cdist jensenshannon 40x500000x64": lambda: _matrix(
        partial(nw.cdist, metric="jensenshannon"), _rows(40, 64), _rows(500_000, 64)
    ),
    "knn gower, self-search, wages 60000x11": lambda: (
        partial(nw.knn, wages(60_000)[0], metric="gower"),
        (200 - 64) * MB,
    ),
    "knn levenshtein, self-search, 200000 names": lambda: (
        partial(nw.knn, names(0, 200_000)[1], k=3, metric="levenshtein"),
        0,
    ),
    "Index 1000000x128": lambda: _index(_rows(10**6, 128)),
    "knn, self-search, million-names": lambda: _documents(nw.knn, "million-names", "trigrams"),
    "within 0.2, self-search, million-names": lambda: _documents(
        nw.within, "million-names", "trigrams", radius=0.2
    ),
    "Index, million-names": lambda: _documents(nw.Index, "million-names", "trigrams"),
    "within 0.2, self-search, pages": lambda: _documents(nw.within, "pages", "words", radius=0.2),
    "Index, pages": lambda: _documents(nw.Index, "pages", "words"),
}


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def with_peak(call: Callable[[], Any]) -> tuple[Any, float, int]:
    """The result, the seconds taken, and the most that resident memory grew by."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start, _resident("VmHWM") - before


def interrupt_delay(call: Callable[[], Any], after: float) -> float:
    timer = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT))
    start = time.perf_counter()
    try:
        timer.start()
        call()
        timer.join()
        time.sleep(1)
    except KeyboardInterrupt:
        pass
    return time.perf_counter() - start - after


def measure(name: str) -> str:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    call, allowance = CASES[name]()
    result, seconds, peak = with_peak(call)
    parts = [result, *getattr(result, "__dict__", {}).values()]
    output = sum(part.nbytes for part in parts if isinstance(part, np.ndarray))
    del result, parts
    delay = max(interrupt_delay(call, after) for after in INTERRUPT_AFTER)
    sizes = (output / MB, (peak - output) / MB, allowance / MB + 64, 1000 * delay)
    return f"| {name} | {seconds:.2f} | {' | '.join(f'{size:,.0f}' for size in sizes)} |"


if __name__ == "__main__":
    print("| Call | Seconds | Output, MB | Peak beyond it, MB | Allowed, MB | Ctrl-C, ms |")
    print("|---|---|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for line in pool.imap(measure, CASES):
            print(line, flush=True)
