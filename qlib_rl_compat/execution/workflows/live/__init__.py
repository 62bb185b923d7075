"""`load`, and the policy that it returns. A call reads, checks, arranges and decides, in `trained_policy`."""
