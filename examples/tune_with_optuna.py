"""Tune a config with Optuna on the validation days, and run the test days once, for the winner.

    pip install optuna
    python tune_with_optuna.py [PROJECT]

PROJECT is a folder made by `qlib-rl-compat prepare`. Without one, a synthetic sample is made in ./sample.
Each trial is a run of the project, with its changes stored beside it. Run again, the script resumes those runs.
"""

import sys
from pathlib import Path

import optuna

from qlib_rl_compat.execution import prepare, report, train


def main(project="sample", trials=12, iterations=10):
    if project == "sample" and not Path(project).exists():
        prepare(sample=True, out=project)

    def validation_score(trial):
        changes = {
            "policy.kwargs.lr": trial.suggest_float("lr", 1e-4, 1e-2, log=True),
            "policy.kwargs.gae_lambda": trial.suggest_float("gae_lambda", 0.5, 1.0),
            "network.kwargs.hidden_dim": trial.suggest_categorical("hidden_dim", [16, 32, 64]),
            "trainer.max_epoch": iterations,
        }
        trained = train(project, "opds", changes=changes, name=f"trial-{trial.number}", test=False, resume=True)
        return trained.table["valid_score"].mean()  # in basis points, whatever the reward is

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(n_startup_trials=5, seed=0))
    study.optimize(validation_score, n_trials=trials)

    # The best of many validation scores is too high, by luck. Only the test days, used once, judge the winner.
    winner = f"trial-{study.best_trial.number}"
    print(f"{winner} did best in validation, with {study.best_params}.")
    print(train(project, winner, resume=True))
    print(report(project))
    return study


if __name__ == "__main__":
    main(*sys.argv[1:2])
