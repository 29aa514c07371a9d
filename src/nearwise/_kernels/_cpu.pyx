# Apart from the engine, so that an import loads only the one that it will use.
from nearwise._kernels.simd cimport cpu_has_avx2, cpu_has_avx512


def instruction_sets():
    """Those that this CPU runs, slowest first."""
    return ["baseline"] + ["avx2"] * cpu_has_avx2() + ["avx512"] * cpu_has_avx512()
