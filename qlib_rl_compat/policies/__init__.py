"""tianshou 0.4's policy and collector API on each later generation."""

# Importing tianshou applies the patches below, so it has to finish before any of their modules starts.
import tianshou  # noqa: F401
