"""Order execution on arrays, for many orders at once. It patches nothing and knows nothing of projects.

`loader` turns Qlib's orders into an `OrderBatch`, from the bars in ``data/``. ``simulation/`` steps that batch, and has
the formulas for fills, costs and objectives. ``parts/`` runs interpreters and rewards on it. `order_env` lets Qlib's
trainer drive all this, and `policy_runner` lets a trained policy do so.
"""
