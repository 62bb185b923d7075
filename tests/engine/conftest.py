import numpy as np
import pytest

from tests.market import Market

WHOLE, SHORT, HOLES, THIN, MISSING_PRICES, FLAT = range(6)


@pytest.fixture(scope="session")
def rough_market(tmp_path_factory):
    """A day of each kind above, with 16 bars in 4 steps. The second stock's quotes are float64."""
    market = Market(tmp_path_factory.mktemp("rough"), day_count=6, bar=15, step=60).write()
    for stock, dtype in zip(market.stocks, ("float32", "float64")):
        quotes = market.quotes(stock).astype(dtype)
        day, bar = np.divmod(np.arange(len(quotes)), len(market.clock))
        quotes.loc[(day == THIN) & ((bar % 3 == 0) | (bar // 4 == 1)), "$volume0"] = 0
        quotes.loc[(day == MISSING_PRICES) & (bar % 5 == 2), "$close0"] = np.nan
        quotes.loc[day == FLAT, "$close0"] = 10.125
        market.save("backtest", stock, quotes[~((day == SHORT) & (bar > 9) | (day == HOLES) & (bar % 4 == 1))])
    return market
