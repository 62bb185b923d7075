"""Many orders at once on arrays: steps, costs, observations, actions and rewards. Touches no files."""
