"""Qlib's interpreters and rewards on a batch of orders."""
