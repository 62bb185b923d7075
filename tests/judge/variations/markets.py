"""Small seeded markets on China's hours, with the flaws of real data, in each of Qlib's formats."""

from pathlib import Path

import numpy as np
import pandas as pd
from qlib.data.dataset import DatasetH
from qlib.data.dataset.handler import DataHandlerLP

STOCKS = ["SH600000", "SZ000002", "SH600519"]
QUOTES = ["$close0", "$volume0"]
TODAY = ["$high", "$low", "$open", "$close", "$volume"]
YESTERDAY = [f"{name}_1" for name in TODAY]
CALENDAR_FLAWS = ["missing bar", "missing hour", "bar at 09:25", "bar at 11:30", "bar at 15:00", "bar at 15:05"]
QUOTE_FLAWS = ["NaN price", "NaN volume", "no volume", "flat price", "jump"]


class Market:
    """`minutes` is the length of a bar, or None for daily bars. A flaw is on the second day, or on all."""

    def __init__(self, program, minutes, days=3, flaws=(*CALENDAR_FLAWS, *QUOTE_FLAWS), folder="market"):
        self.root, self.minutes = Path(folder).resolve(), minutes
        self.freq = f"{minutes}min" if minutes else "day"
        self.days = list(pd.bdate_range("2021-03-04", periods=days))
        self.flaw = program.pick("flaw", flaws) if program.chance("has flaw", 0.45) else None
        self.flawed_days = self.days if self.flaw and program.chance("flaw on all days", 0.4) else self.days[1:2]
        if self.flaw in ("bar at 09:25", "bar at 11:30") and program.choices["family"] == "order backtest":
            program.facts.add("an extra bar shifts a strategy's later bars")
        numbers = program.numbers(folder)
        self.spot = numbers.rand()
        self.stamps = pd.DatetimeIndex(
            [day + pd.Timedelta(minutes=minute) for day in self.days for minute in self._clock(day)]
        )
        self.quotes = {stock: self._quotes(numbers, stock) for stock in STOCKS}

    def bars(self, day):
        return self.stamps[self.stamps.normalize() == day]

    def _clock(self, day):
        if not self.minutes:
            return [0]
        clock = [minute for first in (570, 780) for minute in range(first, first + 120, self.minutes)]
        flaw = self.flaw if day in self.flawed_days else None
        if flaw == "missing bar":
            del clock[int(self.spot * len(clock))]
        elif flaw == "missing hour":
            clock = [minute for minute in clock if not 600 <= minute < 660]
        elif flaw and flaw.startswith("bar at"):
            clock = sorted([*clock, int(flaw[-5:-3]) * 60 + int(flaw[-2:])])
        return clock

    def _quotes(self, numbers, stock):
        count = len(self.stamps)
        cents = numbers.randint(1500, 4000) + numbers.randint(-12, 13, count).cumsum()
        close, volume = cents / 100, numbers.randint(20, 90, count) * 1000.0
        for day in self.flawed_days if stock == STOCKS[0] else []:
            today = np.flatnonzero(self.stamps.normalize() == day)
            some = today[int(self.spot * len(today)) :][:2]
            if self.flaw in ("NaN price", "suspended day"):
                close[today if self.flaw == "suspended day" else some] = np.nan
            elif self.flaw in ("NaN volume", "no volume"):
                volume[some] = np.nan if self.flaw == "NaN volume" else 0
            elif self.flaw == "flat price":
                close[today] = close[today[0]]
            elif self.flaw == "jump":
                close[some[0] :] *= 1.1
        return pd.DataFrame({"close": close, "volume": volume}, self.stamps)

    def write_bins(self):
        """Qlib's own format, for `qlib.init`. Returns the folder."""
        root = self.root / "bin"
        for folder in ("calendars", "instruments", *(f"features/{stock.lower()}" for stock in STOCKS)):
            (root / folder).mkdir(parents=True)
        (root / f"calendars/{self.freq}.txt").write_text("".join(f"{stamp}\n" for stamp in self.stamps))
        span = f"{self.stamps[0]}\t{self.stamps[-1]}"
        (root / "instruments/all.txt").write_text("".join(f"{stock}\t{span}\n" for stock in STOCKS))
        for stock, quotes in self.quotes.items():
            close = quotes["close"].to_numpy()
            before = np.append(close[0], close[:-1])
            fields = quotes.assign(open=(close + before) / 2, factor=1.0, change=close / before - 1)
            for name, values in fields.items():
                np.append(0, values).astype("<f4").tofile(root / f"features/{stock.lower()}/{name}.{self.freq}.bin")
        return str(root)

    def write_pickles(self, dtype="float32", style="handler", stocks=STOCKS[:2]):
        """The files of Qlib RL: pickled datasets, or the older pickled frames. Returns the folder."""
        for stock in stocks:
            quotes = self.quotes[stock].set_axis(QUOTES, axis=1).astype(dtype)
            for kind, table in (("backtest", quotes), ("feature", self._features(stock))):
                file = self.root / kind / f"{stock}.pkl"
                file.parent.mkdir(parents=True, exist_ok=True)
                table = pd.concat({stock: table.rename_axis("datetime")}, names=["instrument"])
                if style == "handler":
                    _save_dataset(table, file)
                else:
                    dates = pd.Index(self.stamps.normalize(), name="date")
                    table.set_index(dates, append=True).to_pickle(file)
        return self.root

    def _features(self, stock):
        close, volume = (np.nan_to_num(column.to_numpy(), nan=20.0) for _, column in self.quotes[stock].items())
        move = np.clip(np.diff(close, prepend=close[0]) * 10, -2, 2)
        today = np.column_stack([abs(move), -abs(move), np.roll(move, 1), move, volume / 5e4 - 1])
        return pd.DataFrame(np.hstack([today, today[::-1]]).astype("float32"), self.stamps, TODAY + YESTERDAY)


def _save_dataset(table, file):
    handler = DataHandlerLP.from_df(table)
    handler.data_loader = None
    dataset = DatasetH(handler, segments={})
    dataset.config(dump_all=True, recursive=True)
    dataset.to_pickle(file)
