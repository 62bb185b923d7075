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

OBSERVATION_KEYS = ("features", "price_features", "side", "vwap_share")
"""Those of a `MarketStateInterpreter`'s observation."""
LARGEST_Z_SCORE = 5.0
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
        return ((values - self.mean) * self.weight).clamp(-LARGEST_Z_SCORE, LARGEST_Z_SCORE)


def _network(inputs: int, hidden: int) -> nn.Sequential:
    """A network with one output. Its last layer starts at 0, so that the untrained policy is VWAP."""
    last = nn.Linear(hidden, 1)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), last)


class DirectPolicy(BasePolicy):
    """A policy that starts as VWAP, and learns by how much to depart from it. `DirectVessel` trains it.

    Its action is VWAP's share of the position, with a "tilt" added to the log odds of that share. One network gives
    the tilt for costs and risk. A second gives one for prices, which counts only while the buffer ``uses_prices`` is
    true.

    Args:
        obs_space: The observation space of a `MarketStateInterpreter`.
        action_space: The action space of a `ShareActionInterpreter`.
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
        if not set(OBSERVATION_KEYS) <= set(getattr(obs_space, "spaces", ())) or not hasattr(action_space, "low"):
            raise ValueError("DirectPolicy needs a MarketStateInterpreter and a ShareActionInterpreter.")
        width = obs_space["features"].shape[0]
        price_width = obs_space["price_features"].shape[0]
        self.scale = _Standardised(width)
        self.price_scale = _Standardised(price_width)
        self.cost_network = _network(width, hidden_dim)
        self.price_network = _network(width + price_width, hidden_dim)
        self.register_buffer("uses_prices", torch.tensor(False))
        self.optim = torch.optim.AdamW(self.parameters(), lr=lr, weight_decay=weight_decay)
        if weight_file is not None:
            self.load_state_dict(Trainer.get_policy_state_dict(Path(weight_file)))

    def standardise(self, features: torch.Tensor, price_features: torch.Tensor) -> None:
        """Set the mean and the spread by which each feature is scaled, unless the policy has them already.

        Args:
            features: The ``features`` of the training observations, with a row for each.
            price_features: Their ``price_features``.
        """
        if not self.scale.weight.any():
            self.scale.fit(features)
            self.price_scale.fit(price_features)

    def cost_tilt(self, obs: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Run the network for costs and risk, which treats a buy and a sell alike.

        Args:
            obs: Observations, as tensors.

        Returns:
            What it adds to the log odds, for each observation.
        """
        return self.cost_network(self.scale(obs["features"]))[..., 0]

    def price_tilt(self, obs: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Run the network for prices. What makes a sell hurry makes a buy wait.

        Args:
            obs: Observations, as tensors.

        Returns:
            What it adds to the log odds, for each observation.
        """
        inputs = torch.cat([self.scale(obs["features"]), self.price_scale(obs["price_features"])], -1)
        return self.price_network(inputs)[..., 0] * obs["side"]

    @staticmethod
    def share(vwap_share: torch.Tensor, tilt: torch.Tensor) -> torch.Tensor:
        """Turn tilts into actions.

        Args:
            vwap_share: The share of the position that VWAP would trade.
            tilt: What to add to its log odds.

        Returns:
            The share of the position to trade.
        """
        odds = vwap_share * tilt.clamp(-LARGEST_TILT, LARGEST_TILT).exp()
        return odds / (odds + (1 - vwap_share))

    def forward(self, batch: Batch, state: object = None, **kwargs: object) -> Batch:
        """Decide, as any tianshou policy does.

        Args:
            batch: Has the observations in ``obs``.
            state: Is handed back, since the policy remembers nothing.
            **kwargs: Not used.

        Returns:
            A batch whose ``act`` has the share of the position to trade, for each observation.
        """
        obs = {key: torch.as_tensor(batch.obs[key], device=self.uses_prices.device) for key in OBSERVATION_KEYS}
        with torch.no_grad():
            tilt = self.cost_tilt(obs) + (self.price_tilt(obs) if self.uses_prices else 0.0)
        return Batch(act=self.share(obs["vwap_share"], tilt.double()).cpu().numpy(), state=state)

    def learn(self, batch: Batch, **kwargs: object) -> NoReturn:
        """Refuse to learn from collected steps.

        Args:
            batch: Not used.
            **kwargs: Not used.

        Raises:
            TypeError: Always, since only `DirectVessel` can train this policy.
        """
        raise TypeError(
            "DirectPolicy learns from the cost model's gradient, and not from collected steps. Train it with "
            "DirectVessel, as `qlib-rl-compat train DIR --config direct` does."
        )

    def process_fn(self, batch: Batch, *args: object, **kwargs: object) -> NoReturn:
        """Refuse as `learn` does. tianshou's ``update`` calls this first.

        Args:
            batch: Not used.
            *args: Not used.
            **kwargs: Not used.

        Raises:
            TypeError: Always.
        """
        self.learn(batch)
