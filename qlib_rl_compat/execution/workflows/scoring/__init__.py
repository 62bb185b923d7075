"""Running a policy and the baselines on the same orders, for `train`, `evaluate` and `evaluate_policy`."""
