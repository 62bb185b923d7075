"""Qlib's rewards on arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Mapping

import numpy as np
from qlib.backtest.decision import OrderDir
from qlib.rl.order_execution.reward import PAPenaltyReward, PPOReward
from qlib.rl.reward import Reward, RewardCombination

from qlib_rl_compat.engine.arrays import between
from qlib_rl_compat.engine.parts.protocol import ArrayCounterpart, array_method
from qlib_rl_compat.engine.simulation.batch import MIN_POSITION
from qlib_rl_compat.engine.simulation.costs import BASIS_POINTS, price_advantage
from qlib_rl_compat.engine.simulation.rollout import States, twap_scores
from qlib_rl_compat.provenance import runs_library_code_only

if TYPE_CHECKING:
    from qlib.rl.order_execution.state import SAOEState


def concentration(shares: np.ndarray, in_step: np.ndarray) -> np.ndarray:
    """What ``PAPenaltyReward`` penalises: the squares of the order's shares in the step's bars."""
    return np.asarray(((shares * in_step) ** 2).sum(axis=1))


def verdict(ratio: np.ndarray) -> np.ndarray:
    """``PPOReward`` for a price that is `ratio` times as good as TWAP."""
    return np.where(ratio < 1.0, -1.0, np.where(ratio < 1.1, 0.0, 1.0))


class ArrayPAPenaltyReward(ArrayCounterpart, PAPenaltyReward):
    """Qlib's class with ``on_arrays``, for a subclass to build on."""

    def on_arrays(self, states: States) -> np.ndarray:
        step, amount = states.last_step, states.amount
        pa = step["pa"] * step["amount"] / amount
        in_step = states.bars(states.previous_tick, states.tick)
        penalty = -self.penalty * concentration(states.dealt / amount[:, None], in_step)
        states.log("reward/pa", pa)
        states.log("reward/penalty", penalty)
        return np.asarray((pa + penalty) * self.scale)


class ArrayPPOReward(ArrayCounterpart, PPOReward):
    """Qlib's class with ``on_arrays``, for a subclass to build on."""

    def on_arrays(self, states: States) -> np.ndarray:
        batch, orders, paid = states.batch, states.batch.orders, np.zeros(len(states))
        # Order by order: a tie with TWAP is decided by the last bit, so the sums must be Qlib's.
        for index in np.flatnonzero((states.cur_step == self.max_step - 1) | (states.position < MIN_POSITION)):
            row = states.rows[index]
            day: np.ndarray = orders.price[row, : orders.bars[row]].astype(
                np.float32 if orders.float32_price[row] else np.float64
            )
            twap = float(np.nansum(day) / day.dtype.type(np.count_nonzero(~np.isnan(day))))
            bars = slice(orders.first[row], batch.tick[row])
            dealt = batch.dealt[row, bars]
            price = float((day[bars] * dealt).sum() / dealt.sum() if dealt.any() else day[bars].mean())
            better, worse = (twap, price) if orders.buying[row] else (price, twap)
            paid[index] = verdict(np.asarray(better / worse if worse else 1.0))
        return paid


class ArrayRewardCombination(ArrayCounterpart, RewardCombination):
    """Qlib's class with ``on_arrays``."""

    def fits_arrays(self) -> bool:
        return all(array_method(part, "reward") for part, _ in self.rewards.values())

    def on_arrays(self, states: States) -> np.ndarray:
        total = np.zeros(len(states))
        for name, (part, weight) in self.rewards.items():
            method = array_method(part, "reward")
            if method is None:
                raise ValueError(f"{type(part).__name__} has no on_arrays, so its combination cannot have one.")
            weighted = method(states) * weight
            total += weighted
            states.log(name, weighted)
        return total


_CHARGES = ("ffr", "cost_bp", "penalty_bp", "risk_bp")


class NetPAReward(Reward):
    """Pays price advantage less costs, in basis points of the order. By default an order's rewards add up to `net_pa`.

    Price advantage is paid as prices move, so a schedule that keeps to TWAP's earns and loses none on the way.
    The objective's charge for risk counts as a cost.

    Args:
        penalty: The charge for trading much in one bar, as in Qlib's ``PAPenaltyReward``.
        scale: Multiplies the whole reward.
        price_weight: Multiplies the price advantage. Below 1, a policy needs more evidence of a price pattern before
            it pays more impact.
    """

    def __init__(self, penalty: float = 0.0, scale: float = 1.0, price_weight: float = 1.0) -> None:
        self.penalty, self.scale, self.price_weight = penalty, scale, price_weight

    def reward(self, simulator_state: SAOEState) -> float:
        state, order = simulator_state, simulator_state.order
        steps, bars = state.history_steps, state.history_exec
        first = state.ticks_index.get_loc(state.ticks_for_order[0])
        price = state.backtest_data.get_deal_price().to_numpy(float)[None, first : first + len(state.ticks_for_order)]
        shares = np.zeros_like(price)
        shares[0, : len(bars)] = bars["deal_amount"].to_numpy(float) / order.amount
        before = bars.index.to_numpy().searchsorted(steps.index.to_numpy()[-1:])
        charges = {name: steps[name].to_numpy(float)[-1:] for name in _CHARGES if name in steps}
        has_ended = np.array([state.position == 0 or state.cur_time >= order.end_time])
        buying = np.array([order.direction == OrderDir.BUY])
        paid, terms = self._pay(price, shares, buying, (before, np.array([len(bars)])), has_ended, charges)
        for name, values in terms.items():
            self.log(name, values[0])
        return float(paid[0])

    def on_arrays(self, states: States) -> np.ndarray:
        price = np.where(states.bars(states.first, states.stop), states.price, np.nan)
        shares, step = states.dealt / states.amount[:, None], (states.previous_tick, states.tick)
        paid, terms = self._pay(price, shares, states.buying, step, states.done, states.last_step)
        for name, values in terms.items():
            states.log(name, values)
        return paid

    def _pay(
        self,
        price: np.ndarray,
        shares: np.ndarray,
        buying: np.ndarray,
        step: tuple[np.ndarray, np.ndarray],
        has_ended: np.ndarray,
        figures: Mapping[str, np.ndarray],
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """`price` is NaN outside the window, `shares` are of the order, and `step` has the step's two ticks."""
        width, (before, after) = price.shape[1], step
        earlier = _advantage_so_far(price, shares, buying, before, np.ones_like(has_ended))
        pa = _advantage_so_far(price, shares, buying, np.where(has_ended, width, after), ~has_ended) - earlier
        filled, *charges = (figures.get(name, 0.0) for name in _CHARGES)
        cost = -(filled * charges[0] + charges[1] + charges[2])
        penalty = -self.penalty * concentration(shares, between(before, after, width))
        paid = (self.price_weight * pa + cost + penalty) * self.scale
        return paid, {"reward/pa": pa, "reward/cost": np.asarray(cost), "reward/penalty": penalty}


class NetPPOReward(Reward):
    """Paid when the order ends: -1 if its score is below TWAP's under the same costs, and 1 from 1,000 bp above it."""

    def reward(self, simulator_state: SAOEState) -> float:
        metrics = simulator_state.metrics
        if metrics is None:
            return 0.0
        return float(_against_twap(metrics["score"] - metrics["twap_score"] if "score" in metrics else metrics["pa"]))

    def on_arrays(self, states: States) -> np.ndarray:
        batch, has_ended, paid = states.batch, states.done, np.zeros(len(states))
        if has_ended.any():
            rows = states.rows[has_ended]
            metrics = batch.metrics(rows)
            lead = metrics["score"] - twap_scores(batch, rows) if "score" in metrics else metrics["pa"]
            paid[has_ended] = _against_twap(lead)
        return paid


def _against_twap(lead_bp: np.ndarray) -> np.ndarray:
    """Rounded, so that TWAP itself is not punished for the order in which it was added up."""
    return verdict(1 + np.round(lead_bp, 6) / BASIS_POINTS)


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


def net_of_costs(reward: Reward, objective: str = "cost") -> Reward:
    """The counterpart of one of Qlib's rewards that counts costs and the objective. Any other reward as it is."""
    if not runs_library_code_only(reward):
        return reward
    if type(reward) is RewardCombination:
        parts = {name: (net_of_costs(part, objective), weight) for name, (part, weight) in reward.rewards.items()}
        return RewardCombination(parts)
    if type(reward) is PAPenaltyReward:
        reward = NetPAReward(reward.penalty, reward.scale)
    if type(reward) is NetPAReward and objective == "tracking":  # a better price than the market's is a miss too
        return NetPAReward(reward.penalty, reward.scale, price_weight=0.0)
    return NetPPOReward() if type(reward) is PPOReward else reward
