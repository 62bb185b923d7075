"""Small files of bars, and ways to look into a project."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd

MORNING = range(570, 690, 15)
NIGHT_HOURS = "21:00-02:30,09:00-11:30,13:30-15:00"


def make_bars(symbols=("000001", "600000"), days=6, minutes=MORNING, first="2024-01-10"):
    """Prices from integer arithmetic, so that they are the same on every stack."""
    stamps = [day + pd.Timedelta(minutes=minute) for day in pd.bdate_range(first, periods=days) for minute in minutes]
    frames = []
    for number, symbol in enumerate(symbols):
        i = np.arange(len(stamps))
        close = 1000 + 100 * number + (i * i * 7 + 3 * number) % 23 / 4
        columns = {"open": close + 0.25, "high": close + 1.5, "low": close - 1.25, "close": close}
        frames.append(pd.DataFrame({"symbol": symbol, "datetime": stamps, **columns, "volume": 12000 + i * 37 % 900}))
    return pd.concat(frames, ignore_index=True)


def futures(hours, days=6):
    """Bars whose first session opens on the evening before, or on Friday's for a Monday; and each one's trading day."""
    edges = [[pd.Timedelta(f"{time}:00") for time in part.split("-")] for part in hours.split(",")]
    one_day, size, rows = pd.Timedelta(days=1), pd.Timedelta(minutes=30), []
    for day in pd.bdate_range("2024-01-10", periods=days):
        evening = day - (pd.offsets.BDay() if len(edges) > 1 else one_day)
        for number, (start, end) in enumerate(edges):
            first = (day if number else evening) + start
            rows += [(first + size * bar, day) for bar in range((end - start) % one_day // size)]
    times, owners = zip(*rows)
    bars = make_bars(["AU"], 1, range(len(times))).assign(datetime=times)
    return bars, pd.Series(owners)


def save(bars, name="bars.csv", encoding="utf-8"):
    text = bars if isinstance(bars, str) else csv_text(bars)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


def csv_text(bars, **options):
    return bars.to_csv(index=False, **options).replace("\r\n", "\n")


def contents(folder):
    """Without reading.json, which describes the input and not the project."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != "reading.json")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def table(project, kind, symbol):
    """The features or the quotes of a symbol, as Qlib reads them."""
    dataset = pickle.loads((Path(project) / "data" / "pickle" / kind / f"{symbol}.pkl").read_bytes())
    return dataset.handler.fetch(pd.IndexSlice[symbol, :], level=None).reset_index().set_index("datetime")


def orders(project, split):
    return pd.read_pickle(Path(project) / "data" / "orders" / split / "orders.pkl").reset_index()


def edit(project, name="opds", **values):
    """Change settings in a config's text, as a user would."""
    path = Path(project) / "configs" / f"{name}.yml"
    text = path.read_text()
    for key, value in values.items():
        text, found = re.subn(rf"(?m)^( *{key}): .*$", rf"\1: {value}", text)
        assert found, key
    path.write_text(text)


def shorten(project, name="opds", **values):
    small = {"max_epoch": 2, "episode_per_collect": 8, "val_every_n_epoch": 1, "concurrency": 2}
    edit(project, name, **{**small, **values})
    for config in (name, f"backtest_{name}"):
        # No action is TWAP's pace, so that even an untrained policy has a PA worth comparing.
        has_costs = "paces:" in (Path(project) / "configs" / f"{config}.yml").read_text()
        edit(project, config, **({"paces": [0.1, 1.6, 2.8]} if has_costs else {"values": [0.01, 0.4, 0.7]}))
