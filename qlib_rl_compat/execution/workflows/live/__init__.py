"""`load`, and the policy that it returns. A live call starts in `trained_policy`."""
