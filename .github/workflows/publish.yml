name: publish

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  UV_TORCH_BACKEND: cpu

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: astral-sh/setup-uv@v6
        with: { enable-cache: false }
      - run: uvx --with tox-uv tox -e release
      - name: Check that the tag names this version
        run: test -f "dist/qlib_rl_compat-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with: { name: dist, path: dist/, if-no-files-found: error }

  # A job of its own, so that none of the project's code runs with the right to publish.
  publish:
    needs: build
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with: { name: dist, path: dist/ }
      - uses: pypa/gh-action-pypi-publish@release/v1
