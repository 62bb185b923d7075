"""Prices as gen_pickle_data.py leaves them. Uses nothing of this package, so that stock Qlib can run it."""

import pandas as pd

from tests.market import Market


def write_prices(data, stock_count):
    """One training, one validation and two test days. S001 has a bar without volume."""
    market = Market(data, stock_count, day_count=4)
    days = pd.to_datetime(["2021-06-30", "2021-09-30", "2021-10-08", "2021-10-11"])
    market.stamps = pd.DatetimeIndex((days.values[:, None] + market.clock.values).ravel())
    for stock in market.stocks:
        quotes = market.quotes(stock)
        if stock == "S001":
            quotes.iloc[7, 1] = 0
        market.save("backtest", stock, quotes)


def summary(data):
    """Each stock's amount on the last day."""
    orders = pd.read_pickle(data / "orders" / "test_orders.pkl")
    return dict(sorted(orders["amount"].groupby("instrument").last().astype(float).items()))
