"""A project's generated orders, as the orders file of a desk."""

import pandas as pd


def orders_of(project):
    """In the form that `prepare` takes."""
    orders = pd.concat(map(pd.read_pickle, sorted(project.glob("data/orders/*/*.pkl")))).reset_index()
    orders["direction"] = orders.pop("order_type").map({0: "sell", 1: "buy"})
    return orders


def one_sided(orders, seed=0):
    """Of each symbol's buy and sell on a day, one at random."""
    return orders.sample(frac=1, random_state=seed).drop_duplicates(["date", "instrument"]).sort_index()
