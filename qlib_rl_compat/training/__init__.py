"""Initial states, the trainer's life cycle, checkpoints and logs."""
