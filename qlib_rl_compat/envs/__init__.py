"""The finite vector env, its workers, spaces and rewards."""
