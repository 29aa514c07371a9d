name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run

  check:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        check: [sanitizers, primitives, clang]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install g++-aarch64-linux-gnu qemu-user libsimde-dev
      - run: tools/install_requirements
      - run: tools/check_${{ matrix.check }}
