"""A learner that follows the gradient of the cost model: its observations, its policy and its vessel."""
