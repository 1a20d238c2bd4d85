name: Test and build wheels

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: mamba-org/setup-micromamba@v2 # for lavapipe and shaderc
        with:
          init-shell: none
      - run: .ci/run
      - run: make wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-linux
          path: dist/*.whl

  macos:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-26] # both are arm64
    runs-on: ${{ matrix.runner }}
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make test
      - run: make wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl
      # A runner's GPU is virtual and lacks Apple Silicon's features, but it has Apple's compiler.
      - name: Test the metal target
        env:
          SINTER_TARGET: metal
        run: |
          .venv/bin/python -m torch_sinter doctor
          .venv/bin/python -m pytest tests/test_models.py
