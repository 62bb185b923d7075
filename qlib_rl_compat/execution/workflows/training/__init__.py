"""`train`: from the command, through Qlib's trainer, to the callbacks that choose the best checkpoint."""
