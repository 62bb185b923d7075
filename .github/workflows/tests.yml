name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  UV_TORCH_BACKEND: cpu

jobs:
  matrix:
    name: ${{ matrix.env }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest]
        env: [
          ts0.4.8, ts0.4.9, ts0.4.10, ts0.4.11, ts0.5.0, ts0.5.1, ts1.0.0, ts1.1.0, ts1.2.0, ts2.0.0, ts2.0.1, ts2.1.0,
          reference, qlib0.9.6, gym0.22, py38, py312, py313, py314, py315,
          pip-reference, pip-2023, pip-tianshou1, docs, lint, types,
        ]
        include:
          - { os: windows-latest, env: ts0.5.1 }
          - { os: windows-latest, env: ts2.1.0 }
          - { os: macos-latest, env: ts0.5.1 }
          - { os: macos-latest, env: ts2.1.0 }
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - run: uv run --no-project --python 3.11 scripts/check.py -e ${{ matrix.env }}

  upstream:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      QLIB_SRC: ${{ github.workspace }}/qlib-checkout
      TIANSHOU_SRC: ${{ github.workspace }}/tianshou-checkout
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with: { repository: microsoft/qlib, path: qlib-checkout }
      - uses: actions/checkout@v4
        with: { repository: thu-ml/tianshou, path: tianshou-checkout, fetch-depth: 0 }
      - uses: astral-sh/setup-uv@v6
      - run: uvx --with tox-uv tox -e upstream-ts0.4.10,upstream-ts0.5.1,upstream-ts1.2.0,upstream-ts2.1.0
      - run: uvx --with tox-uv tox -e upstream-ts2.1.0 -- --qlib checkout
      - run: uvx --with tox-uv tox -e upstream-ts2.1.0 -- --qlib checkout-gymnasium
      - run: uvx --with tox-uv tox -e tianshou-tests-ts2.1.0,tianshou-tests-ts2.0.1

  sample:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
        with: { python-version: "3.11", activate-environment: true }
      - run: uv pip install .
      - run: qlib-rl-compat prepare --sample --out demo
      - run: qlib-rl-compat train demo --config direct
      - run: python -c "from qlib_rl_compat.execution import report; assert (report('demo').table.net_low > 0).all()"

  newest:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
      - run: uvx --with tox-uv tox -e newest
