"""Trains the direct policy by backpropagation through the engine's step and cost formulas."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Sequence

import numpy as np
import torch
from qlib.rl.trainer import TrainingVessel

from qlib_rl_compat.engine.actions import ShareActionInterpreter
from qlib_rl_compat.engine.direct.policy import DirectPolicy
from qlib_rl_compat.engine.direct.tape import Tape
from qlib_rl_compat.engine.engine import Engine, sample
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.engine.sure_gain import is_sure_gain

if TYPE_CHECKING:
    from qlib.backtest import Order
    from qlib.rl.utils.finite_env import FiniteVectorEnv

LARGEST_GRADIENT = 1.0
SMALLEST_STEP = 0.05  # of the learning rate
TRACKING_STEP = 0.3  # of the learning rate: that gradient is mostly the luck of each day's prices


class DirectVessel(TrainingVessel):
    """Takes the arguments of Qlib's ``TrainingVessel``. It needs no reward, and collects no steps.

    An iteration draws `episode_per_iter` training orders, and makes ``repeat`` passes over them in updates of
    ``batch_size`` orders. `buffer_size` is the most steps of training orders that are held in memory to draw from.
    """

    policy: DirectPolicy

    def _tape(self, orders: Sequence[Order]) -> Tape:
        if not isinstance(self.policy, DirectPolicy) or type(self.action_interpreter) is not ShareActionInterpreter:
            raise ValueError("DirectVessel trains a DirectPolicy with a ShareActionInterpreter, and nothing else.")
        engine = Engine(self.simulator_fn, self.state_interpreter)
        steps = -(-engine.book([orders[0]]).orders.bars.item() // engine.rules.bars_per_step)
        books = engine.books(sample(orders, max(self.buffer_size // steps, 1)))
        return Tape.of(books, Parts(self.state_interpreter, self.action_interpreter), self.policy.uses_prices.device)

    @functools.cached_property
    def _training(self) -> Tape:
        tape = self._tape(self.train_initial_states)
        seen = tape.tensors
        self.policy.standardise(*(seen[key][seen["is_observed"]] for key in ("features", "price_features")))
        return tape

    @functools.cached_property
    def _validation(self) -> Tape:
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
        largest = (TRACKING_STEP if tape.rules.objective == "tracking" else 1.0) / (1 + self.trainer.current_iter)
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

    def _update(self, tape: Tape) -> float:
        """Take one optimizer step on these orders, and return their mean score under the cost network alone.

        Each network has its own loss, so that the noise in prices never reaches the one for costs.
        """
        policy, seen = self.policy, tape.tensors
        tilt = policy.cost_tilt(seen)
        plain = tape.play(policy.share(seen["vwap_share"], tilt))
        scores = {policy.cost_network: plain.score - plain.price}
        if tape.rules.objective != "tracking":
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
        policy.uses_prices.fill_(is_sure_gain(priced, plain, seen["day"].cpu().numpy(), tape.rules.objective))
        self.log("uses_prices", float(policy.uses_prices))
        result: dict[str, object] = super().validate(vector_env)
        return result
