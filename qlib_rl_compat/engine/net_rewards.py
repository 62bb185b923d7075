"""Rewards that are net of costs and of the penalty for unfilled shares."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from qlib.backtest.decision import OrderDir
from qlib.rl.order_execution.reward import PAPenaltyReward, PPOReward
from qlib.rl.reward import Reward, RewardCombination

from qlib_rl_compat.engine.book import price_advantage
from qlib_rl_compat.engine.costs import BASIS_POINTS
from qlib_rl_compat.provenance import runs_library_code_only

if TYPE_CHECKING:
    from qlib.rl.order_execution.state import SAOEState


class NetPAReward(Reward):
    """Pays price advantage less costs, in basis points of the order. By default an order's rewards add up to `net_pa`.

    Price advantage is paid as prices move, so a schedule that keeps to TWAP's earns and loses none on the way.
    `price_weight` multiplies it: below 1, a policy needs more evidence of a price pattern before it pays more impact.
    `penalty` and `scale` are those of Qlib's ``PAPenaltyReward``.
    """

    def __init__(self, penalty: float = 0.0, scale: float = 1.0, price_weight: float = 1.0) -> None:
        self.penalty, self.scale, self.price_weight = penalty, scale, price_weight

    def reward(self, simulator_state: SAOEState) -> float:
        state, order = simulator_state, simulator_state.order
        step, bars = state.history_steps.iloc[-1], state.history_exec
        price = state.backtest_data.get_deal_price().loc[state.ticks_for_order].to_numpy(float)[None]
        shares = np.zeros_like(price)
        shares[0, : len(bars)] = bars["deal_amount"].to_numpy(float) / order.amount
        before = int((bars.index < step.name).sum())
        has_ended = state.position == 0 or state.cur_time >= order.end_time
        buying, seen = np.array([order.direction == OrderDir.BUY]), price.shape[1] if has_ended else len(bars)
        pa = advantage_gained(price, shares, buying, np.array([before]), np.array([seen]), np.array([has_ended]))[0]
        cost = -(step["ffr"] * step.get("cost_bp", 0.0) + step.get("penalty_bp", 0.0))
        penalty = -self.penalty * (shares[0, before:] ** 2).sum()
        for name, value in (("pa", pa), ("cost", cost), ("penalty", penalty)):
            self.log(f"reward/{name}", value)
        return float((self.price_weight * pa + cost + penalty) * self.scale)


class NetPPOReward(Reward):
    """Paid when the order ends: -1 if `net_pa` is below 0, and 1 from 1,000 basis points, as Qlib's ``PPOReward``."""

    def reward(self, simulator_state: SAOEState) -> float:
        metrics = simulator_state.metrics
        return 0.0 if metrics is None else float(verdict(1 + metrics.get("net_pa", metrics["pa"]) / BASIS_POINTS))


def verdict(ratio: np.ndarray) -> np.ndarray:
    """``PPOReward`` for a price that is `ratio` times as good as TWAP."""
    return np.where(ratio < 1.0, -1.0, np.where(ratio < 1.1, 0.0, 1.0))


def _advantage_so_far(
    price: np.ndarray, shares: np.ndarray, buying: np.ndarray, seen: np.ndarray, rest_fills: np.ndarray
) -> np.ndarray:
    """The order's price advantage if the price stayed where it is after `seen` bars."""
    columns, exists = np.arange(price.shape[1]), ~np.isnan(price)
    is_past = columns < seen[:, None]
    latest = np.where(is_past & exists, columns, -1).max(axis=1, keepdims=True)
    now = np.where(latest < 0, np.nan, np.take_along_axis(price, latest, axis=1))
    twap = np.where(exists, np.where(is_past, price, now), 0.0).sum(axis=1) / np.maximum(exists.sum(axis=1), 1)
    filled = shares * is_past
    of_filled = (filled * price_advantage(price, twap[:, None], buying[:, None])).sum(axis=1)
    return np.asarray(of_filled + rest_fills * (1 - filled.sum(axis=1)) * price_advantage(now[:, 0], twap, buying))


def advantage_gained(
    price: np.ndarray, shares: np.ndarray, buying: np.ndarray, before: np.ndarray, after: np.ndarray, ended: np.ndarray
) -> np.ndarray:
    """From bar `before` to bar `after`. `price` is NaN outside the window, and `shares` are fractions of the order."""
    earlier = _advantage_so_far(price, shares, buying, before, np.ones_like(ended))
    return np.asarray(_advantage_so_far(price, shares, buying, after, ~ended) - earlier)


def net_of_costs(reward: Reward) -> Reward:
    """The counterpart of one of Qlib's rewards that counts costs. Any other reward as it is."""
    if not runs_library_code_only(reward):
        return reward
    if type(reward) is PAPenaltyReward:
        return NetPAReward(reward.penalty, reward.scale)
    if type(reward) is RewardCombination:
        return RewardCombination({name: (net_of_costs(part), w) for name, (part, w) in reward.rewards.items()})
    return NetPPOReward() if type(reward) is PPOReward else reward
