# shellcheck shell=bash
# Sourced by each check. $PYTHON needs what tools/install_requirements installs.
set -euo pipefail
cd "$(dirname "$0")/.."
ROOT=$PWD
PYTHON=${PYTHON:-python3}
WORK=$ROOT/build/$(basename "$0")
mkdir -p "$WORK"
unset PYTHONDONTWRITEBYTECODE  # emulated imports are slow enough
export PYTHONPATH=$ROOT/tools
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
    PYTHONPATH=$WORK/lib:$PYTHONPATH
}

# Tests run on every value of their parameters; EVERY_CASE=1 runs every combination.
[ -n "${EVERY_CASE:-}" ] || export PYTEST_ADDOPTS="-p fewer_cases ${PYTEST_ADDOPTS:-}"

# For pytest's -k: leaves out the tests that are about the process, and not about kernels.
export KERNEL_TESTS="not (test_docs or test_process or test_beside_other or leak_nothing)"
