"""The compiled engine, for the best instruction set that this CPU runs."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from nearwise._kernels import _baseline

AVAILABLE = ("baseline", "avx2") if _baseline.cpu_has_avx2() else ("baseline",)
INSTRUCTION_SET = os.environ.get("NEARWISE_ISA", "").lower() or AVAILABLE[-1]
if INSTRUCTION_SET not in AVAILABLE:
    raise ImportError(
        f"NEARWISE_ISA is {INSTRUCTION_SET!r}, but this CPU runs only {', '.join(AVAILABLE)}"
    )

if TYPE_CHECKING:
    from nearwise._kernels import _baseline as engine
else:
    engine = import_module(f"{__name__}._{INSTRUCTION_SET}")

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=engine.before_fork)  # libgomp's thread pool hangs a forked child

__all__ = ["AVAILABLE", "INSTRUCTION_SET", "engine"]
