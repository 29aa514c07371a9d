"""What this process may use: cores and memory."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from nearwise._kernels import AVAILABLE, INSTRUCTION_SET, engine
from nearwise._version import __version__

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_ALWAYS_FITS = 32 << 20  # bytes; asking the system would cost more than such a job


def _cgroup_values(controller: str, file: str) -> Iterator[list[str]]:
    """A setting's words in this process's control group and in each one above it.

    `controller` is empty for version 2.
    """
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                setting = _CGROUPS / controller / group / file
                if os.access(setting, os.R_OK):
                    yield setting.read_text().split()


@cache
def _cpu_quota() -> float:
    quotas = list(_cgroup_values("", "cpu.max"))
    periods = _cgroup_values("cpu", "cpu.cfs_period_us")
    quotas += [
        q + p for q, p in zip(_cgroup_values("cpu", "cpu.cfs_quota_us"), periods, strict=False)
    ]
    cores = (math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())
    return min(cores, default=math.inf)


def default_threads() -> int:
    threads = engine.openmp_threads()  # OMP_NUM_THREADS and threadpoolctl set this
    if os.environ.get("OMP_NUM_THREADS"):
        return threads
    if hasattr(os, "sched_getaffinity"):
        threads = min(threads, len(os.sched_getaffinity(0)))
    return int(min(threads, _cpu_quota()))


def available_memory() -> int:
    import psutil

    limits = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    used = psutil.Process().memory_info().rss
    room = [int(limit) - used for (limit,) in limits if limit.isdigit()]
    return int(min([psutil.virtual_memory().available, *room]))


def fits_in_memory(size: float) -> bool:
    return size <= _ALWAYS_FITS or size <= available_memory()


def require_memory(size: float, what: str, remedy: str) -> None:
    if not fits_in_memory(size):
        raise MemoryError(
            f"{what} would not fit in memory: {size / 1e9:,.2f} GB needed, "
            f"{available_memory() / 1e9:,.2f} GB available. {remedy}"
        )


def show_config() -> None:
    """Print the version, the instruction set in use and the default number of threads."""
    print(f"nearwise {__version__}")
    print(f"instruction set: {INSTRUCTION_SET} (available: {', '.join(AVAILABLE)})")
    print(f"threads: {default_threads()}")
