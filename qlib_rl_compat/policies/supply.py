"""tianshou 2.x: ``tianshou.policy`` as an attribute. The start-up hook's last finder supplies the module itself."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from qlib_rl_compat.patching import require

MODULES = {
    "": "base random modelfree modelbased imitation multiagent",
    ".modelfree": "pg a2c ppo dqn bdq c51 rainbow qrdqn iqn fqf npg trpo ddpg td3 sac redq discrete_sac",
    ".modelbased": "psrl icm",
    ".imitation": "base bcq cql td3_bc discrete_bcq discrete_cql discrete_crr gail",
    ".multiagent": "mapolicy",
}


def existed(name: str) -> bool:
    """Whether tianshou 0.4 had this module."""
    parent, _, child = name[len("tianshou.policy") :].rpartition(".")
    return name == "tianshou.policy" or (
        name.startswith("tianshou.policy.") and child in MODULES.get(parent, "").split()
    )


def offer_policy_package(tianshou: ModuleType) -> None:
    require(tianshou, "algorithm.Algorithm.Optimizer")

    def get_attribute(name: str) -> Any:
        if name != "policy":
            raise AttributeError(f"module 'tianshou' has no attribute {name!r}")
        return importlib.import_module("tianshou.policy")

    vars(tianshou).setdefault("__getattr__", get_attribute)
