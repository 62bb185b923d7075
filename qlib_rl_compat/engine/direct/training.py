"""Orders recorded as tensors, on which the engine's formulas give a score with a gradient."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Iterable, NamedTuple, Sequence

import numpy as np
import torch
from qlib.rl.trainer import TrainingVessel

from qlib_rl_compat.engine.arrays import between
from qlib_rl_compat.engine.data.days import DAY_NANOSECONDS
from qlib_rl_compat.engine.direct.policy import KEYS, DirectPolicy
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

_STAKES = [field.name for field in dataclasses.fields(objectives.ObjectiveTerms)]
_BEYOND_ANY_FILL = 2.0  # of the order: stands for no limit, which as infinity would spoil the gradient
_SMALLEST_FILL = 1e-9  # of the order: the impact of a smaller one has no gradient that float32 can hold


class Scores(NamedTuple):
    """How each order of a tape ended, in basis points."""

    score: torch.Tensor
    price: torch.Tensor
    """The part of the score that the prices gave."""


class TensorOrders:
    """A batch of orders as tensors: their observations, and all that their score depends on.

    Amounts are shares of the order. Observations are shaped (order, step of the day, ...). Lots are not kept to.
    """

    def __init__(self, tensors: dict[str, torch.Tensor], settings: SimulatorSettings) -> None:
        self.tensors, self.settings = tensors, settings

    def __len__(self) -> int:
        return len(self.tensors["day"])

    @classmethod
    def of(cls, batches: Iterable[OrderBatch], parts: PartRunner, device: torch.device) -> TensorOrders:
        """Record the books' orders, with the observations that they meet under VWAP."""
        recorded = []
        for batch in batches:
            settings = dataclasses.replace(batch.settings, lot_size=None)
            recorded.append(_record(batch if settings == batch.settings else OrderBatch(batch.orders, settings), parts))
        joined = {name: _joined([each.pop(name) for each in recorded]) for name in list(recorded[0])}
        return cls({name: torch.as_tensor(values, device=device) for name, values in joined.items()}, settings)

    def take(self, rows: torch.Tensor) -> TensorOrders:
        """A copy of these orders."""
        return TensorOrders({name: values[rows] for name, values in self.tensors.items()}, self.settings)

    def play(self, shares: torch.Tensor) -> Scores:
        """In each step, each order trades its share of what is left."""
        given, size = self.tensors, self.settings.bars_per_step
        position, dealt = torch.ones_like(shares[:, 0]), []
        by_step = (given[name].split(size, 1) for name in ("even_split", "caps", "closing"))
        for share, even_split, caps, closing in zip(shares.unbind(1), *by_step):
            dealt.append(fills((share * position)[:, None] * even_split, position, caps, closing))
            position = (position - dealt[-1].sum(1)).clamp(min=0)
        filled = torch.cat(dealt, 1)
        filled = filled * (filled > _SMALLEST_FILL)
        costs = self.settings.costs or Costs(impact=0)
        cost_bp = costs.of_fills(filled, given["volume"], given["volatility"], given["fixed_bp"])
        stakes = objectives.ObjectiveTerms(*(given[name] for name in _STAKES))
        price = stakes.price(filled)
        return Scores(objectives.score(price, filled, cost_bp, given["penalty_bp"], stakes.risk(filled)), price)


def _record(batch: OrderBatch, parts: PartRunner) -> dict[str, np.ndarray]:
    orders, size = batch.orders, batch.settings.bars_per_step
    count, width = orders.price.shape
    steps, rows, amount = -(-width // size), np.arange(count), orders.amount[:, None]
    window = between(orders.first, orders.stop, width)
    bars_in_step = np.add.reduceat(window, np.arange(0, width, size), axis=1, dtype=int).repeat(size, axis=1)[:, :width]
    numbers = {
        "even_split": window / np.maximum(bars_in_step, 1),
        "caps": np.where(window, np.minimum(batch.caps / amount, _BEYOND_ANY_FILL), 0.0),
        "volume": np.where(batch.settings.costs is None, 1.0, np.nan_to_num(orders.volume) / amount),
        "volatility": orders.from_history("volatility"),
        "fixed_bp": batch.fixed_bp,
        "penalty_bp": batch.penalty_bp,
        **vars(batch.stakes(rows)),
    }
    recorded = {name: values.astype(np.float32) for name, values in numbers.items()}
    recorded["closing"] = np.arange(width) == orders.stop[:, None] - 1
    recorded["day"] = orders.times[:, 0] // DAY_NANOSECONDS
    recorded["is_observed"] = np.zeros((count, steps), bool)

    def observe(states: States) -> np.ndarray:
        seen, at = parts.observe(batch, states.rows), (states.rows, states.tick // size)
        for key in KEYS:
            recorded.setdefault(key, np.zeros((count, steps, *seen[key].shape[1:]), np.float32))[at] = seen[key]
        recorded["is_observed"][at] = True
        return parts.amounts(batch, states.rows, seen["vwap_share"])

    run(batch, observe)
    return recorded


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The arrays one below another, padded with zeros, since batches differ in width if their days do."""
    shape = np.max([each.shape for each in arrays], axis=0)
    return np.concatenate(
        [np.pad(each, [(0, 0), *((0, more) for more in (shape - each.shape)[1:])]) for each in arrays]
    )


LARGEST_GRADIENT = 1.0
SMALLEST_STEP = 0.05  # of the learning rate
TRACKING_STEP = 0.3  # of the learning rate: that gradient is mostly the luck of each day's prices


class DirectVessel(TrainingVessel):
    """Takes the arguments of Qlib's ``TrainingVessel``. It needs no reward, and collects no steps.

    An iteration draws `episode_per_iter` training orders, and makes ``repeat`` passes over them in updates of
    ``batch_size`` orders. `buffer_size` is the most steps of training orders that are held in memory to draw from.
    """

    policy: DirectPolicy

    def _tape(self, orders: Sequence[Order]) -> TensorOrders:
        if not isinstance(self.policy, DirectPolicy) or type(self.action_interpreter) is not ShareActionInterpreter:
            raise ValueError("DirectVessel trains a DirectPolicy with a ShareActionInterpreter, and nothing else.")
        engine = OrderLoader(self.simulator_fn, self.state_interpreter)
        steps = -(-engine.load([orders[0]]).orders.bars.item() // engine.settings.bars_per_step)
        batches = engine.batches(sample(orders, max(self.buffer_size // steps, 1)))
        return TensorOrders.of(
            batches, PartRunner(self.state_interpreter, self.action_interpreter), self.policy.uses_prices.device
        )

    @functools.cached_property
    def _training(self) -> TensorOrders:
        tape = self._tape(self.train_initial_states)
        seen = tape.tensors
        self.policy.standardise(*(seen[key][seen["is_observed"]] for key in ("features", "price_features")))
        return tape

    @functools.cached_property
    def _validation(self) -> TensorOrders:
        return self._tape(self.val_initial_states)

    def train(self, vector_env: FiniteVectorEnv) -> dict[str, float]:
        self.policy.train()
        tape, count = self._training, self.trainer.fast_dev_run or self.episode_per_iter
        size, passes = self.update_kwargs.get("batch_size", 256), self.update_kwargs.get("repeat", 1)
        drawn = torch.cat([torch.randperm(len(tape)) for _ in range(-(-count // len(tape)))])[:count]
        batches = [rows for _ in range(passes) for rows in drawn[torch.randperm(count)].split(size)]
        scores = []
        rates = [group["lr"] for group in self.policy.optim.param_groups]
        # Steps shrink towards each validation, and from one to the next. No step depends on how long the run is.
        largest = (TRACKING_STEP if tape.settings.objective == "tracking" else 1.0) / (1 + self.trainer.current_iter)
        for rows, factor in zip(batches, np.linspace(largest, largest * SMALLEST_STEP, len(batches)).tolist()):
            self._set_rates(rates, factor)
            scores.append(self._update(tape.take(rows)))
        self._set_rates(rates, 1.0)
        result = {"score": float(np.mean(scores))}
        self.trainer.metrics.update(result)
        self.log_dict(result)
        return result

    def _set_rates(self, rates: list[float], factor: float) -> None:
        for group, rate in zip(self.policy.optim.param_groups, rates):
            group["lr"] = rate * factor

    def _update(self, tape: TensorOrders) -> float:
        """Take one optimizer step on these orders, and return their mean score under the cost network alone.

        Each network has its own loss, so that the noise in prices never reaches the one for costs.
        """
        policy, seen = self.policy, tape.tensors
        tilt = policy.cost_tilt(seen)
        plain = tape.play(policy.share(seen["vwap_share"], tilt))
        scores = {policy.cost_network: plain.score - plain.price}
        if tape.settings.objective != "tracking":
            tilt = tilt.detach() + policy.price_tilt(seen)
            scores[policy.price_network] = tape.play(policy.share(seen["vwap_share"], tilt)).score
        policy.optim.zero_grad()
        # Costs and prices grow with volatility. Unweighted, a few wild days would decide each update.
        weights = seen["volatility"].mean() / seen["volatility"]
        (-torch.stack(list(scores.values())) * weights).mean(1).sum().backward()
        for network in scores:
            torch.nn.utils.clip_grad_norm_(network.parameters(), LARGEST_GRADIENT)
        policy.optim.step()
        return float(plain.score.mean().detach())

    def validate(self, vector_env: FiniteVectorEnv) -> dict[str, object]:
        """Switch the price network on if it adds a sure gain, and off if not. Then validate as Qlib does."""
        policy, tape = self.policy, self._validation
        seen = tape.tensors
        with torch.no_grad():
            tilt = policy.cost_tilt(seen)
            plain, priced = (
                tape.play(policy.share(seen["vwap_share"], each)).score.double().cpu().numpy()
                for each in (tilt, tilt + policy.price_tilt(seen))
            )
        policy.uses_prices.fill_(is_significant_gain(priced, plain, seen["day"].cpu().numpy(), tape.settings.objective))
        self.log("uses_prices", float(policy.uses_prices))
        result: dict[str, object] = super().validate(vector_env)
        return result
