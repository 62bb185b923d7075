"""tianshou 0.4's policy and collector API on each later generation."""
