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
    defaults:
      run:
        shell: bash # named, so that a pipeline fails when any part of it does
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Build
        id: build
        run: pip install --editable '.[llm]' --requirement requirements/dev.txt
      - name: Compile against this SDK, with the analyzer
        run: SDKROOT="$(xcrun --show-sdk-path)" make check-sdk
      - name: Run every case on every route
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: mpsx check --device metal | tee "$GITHUB_STEP_SUMMARY"
      - name: Test Metal, on the route that the check left
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        run: python -m pytest --device metal
      - name: Test the CPU
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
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
