"""What this process may use: cores and memory."""

import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from itertools import pairwise, zip_longest
from pathlib import Path

from nearwise._kernels import AVAILABLE, INSTRUCTION_SET, engine
from nearwise._version import __version__

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_MEMORY_SETTINGS = (  # of versions 2 and 1: the controller, its limit, and what cannot be dropped
    ("", "memory.max", ("anon", "shmem")),
    ("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)
ALWAYS_FITS = 32 << 20  # bytes; asking the system would cost more than such a job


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

    process = psutil.Process()
    usage = process.memory_info()
    # Pages of mapped files do not count, since the system drops them when it needs the room.
    own = usage.rss - getattr(usage, "shared", 0)
    room = [psutil.virtual_memory().available, *_container_room(own)]
    if sys.platform == "linux":
        for kind, used in ((psutil.RLIMIT_DATA, usage.data), (psutil.RLIMIT_AS, usage.vms)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - used)
    return max(0, int(min(room)))


def _container_room(own: int) -> Iterator[int]:
    """Under each control group's limit, beside what all of its processes hold."""
    for controller, setting, held in _MEMORY_SETTINGS:
        limits, usages = (_cgroup_values(controller, file) for file in (setting, "memory.stat"))
        for limit, words in zip_longest(limits, usages, fillvalue=[""]):
            if limit[0].isdigit():
                used = sum(int(size) for name, size in pairwise(words) if name in held)
                yield int(limit[0]) - max(own, used)


def fits_in_memory(size: float) -> bool:
    return size <= ALWAYS_FITS or size <= available_memory()


def require_memory(size: float, what: str, remedy: str) -> None:
    if not fits_in_memory(size):
        raise MemoryError(
            f"{what} would not fit in memory: {size / 1e9:,.2f} GB needed, "
            f"{available_memory() / 1e9:,.2f} GB available. {remedy}"
        )


def show_config() -> None:
    """Print the version, the instruction set, OpenMP support and the default number of threads."""
    print(f"nearwise {__version__}")
    print(f"instruction set: {INSTRUCTION_SET} (available: {', '.join(AVAILABLE)})")
    print(f"OpenMP: {'yes' if engine.has_openmp() else 'no, so every call runs on one thread'}")
    print(f"threads: {default_threads()}")
