"""Trains `DirectPolicy` by backpropagation through the engine's formulas for fills, costs and objectives."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import TYPE_CHECKING, Iterable, NamedTuple, Sequence

import numpy as np
import torch
from qlib.rl.trainer import TrainingVessel

from qlib_rl_compat.engine.arrays import between
from qlib_rl_compat.engine.data.days import DAY_NANOSECONDS
from qlib_rl_compat.engine.direct.policy import OBSERVATION_KEYS, DirectPolicy
from qlib_rl_compat.engine.loader import OrderLoader, sample
from qlib_rl_compat.engine.parts.interpreters import ShareActionInterpreter
from qlib_rl_compat.engine.parts.runner import PartRunner
from qlib_rl_compat.engine.simulation import objectives
from qlib_rl_compat.engine.simulation.batch import OrderBatch, SimulatorSettings
from qlib_rl_compat.engine.simulation.costs import Costs
from qlib_rl_compat.engine.simulation.fills import fills
from qlib_rl_compat.engine.simulation.rollout import States, run
from qlib_rl_compat.engine.statistics import is_significant_gain

if TYPE_CHECKING:
    from qlib.backtest import Order
    from qlib.rl.utils.finite_env import FiniteVectorEnv

LARGEST_GRADIENT = 1.0
LAST_RATE = 0.05  # of the learning rate at an iteration's start
TRACKING_RATE = 0.3  # of the learning rate: that objective's gradient is mostly the luck of each day's prices
_TERMS = [field.name for field in dataclasses.fields(objectives.ObjectiveTerms)]
_BEYOND_ANY_FILL = 2.0  # of the order: stands for no limit, which as infinity would spoil the gradient
_SMALLEST_FILL = 1e-9  # of the order: the impact of a smaller one has no gradient that float32 can hold


class DirectVessel(TrainingVessel):
    """Trains a `DirectPolicy` on the gradient of its orders' scores. It collects no steps, and learns from no reward.

    It takes the keyword arguments of Qlib's ``TrainingVessel``. Training ignores the simulator's ``lot_size``, since
    rounding has no gradient. Validation and tests keep to it.

    Args:
        simulator_fn: A ``functools.partial`` of `SimulatorWithCosts`, whose costs and objective give the score.
        state_interpreter: A `MarketStateInterpreter`.
        action_interpreter: A `ShareActionInterpreter`.
        policy: A `DirectPolicy`.
        reward: Is only logged, in validation and tests. It may be None.
        train_initial_states: The training orders.
        val_initial_states: The validation orders.
        test_initial_states: The test orders.
        buffer_size: The most steps of training orders that are held in memory to draw from.
        episode_per_iter: How many training orders an iteration draws.
        update_kwargs: ``repeat`` is the number of passes over those orders, by default 1. ``batch_size`` is the number
            of orders in an update, by default 256.
    """

    policy: DirectPolicy

    def train(self, vector_env: FiniteVectorEnv) -> dict[str, float]:
        """Run one iteration of updates.

        Args:
            vector_env: Not used.

        Returns:
            Under ``score``, the mean score of the orders in bp, without the network for prices. It is logged too.

        Raises:
            ValueError: The policy, the action interpreter or the simulator is of another class.
        """
        self.policy.train()
        orders = self._training_orders
        minibatches = self._draw_minibatches(len(orders))
        rates = [group["lr"] for group in self.policy.optim.param_groups]
        # The rate falls towards each validation, and from one to the next. It never depends on how long the run is.
        first = (TRACKING_RATE if orders.settings.objective == "tracking" else 1.0) / (1 + self.trainer.current_iter)
        factors = np.linspace(first, first * LAST_RATE, len(minibatches)).tolist()
        scores = []
        for rows, factor in zip(minibatches, factors):
            self._set_rates(rates, factor)
            scores.append(self._update(orders.take(rows)))
        self._set_rates(rates, 1.0)
        result = {"score": float(np.mean(scores))}
        self.trainer.metrics.update(result)
        self.log_dict(result)
        return result

    def validate(self, vector_env: FiniteVectorEnv) -> dict[str, object]:
        """Switch the network for prices on if it gains beyond noise, and off if not. Then validate as Qlib does.

        Args:
            vector_env: The environments with the validation orders.

        Returns:
            What Qlib's ``validate`` returns. ``uses_prices`` is logged too.
        """
        policy, orders = self.policy, self._validation_orders
        with torch.no_grad():
            tilt = policy.cost_tilt(orders.tensors)
            without_prices, with_prices = (
                self._execute(orders, each).score.double().cpu().numpy()
                for each in (tilt, tilt + policy.price_tilt(orders.tensors))
            )
        days = orders.tensors["day"].cpu().numpy()
        policy.uses_prices.fill_(is_significant_gain(with_prices, without_prices, days, orders.settings.objective))
        self.log("uses_prices", float(policy.uses_prices))
        result: dict[str, object] = super().validate(vector_env)
        return result

    @functools.cached_property
    def _training_orders(self) -> TensorOrders:
        orders = self._as_tensors(self.train_initial_states)
        is_observed = orders.tensors["is_observed"]
        self.policy.standardise(orders.tensors["features"][is_observed], orders.tensors["price_features"][is_observed])
        return orders

    @functools.cached_property
    def _validation_orders(self) -> TensorOrders:
        return self._as_tensors(self.val_initial_states)

    def _as_tensors(self, orders: Sequence[Order]) -> TensorOrders:
        """As many of the orders as `buffer_size` has room for, on the policy's device."""
        if not isinstance(self.policy, DirectPolicy) or type(self.action_interpreter) is not ShareActionInterpreter:
            raise ValueError("DirectVessel trains a DirectPolicy with a ShareActionInterpreter, and nothing else.")
        loader = OrderLoader(self.simulator_fn, self.state_interpreter)
        steps = math.ceil(loader.load([orders[0]]).orders.bars.item() / loader.settings.bars_per_step)
        batches = loader.batches(sample(orders, max(self.buffer_size // steps, 1)))
        parts = PartRunner(self.state_interpreter, self.action_interpreter)
        return TensorOrders.of(batches, parts, self.policy.uses_prices.device)

    def _draw_minibatches(self, available: int) -> list[torch.Tensor]:
        """The rows for each update of an iteration. No order is drawn twice until all have been drawn."""
        count = self.trainer.fast_dev_run or self.episode_per_iter
        size = self.update_kwargs.get("batch_size", 256)
        passes = self.update_kwargs.get("repeat", 1)
        drawn = torch.cat([torch.randperm(available) for _ in range(math.ceil(count / available))])[:count]
        return [rows for _ in range(passes) for rows in drawn[torch.randperm(count)].split(size)]

    def _set_rates(self, rates: list[float], factor: float) -> None:
        for group, rate in zip(self.policy.optim.param_groups, rates):
            group["lr"] = rate * factor

    def _execute(self, orders: TensorOrders, tilt: torch.Tensor) -> Scores:
        return orders.execute(self.policy.share(orders.tensors["vwap_share"], tilt))

    def _update(self, orders: TensorOrders) -> float:
        """Take one optimizer step on these orders, and return their mean score under the cost network alone.

        Each network has its own loss, so that the noise in prices never reaches the one for costs.
        """
        policy, tensors = self.policy, orders.tensors
        tilt = policy.cost_tilt(tensors)
        without_prices = self._execute(orders, tilt)
        scores = {policy.cost_network: without_prices.score - without_prices.price_gain}
        if orders.settings.objective != "tracking":
            scores[policy.price_network] = self._execute(orders, tilt.detach() + policy.price_tilt(tensors)).score
        # Costs and prices grow with volatility. Unweighted, a few wild days would decide each update.
        weights = tensors["volatility"].mean() / tensors["volatility"]
        loss = (-torch.stack(list(scores.values())) * weights).mean(1).sum()
        policy.optim.zero_grad()
        loss.backward()
        for network in scores:
            torch.nn.utils.clip_grad_norm_(network.parameters(), LARGEST_GRADIENT)
        policy.optim.step()
        return float(without_prices.score.mean().detach())


class Scores(NamedTuple):
    """How each order ended, in basis points."""

    score: torch.Tensor
    price_gain: torch.Tensor
    """The part of the score that the prices gave."""


class TensorOrders:
    """Orders as tensors: their observations, and all that their score depends on.

    Amounts are shares of the order. Observations are shaped (order, step of the day, ...). Lots are not kept to.
    """

    def __init__(self, tensors: dict[str, torch.Tensor], settings: SimulatorSettings) -> None:
        self.tensors = tensors
        self.settings = settings

    def __len__(self) -> int:
        return len(self.tensors["day"])

    @classmethod
    def of(cls, batches: Iterable[OrderBatch], parts: PartRunner, device: torch.device) -> TensorOrders:
        """The orders of all the batches, with the observations that they meet under VWAP."""
        recorded = []
        for batch in batches:
            settings = dataclasses.replace(batch.settings, lot_size=None)
            recorded.append(_record(batch if settings == batch.settings else OrderBatch(batch.orders, settings), parts))
        # Each array is popped as it is joined, so that the orders are not in memory twice.
        joined = {name: _joined([each.pop(name) for each in recorded]) for name in list(recorded[0])}
        return cls({name: torch.as_tensor(values, device=device) for name, values in joined.items()}, settings)

    def take(self, rows: torch.Tensor) -> TensorOrders:
        """A copy of these orders."""
        return TensorOrders({name: values[rows] for name, values in self.tensors.items()}, self.settings)

    def execute(self, actions: torch.Tensor) -> Scores:
        """Score the orders, if in each step each trades the share of its position in `actions`, by (order, step)."""
        tensors, size = self.tensors, self.settings.bars_per_step
        position = torch.ones_like(actions[:, 0])
        dealt = []
        by_step = (tensors[name].split(size, 1) for name in ("even_split", "caps", "closing"))
        for action, even_split, caps, closing in zip(actions.unbind(1), *by_step):
            dealt.append(fills((action * position)[:, None] * even_split, position, caps, closing))
            position = (position - dealt[-1].sum(1)).clamp(min=0)
        shares = torch.cat(dealt, 1)
        shares = shares * (shares > _SMALLEST_FILL)
        costs = self.settings.costs or Costs(impact=0)
        cost_bp = costs.of_fills(shares, tensors["volume"], tensors["volatility"], tensors["per_share_bp"])
        terms = objectives.ObjectiveTerms(*(tensors[name] for name in _TERMS))
        gain = terms.price_gain(shares)
        return Scores(objectives.score(gain, shares, cost_bp, tensors["penalty_bp"], terms.risk(shares)), gain)


def _record(batch: OrderBatch, parts: PartRunner) -> dict[str, np.ndarray]:
    """Run the batch under VWAP, and return the arrays of a `TensorOrders`."""
    orders, size = batch.orders, batch.settings.bars_per_step
    count, width = orders.price.shape
    steps = math.ceil(width / size)
    amount = orders.amount[:, None]
    window = between(orders.first, orders.stop, width)
    bars_by_step = np.add.reduceat(window, np.arange(0, width, size), axis=1, dtype=int)
    bars_in_own_step = bars_by_step.repeat(size, axis=1)[:, :width]
    numbers = {
        "even_split": window / np.maximum(bars_in_own_step, 1),
        "caps": np.where(window, np.minimum(batch.caps / amount, _BEYOND_ANY_FILL), 0.0),
        # Without costs a bar that has no volume can fill, and its participation must stay finite.
        "volume": np.where(batch.settings.costs is None, 1.0, np.nan_to_num(orders.volume) / amount),
        "volatility": orders.from_history("volatility"),
        "per_share_bp": batch.per_share_bp,
        "penalty_bp": batch.penalty_bp,
        **vars(batch.objective_terms(np.arange(count))),
    }
    recorded = {name: values.astype(np.float32) for name, values in numbers.items()}
    recorded["closing"] = np.arange(width) == orders.stop[:, None] - 1
    recorded["day"] = orders.times[:, 0] // DAY_NANOSECONDS
    recorded["is_observed"] = np.zeros((count, steps), bool)

    def observe_and_follow_vwap(states: States) -> np.ndarray:
        obs = parts.observe(batch, states.rows)
        cells = states.rows, states.tick // size
        for key in OBSERVATION_KEYS:
            if key not in recorded:
                recorded[key] = np.zeros((count, steps, *obs[key].shape[1:]), np.float32)
            recorded[key][cells] = obs[key]
        recorded["is_observed"][cells] = True
        return parts.amounts(batch, states.rows, obs["vwap_share"])

    run(batch, observe_and_follow_vwap)
    return recorded


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The arrays one below another, padded with zeros, since batches differ in width if their days do."""
    shape = np.max([each.shape for each in arrays], axis=0)
    padded = [np.pad(each, [(0, 0), *((0, more) for more in (shape - each.shape)[1:])]) for each in arrays]
    return np.concatenate(padded)
