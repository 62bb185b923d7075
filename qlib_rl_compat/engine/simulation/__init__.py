"""A batch of orders from step to step: fills, costs, objectives and metrics."""
