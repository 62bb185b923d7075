"""A training iteration of a new project's opds with a user's own part, against one with the built-in parts."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from qlib.rl.order_execution import FullHistoryStateInterpreter, PAPenaltyReward
from qlib.rl.trainer.callbacks import Callback

from qlib_rl_compat import execution

SECONDS = []


class Stopwatch(Callback):
    def on_train_start(self, trainer, vessel):
        SECONDS.append(-time.process_time())

    def on_train_end(self, trainer, vessel):
        SECONDS[-1] += time.process_time()


class OwnNetReward(execution.NetPAReward):
    def reward(self, state):
        return super().reward(state) - 0.1 * state.position / state.order.amount


class OwnNetRewardOnArrays(OwnNetReward):
    reward = OwnNetReward.reward

    def on_arrays(self, states):
        return super().on_arrays(states) - 0.1 * states.position / states.amount


class OwnQlibReward(PAPenaltyReward):
    def reward(self, state):
        return super().reward(state) - 0.1 * state.position / state.order.amount


class OwnObservation(FullHistoryStateInterpreter):
    def interpret(self, state):
        seen = super().interpret(state)
        return {**seen, "data_processed": seen["data_processed"].clip(-3, 3)}


class OwnAction(execution.VolumePaceActionInterpreter):
    def interpret(self, state, action):
        return min(super().interpret(state, action), state.order.amount / 2)


def named(section, part, **more):
    return {f"{section}.class": part.__name__, f"{section}.module_path": __name__, **more}


ROWS = {
    "The built-in parts": {},
    "A subclass of NetPAReward": named("reward", OwnNetReward),
    "The same with on_arrays": named("reward", OwnNetRewardOnArrays),
    "A subclass of Qlib's PAPenaltyReward": named("reward", OwnQlibReward, **{"reward.kwargs": {"scale": 0.01}}),
    "A subclass of Qlib's FullHistoryStateInterpreter": named("state_interpreter", OwnObservation),
    "A subclass of VolumePaceActionInterpreter": named("action_interpreter", OwnAction),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.own_parts", description=__doc__)
    parser.add_argument("--iterations", type=int, default=3, help="the median counts")
    iterations = parser.parse_args().iterations
    timed = {"trainer.max_epoch": iterations, "trainer.callbacks": [{"class": "Stopwatch", "module_path": __name__}]}
    print("| Parts | CPU seconds | Times the built-in |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        project, built_in = Path(folder, "project"), None
        execution.prepare(sample=True, out=project)
        for number, (label, changes) in enumerate(ROWS.items()):
            SECONDS.clear()
            execution.train(project, changes={**timed, **changes}, name=f"row{number}", test=False)
            seconds = statistics.median(SECONDS)
            built_in = built_in or seconds
            print(f"| {label} | {seconds:.2f} | {seconds / built_in:.1f} |", flush=True)


if __name__ == "__main__":
    main()
