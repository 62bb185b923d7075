"""Projects: folders of data, orders and configs that Qlib's order-execution commands can run."""
