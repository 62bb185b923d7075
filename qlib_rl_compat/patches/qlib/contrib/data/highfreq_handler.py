"""A field that the bars lack is reported by its file."""

from __future__ import annotations

import re
from typing import Callable

from qlib.contrib.data.highfreq_handler import HighFreqGeneralBacktestHandler, HighFreqGeneralHandler
from qlib.data import D
from qlib.data.dataset.handler import DataHandler
from qlib.data.storage.file_storage import FileFeatureStorage
from qlib.utils import code_to_fname

from qlib_rl_compat.patches._changes import wrap


def missing_fields() -> None:
    for handler in (HighFreqGeneralHandler, HighFreqGeneralBacktestHandler):
        wrap(handler, "setup_data", _setup_data)


def _setup_data(original: Callable[..., None], self: DataHandler, *args: object, **kwargs: object) -> None:
    try:
        original(self, *args, **kwargs)
    except (ValueError, IndexError) as error:
        fault = _missing_file(self)
        if not fault:
            raise
        raise FileNotFoundError(fault) from error


def _missing_file(handler: DataHandler) -> str:
    """Qlib reads a missing file as a series of no length, which then fails in some operator."""
    stocks, freq = handler.instruments, handler.data_loader.freq
    if isinstance(stocks, str):
        stocks = D.instruments(stocks)
    if "market" in stocks:
        stocks = D.list_instruments(stocks, handler.start_time, handler.end_time, freq)
    fields = sorted(set(re.findall(r"\$(\w+)", str(handler.data_loader.fields[0]))))
    for stock in stocks:
        for field in fields:
            file = FileFeatureStorage(code_to_fname(stock), field, freq).uri
            if not file.exists():
                return (
                    f"{type(handler).__name__} needs ${field} of {stock}, but {file} does not exist. "
                    "Add that field to the data, or take it out of the handler's columns."
                )
    return ""
