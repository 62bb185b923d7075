"""The engine on Qlib's data files, as a Simulator and as a vector env."""
