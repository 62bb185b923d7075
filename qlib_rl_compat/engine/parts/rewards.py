"""Qlib's rewards on arrays, and versions of them that are net of costs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Mapping

import numpy as np
from qlib.backtest.decision import OrderDir
from qlib.rl.order_execution.reward import PAPenaltyReward, PPOReward
from qlib.rl.reward import Reward, RewardCombination

from qlib_rl_compat.engine.arrays import between
from qlib_rl_compat.engine.parts.protocol import ArrayCounterpart, array_method
from qlib_rl_compat.engine.simulation.batch import MIN_POSITION, OrderBatch
from qlib_rl_compat.engine.simulation.costs import BASIS_POINTS, price_advantage
from qlib_rl_compat.engine.simulation.rollout import States, twap_scores
from qlib_rl_compat.provenance import runs_library_code_only

if TYPE_CHECKING:
    from qlib.rl.order_execution.state import SAOEState


_CHARGES = ("ffr", "cost_bp", "penalty_bp", "risk_bp")
"""The metrics of a step from which `NetPAReward` works out its costs."""


class ArrayPAPenaltyReward(ArrayCounterpart, PAPenaltyReward):
    """Qlib's ``PAPenaltyReward`` with ``on_arrays``, for a subclass to build on.

    It pays a step's price advantage, less a penalty for trading much in one bar.

    Args:
        penalty: Multiplies the sum of the squares of the order's shares in the step's bars.
        scale: Multiplies the whole reward.
    """

    def on_arrays(self, states: States) -> np.ndarray:
        """Reward the latest step of many orders, and log ``reward/pa`` and ``reward/penalty``.

        Args:
            states: The orders' states after the step.

        Returns:
            Each order's reward.
        """
        step, amount = states.last_step, states.amount
        pa = step["pa"] * step["amount"] / amount
        in_step = states.bars(states.previous_tick, states.tick)
        penalty = -self.penalty * _concentration(states.dealt / amount[:, None], in_step)
        states.log("reward/pa", pa)
        states.log("reward/penalty", penalty)
        return np.asarray((pa + penalty) * self.scale)


class ArrayPPOReward(ArrayCounterpart, PPOReward):
    """Qlib's ``PPOReward`` with ``on_arrays``, for a subclass to build on.

    Once for each order, it pays -1 for a worse price than the day's mean, 1 for one at least 10% better, or else 0.

    Args:
        max_step: The number of steps. The reward is paid when ``cur_step`` is one less, or when the order is filled.
        start_time_index: Kept for Qlib's signature. It has no effect.
        end_time_index: Likewise.
    """

    def on_arrays(self, states: States) -> np.ndarray:
        """Reward the latest step of many orders.

        Args:
            states: The orders' states after the step.

        Returns:
            Each order's reward: -1, 0 or 1.
        """
        rewards = np.zeros(len(states))
        is_due = (states.cur_step == self.max_step - 1) | (states.position < MIN_POSITION)
        for index in np.flatnonzero(is_due):
            rewards[index] = _ppo_reward(np.asarray(_ratio_to_twap(states.batch, states.rows[index])))
        return rewards


class ArrayRewardCombination(ArrayCounterpart, RewardCombination):
    """Qlib's ``RewardCombination`` with ``on_arrays``."""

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


class NetPAReward(Reward):
    """Pays price advantage less costs, in basis points of the order. By default an order's rewards sum to ``net_pa``.

    Price advantage is paid as prices move, so a schedule that keeps to TWAP's earns and loses none on the way.
    The objective's charge for risk counts as a cost.

    Args:
        penalty: The charge for trading much in one bar, as in Qlib's ``PAPenaltyReward``.
        scale: Multiplies the whole reward.
        price_weight: Multiplies the price advantage. Below 1, a policy needs more evidence of a price pattern before
            it pays more impact.
    """

    def __init__(self, penalty: float = 0.0, scale: float = 1.0, price_weight: float = 1.0) -> None:
        self.penalty = penalty
        self.scale = scale
        self.price_weight = price_weight

    def reward(self, simulator_state: SAOEState) -> float:
        """Reward one order's latest step, and log ``reward/pa``, ``reward/cost`` and ``reward/penalty``.

        Args:
            simulator_state: Qlib's state of the order after the step.

        Returns:
            The reward, in basis points of the order times `scale`.
        """
        state, order = simulator_state, simulator_state.order
        steps, bars = state.history_steps, state.history_exec
        first = state.ticks_index.get_loc(state.ticks_for_order[0])
        window = slice(first, first + len(state.ticks_for_order))
        price = state.backtest_data.get_deal_price().to_numpy(float)[None, window]
        shares = np.zeros_like(price)
        shares[0, : len(bars)] = bars["deal_amount"].to_numpy(float) / order.amount
        step_start = bars.index.to_numpy().searchsorted(steps.index.to_numpy()[-1:])
        step = step_start, np.array([len(bars)])
        metrics = {name: steps[name].to_numpy(float)[-1:] for name in _CHARGES if name in steps}
        has_ended = np.array([state.position == 0 or state.cur_time >= order.end_time])
        buying = np.array([order.direction == OrderDir.BUY])
        rewards, logs = self._pay(price, shares, buying, step, has_ended, metrics)
        for name, values in logs.items():
            self.log(name, values[0])
        return float(rewards[0])

    def on_arrays(self, states: States) -> np.ndarray:
        """Do what `reward` does, for many orders.

        Args:
            states: The orders' states after the step.

        Returns:
            Each order's reward.
        """
        price = np.where(states.bars(states.first, states.stop), states.price, np.nan)
        shares = states.batch.filled_shares(states.rows)
        step = states.previous_tick, states.tick
        rewards, logs = self._pay(price, shares, states.buying, step, states.done, states.last_step)
        for name, values in logs.items():
            states.log(name, values)
        return rewards

    def _pay(
        self,
        price: np.ndarray,
        shares: np.ndarray,
        buying: np.ndarray,
        step: tuple[np.ndarray, np.ndarray],
        has_ended: np.ndarray,
        metrics: Mapping[str, np.ndarray],
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each order's reward, and the terms to log.

        Args:
            price: Shaped (order, bar), and NaN outside each order's window.
            shares: The part of its order that each bar has filled.
            buying: Whether each order is a buy.
            step: The first bar of each order's latest step, and one past its last.
            has_ended: Whether that was the order's last step.
            metrics: That step's metrics. Without costs, they have no charges.
        """
        width = price.shape[1]
        start, stop = step
        pa_before = _advantage_so_far(price, shares, buying, start, np.ones_like(has_ended))
        pa_after = _advantage_so_far(price, shares, buying, np.where(has_ended, width, stop), ~has_ended)
        pa = pa_after - pa_before
        ffr, cost_bp, penalty_bp, risk_bp = (metrics.get(name, 0.0) for name in _CHARGES)
        cost = -(ffr * cost_bp + penalty_bp + risk_bp)
        penalty = -self.penalty * _concentration(shares, between(start, stop, width))
        rewards = (self.price_weight * pa + cost + penalty) * self.scale
        return rewards, {"reward/pa": pa, "reward/cost": np.asarray(cost), "reward/penalty": penalty}


class NetPPOReward(Reward):
    """Qlib's ``PPOReward`` net of costs: it compares an order's score with TWAP's under the same costs and limits.

    When the order ends, it pays -1 for a lower score, 1 for one at least 1,000 bp higher, or else 0. Without costs, it
    goes by the price advantage.
    """

    def reward(self, simulator_state: SAOEState) -> float:
        """Reward one order's latest step.

        Args:
            simulator_state: Qlib's state of the order after the step.

        Returns:
            -1, 0 or 1. It is 0 until the order ends.
        """
        metrics = simulator_state.metrics
        if metrics is None:
            return 0.0
        lead_bp = metrics["score"] - metrics["twap_score"] if "score" in metrics else metrics["pa"]
        return float(_against_twap(lead_bp))

    def on_arrays(self, states: States) -> np.ndarray:
        """Do what `reward` does, for many orders.

        Args:
            states: The orders' states after the step.

        Returns:
            Each order's reward.
        """
        batch, has_ended = states.batch, states.done
        rewards = np.zeros(len(states))
        if has_ended.any():
            rows = states.rows[has_ended]
            metrics = batch.metrics(rows)
            lead_bp = metrics["score"] - twap_scores(batch, rows) if "score" in metrics else metrics["pa"]
            rewards[has_ended] = _against_twap(lead_bp)
        return rewards


def net_of_costs(reward: Reward, objective: str = "cost") -> Reward:
    """For one of Qlib's own rewards, the version that counts costs and the objective. Any other reward as it is."""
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


def _concentration(shares: np.ndarray, in_step: np.ndarray) -> np.ndarray:
    """What ``PAPenaltyReward`` penalises: the sum of the squares of each order's shares in the step's bars."""
    return np.asarray(((shares * in_step) ** 2).sum(axis=1))


def _ppo_reward(ratio: np.ndarray) -> np.ndarray:
    """What ``PPOReward`` pays for a price that is `ratio` times as good as TWAP."""
    return np.where(ratio < 1.0, -1.0, np.where(ratio < 1.1, 0.0, 1.0))


def _ratio_to_twap(batch: OrderBatch, row: int) -> float:
    """How many times as good as the whole day's mean price an order's price is.

    A tie is decided by the last bit, so this adds one order's numbers in Qlib's sequence, and in the data's own type.
    """
    orders = batch.orders
    dtype = np.float32 if orders.float32_price[row] else np.float64
    day: np.ndarray = orders.price[row, : orders.bars[row]].astype(dtype)
    twap = float(np.nansum(day) / dtype(np.count_nonzero(~np.isnan(day))))
    bars = slice(orders.first[row], batch.tick[row])
    dealt = batch.dealt[row, bars]
    price = float((day[bars] * dealt).sum() / dealt.sum() if dealt.any() else day[bars].mean())
    better, worse = (twap, price) if orders.buying[row] else (price, twap)
    return better / worse if worse else 1.0


def _against_twap(lead_bp: np.ndarray) -> np.ndarray:
    """`_ppo_reward` for a lead over TWAP in bp. That is rounded, so that float noise does not punish TWAP itself."""
    return _ppo_reward(1 + np.round(lead_bp, 6) / BASIS_POINTS)


def _advantage_so_far(
    price: np.ndarray, shares: np.ndarray, buying: np.ndarray, seen: np.ndarray, rest_fills: np.ndarray
) -> np.ndarray:
    """Each order's price advantage in bp, if the price stayed where it is after `seen` bars.

    Where `rest_fills` is set, what is unfilled by then counts as filled at that price.
    """
    bars = np.arange(price.shape[1])
    exists = ~np.isnan(price)
    is_past = bars < seen[:, None]
    latest = np.where(is_past & exists, bars, -1).max(axis=1, keepdims=True)
    now = np.where(latest < 0, np.nan, np.take_along_axis(price, latest, axis=1))
    assumed = np.where(is_past, price, now)
    twap = np.where(exists, assumed, 0.0).sum(axis=1) / np.maximum(exists.sum(axis=1), 1)
    filled = shares * is_past
    of_filled = (filled * price_advantage(price, twap[:, None], buying[:, None])).sum(axis=1)
    of_rest = rest_fills * (1 - filled.sum(axis=1)) * price_advantage(now[:, 0], twap, buying)
    return np.asarray(of_filled + of_rest)
