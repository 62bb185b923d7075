"""From what step cost do worker processes and Ray actors pay? ``python -m benchmarks.worker_modes``

A step waits rather than computes, which stands for a core of its own on any machine. Start-up is timed apart.
"""

import logging
import time

import numpy as np
from gymnasium import spaces
from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
from qlib.rl.order_execution import AllOne
from qlib.rl.trainer import Trainer, TrainingVessel
from qlib.rl.trainer.callbacks import Callback

WORKERS, STEPS = 4, 100
COSTS_MS = (0, 0.3, 1, 3, 10, 30)
MODES = ("dummy", "subproc", "ray")


class Waiting(Simulator):
    def __init__(self, cost_ms):
        self.cost_ms, self.steps = cost_ms, 0

    def step(self, action):
        self.steps += 1
        if self.cost_ms:
            time.sleep(self.cost_ms / 1000)

    def get_state(self):
        return self.steps

    def done(self):
        return self.steps == STEPS


class Blank(StateInterpreter):
    observation_space = spaces.Box(0, 1, (16,))

    def interpret(self, state):
        return np.zeros(16, np.float32)


class Ignored(ActionInterpreter):
    action_space = spaces.Discrete(2)

    def interpret(self, state, action):
        return action


class Nothing(Reward):
    def reward(self, state):
        return 0.0


class Clock(Callback):
    """The first iteration starts the workers. Each later one has the next cost."""

    def __init__(self):
        self.seconds = []

    def on_train_start(self, trainer, vessel):
        vessel.train_initial_states = [(0, *COSTS_MS)[trainer.current_iter]]
        self.started = time.perf_counter()

    def on_train_end(self, trainer, vessel):
        self.seconds.append(time.perf_counter() - self.started)


def measure(mode):
    clock = Clock()
    parts = {"state_interpreter": Blank(), "action_interpreter": Ignored(), "reward": Nothing()}
    vessel = TrainingVessel(simulator_fn=Waiting, policy=AllOne(None, None, 1), episode_per_iter=WORKERS, **parts)
    Trainer(max_iters=1 + len(COSTS_MS), finite_env_type=mode, concurrency=WORKERS, callbacks=[clock]).fit(vessel)
    return clock.seconds


def main():
    logging.getLogger("qlib").setLevel(logging.WARNING)
    measure("dummy")  # numba loads its functions
    seconds = {mode: measure(mode) for mode in MODES}
    print("| Step cost | " + " | ".join(MODES) + " |\n|" + "---|" * (1 + len(MODES)))
    for row, cost in enumerate(COSTS_MS, 1):
        print(f"| {cost} ms | " + " | ".join(f"{seconds['dummy'][row] / seconds[m][row]:.2f}x" for m in MODES) + " |")
    print("| Start-up | " + " | ".join(f"{seconds[mode][0] - seconds[mode][1]:.1f} s" for mode in MODES) + " |")


if __name__ == "__main__":
    main()
