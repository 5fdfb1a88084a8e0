# The only place where the Metal back end meets Apple's own frameworks.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  metal:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, macos-26]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env: # Metal's own checks of API calls and of shaders' memory accesses
      MTL_DEBUG_LAYER: "1"
      MTL_DEBUG_LAYER_ERROR_MODE: assert
      MTL_SHADER_VALIDATION: "1"
      MTL_SHADER_VALIDATION_ABORT_ON_FAULT: "1"
      MTL_SHADER_VALIDATION_REPORT_TO_STDERR: "1"
    defaults:
      run:
        shell: bash # named, so that a pipeline fails when any part of it does
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Build the wheel, and install it
        id: build
        run: |
          pip install --requirement requirements/dev.txt
          python -m build
          pip install "$(ls dist/*.whl)[llm]"
          rm -r mpsx # so that everything below imports what the wheel has
      - name: Compile against this SDK, with the analyzer
        run: SDKROOT="$(xcrun --show-sdk-path)" make check-sdk
      - name: Run every case on every route
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: mpsx check --device metal | tee "$GITHUB_STEP_SUMMARY"
      - name: Test Metal, on the route that the check left
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: python -m pytest --device metal -k metal --ignore tests/structure
      - name: Build in place, for the tests that read the source tree
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        id: in-place
        run: git restore mpsx && pip install --editable '.[llm]'
      - name: Test the CPU
        if: ${{ !cancelled() && steps.in-place.outcome == 'success' }}
        run: python -m pytest --device cpu --ignore tests/metal

  without-metal:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-14, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Build
        run: |
          # The macOS 14 image's default Xcode has no macOS 15 SDK.
          newest="$(ls -d /Applications/Xcode_16*.app | sort -V | tail -1)"
          DEVELOPER_DIR="$newest" pip install --editable .
      - name: The library loads, says why Metal is absent, and the CPU works
        run: |
          mpsx info | grep "metal  absent: .*Metal needs"
          mpsx check
