"""Builds one extension module per instruction set from the same Cython source.

docs/platforms.md describes the environment variables that it reads.
"""

import os
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

import pythran
import rapidfuzz
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

KERNELS = Path("src/nearwise/_kernels")
BOUNDS_CHECKS = os.environ.get("NEARWISE_BOUNDS_CHECKS") == "1"

if sys.platform == "win32":
    COMPILE = ["/std:c++17", "/O2", "/bigobj", "/fp:precise", "/D_USE_MATH_DEFINES"]
    IF_ACCEPTED = []
    OPENMP = [(["/openmp"], [])]
    AVX2 = ["/arch:AVX2"]
else:
    COMPILE = [
        "-std=c++17",
        "-O3",
        "-g0",
        "-fno-math-errno",
        "-fno-trapping-math",  # or gcc leaves loops with a choice in them scalar
        "-fno-wrapv",
        "-fno-strict-aliasing",
        "-ffp-contract=off",  # inlined copies of one routine must round alike
        "-DCYTHON_INLINE=inline __attribute__((always_inline))",  # in so large a file, gcc stops
        "-fvisibility=hidden",  # or template code merges across modules, and AVX2 leaks
    ]
    IF_ACCEPTED = [
        "-fno-tree-ter",  # gcc reorders a register tile until the accumulators spill
        "-Wno-unused-function",  # Cython makes every combination of fused types
        "-Wno-maybe-uninitialized",  # pages of it, about sums that a loop's first turn sets
    ]
    # Ways to compile and link. Apple's clang takes only the second.
    OPENMP = [(["-fopenmp"], ["-fopenmp"]), (["-Xpreprocessor", "-fopenmp"], ["-lomp"])]
    AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mpopcnt"]
AVX512 = AVX2 + [f"-mavx512{part}" for part in ("f", "cd", "dq", "bw", "vl", "vnni", "vpopcntdq")]

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": BOUNDS_CHECKS,
    "wraparound": False,
    "initializedcheck": BOUNDS_CHECKS,
    "cdivision": True,
    "auto_pickle": False,
}

USES_OPENMP = """
#include <omp.h>
#ifndef _OPENMP
#error
#endif
int main() { return omp_get_max_threads(); }
"""


def instruction_sets() -> dict[str, list[str]]:
    flags: dict[str, list[str]] = {"baseline": []}
    platform = sysconfig.get_platform()
    if platform.endswith(("x86_64", "amd64")) or os.environ.get("ARCHFLAGS") == "-arch x86_64":
        flags["avx2"] = AVX2
    if platform == "linux-x86_64":
        flags["avx512"] = AVX512
    wanted = os.environ.get("NEARWISE_BUILD", "").split() or list(flags)
    if unknown := set(wanted) - {"baseline", "avx2", "avx512"}:
        raise SystemExit(f"NEARWISE_BUILD names unknown instruction sets: {sorted(unknown)}")
    return {name: flags[name] for name in flags if name in wanted}


class BuildKernels(build_ext):
    """Runs Cython, which an sdist does not need, and adds flags that only some compilers take."""

    def accepts(self, program: str, compile_flags: list[str], link_flags: list[str]) -> bool:
        with TemporaryDirectory() as folder:
            source = Path(folder, "probe.cpp")
            source.write_text(program)
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=compile_flags)
                self.compiler.link_shared_object(
                    objects, "probe", folder, extra_postargs=link_flags, target_lang="c++"
                )
            except (CompileError, LinkError):
                return False
        return True

    def openmp_flags(self) -> tuple[list[str], list[str]]:
        demand = os.environ.get("NEARWISE_OPENMP")
        for flags in OPENMP if demand != "0" else []:
            if self.accepts(USES_OPENMP, *flags):
                return flags
        if demand == "1":
            raise SystemExit("NEARWISE_OPENMP is 1, but this compiler has no OpenMP")
        self.warn("building without OpenMP: nearwise will use one thread")
        return [], []

    def build_extensions(self) -> None:
        compile_flags, link_flags = self.openmp_flags()
        tuning = [flag for flag in IF_ACCEPTED if self.accepts("", [flag, "-Werror"], [])]
        last_word = os.environ.get("NEARWISE_FLAGS", "").split()
        folder = "build/checked" if BOUNDS_CHECKS else "build"
        for extension in self.extensions:
            (translated,) = cythonize(extension, build_dir=folder, compiler_directives=DIRECTIVES)
            extension.sources = translated.sources
            extension.extra_compile_args += compile_flags + tuning + last_word
            extension.extra_link_args += link_flags + last_word
        super().build_extensions()


extensions = [
    Extension(
        f"nearwise._kernels._{name}",
        [str(KERNELS / f"_{name}.pyx")],
        depends=[str(KERNELS / "primitives.h")],
        include_dirs=[str(KERNELS), pythran.get_include(), rapidfuzz.get_include()],
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=COMPILE + flags,
        py_limited_api=True,
        language="c++",
    )
    for name, flags in (instruction_sets() | {"cpu": []}).items()
]

setup(
    ext_modules=extensions,
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": True}},
)
