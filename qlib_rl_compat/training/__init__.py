"""What the patches give Qlib's Trainer and vessel: initial states, buffers, native algorithms and checkpoints."""
