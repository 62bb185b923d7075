"""The commented YAML files of a new project."""

from __future__ import annotations

from pathlib import Path

import jinja2

from qlib_rl_compat.execution.market.hours import TradingDay, clock, hours_text
from qlib_rl_compat.execution.project import features, qlib_data
from qlib_rl_compat.execution.project.folder import write_text

TITLES = {
    "opds": "OPDS: PPO, rewarded at every step for its price advantage.",
    "ppo": "PPO, rewarded once for each order.",
    "dqn": "DQN, rewarded at every step for its price advantage.",
}
# Iterations, orders in each and learning rate, for a day of 48 bars and 8 steps.
SCHEDULES = {"opds": (18, 128, 0.003), "ppo": (18, 128, 0.003), "dqn": (120, 32, 0.004)}
PACES = (0, 1, 2, 4)  # multiples of TWAP's pace


def write_configs(folder: Path, trading_day: TradingDay) -> None:
    """Create `folder`, with a training and a backtest config for each algorithm."""
    bars, steps = len(trading_day.starts), trading_day.steps
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), trim_blocks=True, keep_trailing_newline=True
    )
    templates.globals.update(
        bars=bars,
        steps=steps,
        bar_size=trading_day.bar_size,
        step=trading_day.step,
        hours=hours_text(trading_day.sessions),
        first_minute=clock(trading_day.sessions[0][0]),
        last_minute=clock(trading_day.sessions[-1][1] - 1),
        frequency=trading_day.frequency,
        today=features.TODAY,
        yesterday=features.YESTERDAY,
        quotes=qlib_data.QUOTES,
        actions=sorted({min(round(pace / steps, 6), 1.0) for pace in PACES}),
        penalty=float(bars),  # costs an even schedule 1 basis point, whatever the bar size
    )
    folder.mkdir()

    def write(file: str, template: str, **values: object) -> None:
        write_text(folder / f"{file}.yml", templates.get_template(f"{template}.yml.j2").render(file=file, **values))

    write("twap", "backtest", title="TWAP on the test orders, in Qlib's full backtest.")
    # An order costs more the more steps it has and the more bars the network reads at each.
    cost = max(1.0, steps / 8 * (bars + 48) / 96)
    validations = 6 if cost < 2 else 3
    for name, (epochs, episodes, lr) in SCHEDULES.items():
        schedule = {"epochs": epochs, "episodes": max(32, round(episodes / cost / 32) * 32)}
        write(name, "train", name=name, lr=lr, title=TITLES[name], validate_every=epochs // validations, **schedule)
        title = f"The policy of {name}.yml on the test orders, in Qlib's full backtest."
        weights = f"runs/{name}/seed-1/checkpoints/best.pth"
        write(f"backtest_{name}", "backtest", name=name, lr=lr, title=title, weights=weights)
