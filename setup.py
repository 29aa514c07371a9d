"""Builds one extension module per instruction set from the same Cython source."""

import sys
import sysconfig
from pathlib import Path

import pythran
import rapidfuzz
from Cython.Build import cythonize
from setuptools import Extension, setup

KERNELS = Path("src/nearwise/_kernels")

if sys.platform == "win32":
    COMPILE, LINK, AVX2 = ["/std:c++17", "/O2", "/openmp"], [], ["/arch:AVX2"]
else:
    COMPILE = [
        "-std=c++17",
        "-O3",
        "-g0",
        "-fopenmp",
        "-fno-math-errno",
        "-fno-wrapv",
        "-fno-strict-aliasing",
        "-ffp-contract=off",  # inlined copies of one routine must round alike
        "-fno-tree-ter",  # it reorders a register tile until the accumulators spill
        "-fvisibility=hidden",  # or template code merges across modules, and AVX2 leaks
    ]
    LINK, AVX2 = ["-fopenmp"], ["-mavx2", "-mfma", "-mbmi", "-mpopcnt"]

INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    INSTRUCTION_SETS["avx2"] = AVX2

extensions = [
    Extension(
        f"nearwise._kernels._{name}",
        [str(KERNELS / f"_{name}.pyx")],
        depends=[str(KERNELS / "primitives.h")],
        include_dirs=[str(KERNELS), pythran.get_include(), rapidfuzz.get_include()],
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=COMPILE + flags,
        extra_link_args=LINK,
        py_limited_api=True,
        language="c++",
    )
    for name, flags in INSTRUCTION_SETS.items()
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    ),
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": 2}},
)
