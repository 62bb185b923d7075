"""What a generated program is given: seeded choices, and a place to note what it saw."""

import random
import zlib

import numpy as np

from tests.judge.values import flatten


class Program:
    """Each choice depends on the seed and on its own name alone, so a new variation leaves the others as they were.

    `pins` fixes choices by name. `on_stock` is for the few programs whose right answer stock gives by another route.
    """

    def __init__(self, seed, pins=None, on_stock=False):
        self.seed, self.pins, self.on_stock = seed, pins or {}, on_stock
        self.choices, self.plainest, self.values, self.facts, self.at_end = {}, {}, {}, set(), []

    def pick(self, name, options):
        """One item of a list, or one value of a dict. Put the plainest first, and repeat an item to favour it."""
        keys = list(options)
        key = self._settle(name, random.Random(f"{self.seed} {name}").choice(keys), keys[0])
        return options[key] if isinstance(options, dict) else key

    def pick_name(self, name, names):
        """One of `names`. The choice stays the same when a release of Qlib has a few names more."""
        drawn = max(names, key=lambda each: random.Random(f"{self.seed} {name} {each}").random())
        return self._settle(name, drawn, drawn)

    def chance(self, name, probability):
        return self._settle(name, random.Random(f"{self.seed} {name}").random() < probability, False)

    def numbers(self, name):
        """A NumPy generator for data, which leaves the global one alone."""
        return np.random.RandomState(zlib.crc32(f"{self.seed} {name}".encode()))

    def note(self, name, value):
        """Keep the value and its types as they are now, for the comparison."""
        assert name not in self.values, f"{name} was noted twice"
        self.values.update(flatten(name, value))

    def _settle(self, name, drawn, plainest):
        self.plainest[name] = plainest
        self.choices[name] = self.pins.get(name, drawn)
        return self.choices[name]
