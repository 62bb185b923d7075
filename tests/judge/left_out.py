"""Modules and classes of the specification that no comparison can run, each with its reason."""

LEFT_OUT = {
    "tianshou.env.worker.ray": "Needs Ray, which the reference stack lacks. Qlib's vector envs have no such mode.",
    "tianshou.env.venvs.RayVectorEnv": "The same.",
    "tianshou.env.pettingzoo_env": "Needs PettingZoo, which the reference stack lacks. Qlib has one agent.",
}
