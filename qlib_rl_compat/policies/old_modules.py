"""The modules that tianshou 0.4 had, and 2.x lacks."""

MODULES = {
    "": "base random modelfree modelbased imitation multiagent",
    ".modelfree": "pg a2c ppo dqn bdq c51 rainbow qrdqn iqn fqf npg trpo ddpg td3 sac redq discrete_sac",
    ".modelbased": "psrl icm",
    ".imitation": "base bcq cql td3_bc discrete_bcq discrete_cql discrete_crr gail",
    ".multiagent": "mapolicy",
}
"""Below ``tianshou.policy``."""

MOVED = {
    "tianshou.data.buffer.base": "tianshou.data.buffer.buffer_base",
    "tianshou.env.worker.base": "tianshou.env.worker.worker_base",
    "tianshou.utils.logger.base": "tianshou.utils.logger.logger_base",
}


def existed(name: str) -> bool:
    """Whether tianshou 0.4 had this module."""
    parent, _, child = name[len("tianshou.policy") :].rpartition(".")
    return name == "tianshou.policy" or (
        name.startswith("tianshou.policy.") and child in MODULES.get(parent, "").split()
    )
