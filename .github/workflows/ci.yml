name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # The SDKs release often, and most are not pinned.
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

env:
  PIP_NO_CACHE_DIR: "1" # A second copy of torch's CUDA libraries could fill the runner's disk.

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make docs
      - run: make test
      - run: make test-suites

  slow:
    name: ${{ matrix.tox }}
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", tox: quick }
          - { python: "3.11", tox: sources }
          - { python: "3.11", tox: "only-core,only-clearml,only-visualdl,only-wandb,only-tensorboard" }
          - { python: "3.11", tox: "only-lightning,only-paddle" }
          - { python: "3.10", tox: oldest }
          - { python: "3.13", tox: newest }
          - { python: "3.12", tox: visdom }
          - { python: "3.11", tox: viewers } # The runner's image has Chromium on PATH.
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # pip clones the checkout for `sources`.
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install "tox>=4.28"
      - run: tox run -e "$ENVIRONMENTS"
        env:
          ENVIRONMENTS: ${{ matrix.tox }}
