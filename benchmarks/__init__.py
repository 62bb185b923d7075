"""Stock Qlib against this package. Run ``python -m benchmarks --help`` in the repository's root."""
