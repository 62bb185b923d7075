"""Float32 target weights become amounts as on NumPy 1."""

from __future__ import annotations

from qlib.contrib.strategy.order_generator import OrderGenWInteract, OrderGenWOInteract

from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches.qlib._numbers import with_wide_arguments


def target_weights() -> None:
    for generator in (OrderGenWInteract, OrderGenWOInteract):
        wrap(generator, "generate_order_list_from_target_weight_position", with_wide_arguments)
