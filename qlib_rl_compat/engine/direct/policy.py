"""A policy that starts as VWAP, and learns by how much to depart from it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Mapping, NoReturn

import torch
from qlib.rl.trainer import Trainer
from tianshou.data import Batch
from tianshou.policy import BasePolicy
from torch import nn

if TYPE_CHECKING:
    from gym import Space

KEYS = ("features", "price_features", "side", "vwap_share")
LARGEST_SCORE = 5.0  # standard deviations
LARGEST_TILT = 12.0  # log odds


class _Standardised(nn.Module):
    """Scales features by their mean and spread on the training orders. One that never varied there stays at 0."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("weight", torch.zeros(width))

    def fit(self, values: torch.Tensor) -> None:
        spread = values.std(0)
        self.mean.copy_(values.mean(0))
        self.weight.copy_((spread > 1e-4) / spread.nan_to_num().clamp(min=1e-4))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return ((values - self.mean) * self.weight).clamp(-LARGEST_SCORE, LARGEST_SCORE)


def _network(inputs: int, hidden: int) -> nn.Sequential:
    """Its last layer starts at 0, so that the untrained policy is VWAP."""
    last = nn.Linear(hidden, 1)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), last)


class DirectPolicy(BasePolicy):
    """Adds to the log odds of VWAP's share of the position. `DirectVessel` trains it.

    One network answers to costs and risk. A second one answers to prices, and counts only while `uses_prices`.

    Args:
        obs_space: That of a `MarketStateInterpreter`.
        action_space: That of a `ShareActionInterpreter`.
        lr: AdamW's learning rate.
        hidden_dim: The width of each network's two hidden layers.
        weight_decay: AdamW's weight decay.
        weight_file: A checkpoint to start from.

    Raises:
        ValueError: The spaces are of other interpreters.
    """

    def __init__(
        self,
        obs_space: Space,
        action_space: Space,
        lr: float = 0.01,
        hidden_dim: int = 32,
        weight_decay: float = 0.01,
        weight_file: str | Path | None = None,
    ) -> None:
        super().__init__()
        if not set(KEYS) <= set(getattr(obs_space, "spaces", ())) or not hasattr(action_space, "low"):
            raise ValueError("DirectPolicy needs a MarketStateInterpreter and a ShareActionInterpreter.")
        plain, of_prices = (obs_space[key].shape[0] for key in KEYS[:2])
        self.scale, self.price_scale = _Standardised(plain), _Standardised(of_prices)
        self.cost_network, self.price_network = _network(plain, hidden_dim), _network(plain + of_prices, hidden_dim)
        self.register_buffer("uses_prices", torch.tensor(False))
        self.optim = torch.optim.AdamW(self.parameters(), lr=lr, weight_decay=weight_decay)
        if weight_file is not None:
            self.load_state_dict(Trainer.get_policy_state_dict(Path(weight_file)))

    def standardise(self, features: torch.Tensor, price_features: torch.Tensor) -> None:
        """Take each feature's mean and spread from these rows, unless the policy has them already."""
        if not self.scale.weight.any():
            self.scale.fit(features)
            self.price_scale.fit(price_features)

    def cost_tilt(self, seen: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """What costs and risk add to the log odds. It is the same for a buy and a sell."""
        return self.cost_network(self.scale(seen["features"]))[..., 0]

    def price_tilt(self, seen: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """What prices add to the log odds. What makes a sell hurry makes a buy wait."""
        inputs = torch.cat([self.scale(seen["features"]), self.price_scale(seen["price_features"])], -1)
        return self.price_network(inputs)[..., 0] * seen["side"]

    @staticmethod
    def share(vwap_share: torch.Tensor, tilt: torch.Tensor) -> torch.Tensor:
        """The share of the position to trade: VWAP's, with `tilt` added to its log odds."""
        odds = vwap_share * tilt.clamp(-LARGEST_TILT, LARGEST_TILT).exp()
        return odds / (odds + (1 - vwap_share))

    def forward(self, batch: Batch, state: object = None, **kwargs: object) -> Batch:
        """For each observation in ``batch.obs``, the share of the position to trade, as ``act``."""
        seen = {key: torch.as_tensor(batch.obs[key], device=self.uses_prices.device) for key in KEYS}
        with torch.no_grad():
            tilt = self.cost_tilt(seen) + (self.price_tilt(seen) if self.uses_prices else 0.0)
        return Batch(act=self.share(seen["vwap_share"], tilt.double()).cpu().numpy(), state=state)

    def learn(self, batch: Batch, **kwargs: object) -> NoReturn:
        """Raises TypeError, since only `DirectVessel` can train this policy."""
        raise TypeError(
            "DirectPolicy learns from the cost model's gradient, and not from collected steps. Train it with "
            "DirectVessel, as `qlib-rl-compat train DIR --config direct` does."
        )

    def process_fn(self, batch: Batch, *args: object, **kwargs: object) -> NoReturn:
        """Raises as `learn` does. tianshou calls this first."""
        self.learn(batch)
