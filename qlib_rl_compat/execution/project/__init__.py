"""Projects: folders of data, orders and configs that Qlib's order-execution commands can run.

`features`, `orders` and `qlib_data` make a project's data. ``config/`` has its configs, and ``store/``
its folder and runs.
"""
