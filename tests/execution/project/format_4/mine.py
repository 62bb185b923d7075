from qlib_rl_compat.execution import NetPAReward


class Mine(NetPAReward):
    pass
