version: 2

sphinx:
  configuration: docs/conf.py

build:
  os: ubuntu-24.04
  tools:
    python: "3.11"
  jobs:
    # The reference imports the package, and so torch. uv can choose its small CPU build.
    install:
      - python -m pip install uv
      - python -m uv pip install --torch-backend cpu ".[docs]"
    build:
      html:
        - python -m sphinx --fail-on-warning --conf-dir docs --doctree-dir build/doctrees . "$READTHEDOCS_OUTPUT/html"
