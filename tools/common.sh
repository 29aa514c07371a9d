# shellcheck shell=bash
# Sourced by each check. $PYTHON needs what tools/install_requirements installs.
set -euo pipefail
cd "$(dirname "$0")/.."
ROOT=$PWD
PYTHON=${PYTHON:-python3}
WORK=$ROOT/build/$(basename "$0")
mkdir -p "$WORK"
export NEARWISE_EXAMPLES=${NEARWISE_EXAMPLES:-10}

# Prints, one a line, the list in pyproject.toml under these keys.
listed() {
    "$PYTHON" - "$@" <<END
import functools, sys, tomllib
print(*functools.reduce(dict.get, sys.argv[1:], tomllib.load(open("pyproject.toml", "rb"))), sep="\n")
END
}

# Builds the package into $WORK/lib. The environment says how; unchanged kernels are kept.
build() {
    "$PYTHON" setup.py --quiet build --build-lib "$WORK/lib" --build-temp "$WORK/objects"
    export PYTHONPATH=$WORK/lib
}

# For pytest's -k: every kernel family and filter, at a cost that an emulator can bear.
export KERNEL_TESTS="(test_filters or test_metrics or test_pairwise or test_sparse or thread_count)
    and not test_process and not segments_of_any_size and not test_any_width and not agrees_with_scipy
    and (not hostile or gaussian or huge_rows or subnormal or aligned_rounding)"
KERNEL_TESTS=${KERNEL_TESTS//$'\n'/}
