"""The modules that tianshou 0.4 had below ``tianshou.policy``."""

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
