"""The one loop that runs a book's orders."""

from __future__ import annotations

from typing import Callable

import numpy as np

from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.states import States

Decide = Callable[[States], np.ndarray]
"""Gives the amounts that these orders are to trade in their next step."""


def run(book: Book, decide: Decide, after_step: Callable[[np.ndarray], None] | None = None) -> Book:
    """Run every order to its end. `after_step` gets the rows of each step. Returns the book."""
    rows = np.arange(len(book.orders))
    while len(rows := rows[~book.done(rows)]):
        book.step(rows, decide(States(book, rows)))
        if after_step is not None:
            after_step(rows)
    return book


def evenly(states: States) -> np.ndarray:
    """TWAP's amounts: what is left, spread evenly over the bars that are left."""
    return np.asarray(states.position * states.twap_share)


def twap_scores(book: Book, rows: np.ndarray) -> np.ndarray:
    """What these orders would score under TWAP, with the same costs and limits."""
    return run(Book(book.orders.take(rows), book.rules), evenly).score(np.arange(len(rows)))
