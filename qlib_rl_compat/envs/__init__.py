"""The finite vector env that the patches put in place of Qlib's, on workers or on arrays."""
