"""The compiled engine, for the best instruction set that this CPU runs."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

# libgomp's idle threads spin for milliseconds by default. Where two share a core, as they do while
# NumPy's BLAS threads are awake, every parallel loop then takes that long.
_SPINS = "5000"


def _load(name: str) -> ModuleType:
    """libgomp reads its settings as it is loaded. The user's come first, and stay as they were."""
    is_unset = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    if is_unset:
        os.environ["GOMP_SPINCOUNT"] = _SPINS
    try:
        return import_module(f"{__name__}._{name}")
    finally:
        if is_unset:
            del os.environ["GOMP_SPINCOUNT"]


_RUNNABLE = _load("cpu").instruction_sets()
AVAILABLE = tuple(name for name in _RUNNABLE if find_spec(f"{__name__}._{name}"))
if not AVAILABLE:
    raise ImportError("nearwise was built with a NEARWISE_BUILD that leaves out this CPU")
INSTRUCTION_SET = os.environ.get("NEARWISE_ISA", "").lower() or AVAILABLE[-1]
if INSTRUCTION_SET not in AVAILABLE:
    raise ImportError(
        f"NEARWISE_ISA is {INSTRUCTION_SET!r}, but this CPU and build have only "
        + ", ".join(AVAILABLE)
    )

if sys.platform == "darwin":  # or LLVM's OpenMP aborts beside another wheel's copy of itself
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "True")

if TYPE_CHECKING:
    from nearwise._kernels import _baseline as engine
else:
    engine = _load(INSTRUCTION_SET)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=engine.before_fork)  # libgomp's thread pool hangs a forked child

__all__ = ["AVAILABLE", "INSTRUCTION_SET", "engine"]
