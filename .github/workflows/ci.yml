name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    # This image has Chromium and g++, and its kernel has the Landlock that the sandbox needs.
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # A test installs the package from this clone's git URL.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: |
            constraints.txt
            requirements/*.txt
      - name: Install torch for the CPU, since its default build adds several GB of CUDA
        run: |
          python -m venv .venv
          pipx run uv pip install --python .venv/bin/python --torch-backend cpu --constraint constraints.txt torch
      - run: .ci/run
