"""What a generated program is given: seeded choices, and a place to note what it saw."""

import copy
import random
import sys
import traceback
import zlib

import numpy as np

from tests.judge.values import flatten


def generators():
    """How to seed each global generator, and how to draw from it."""
    found = {"random": (random.seed, random.random), "numpy": (np.random.seed, np.random.rand)}
    if "tianshou" in sys.modules:
        torch = sys.modules["torch"]
        found["torch"] = torch.manual_seed, lambda: torch.rand(1).item()
    return found


class Program:
    """Each choice depends on the seed and on its own name alone, so a new variation leaves the others as they were.

    `pins` fixes choices by name. `on_stock` is for the few programs whose right answer stock gives by another route.
    """

    def __init__(self, seed, pins=None, on_stock=False):
        self.seed, self.pins, self.on_stock = seed, pins or {}, on_stock
        self.choices, self.plainest, self.values, self.facts, self.at_end = {}, {}, {}, set(), []
        self.failures, self.scope = {}, ""

    def within(self, scope):
        """The same program, with choices of its own under the same names."""
        scoped = copy.copy(self)
        scoped.scope = f"{scope} "
        return scoped

    def pick(self, name, options):
        """One item of a list, or one value of a dict. Put the plainest first, and repeat an item to favour it."""
        keys = list(options)
        key = self._settle(name, self._random(name).choice(keys), keys[0])
        return options[key] if isinstance(options, dict) else key

    def pick_name(self, name, names):
        """One of `names`. The choice stays the same when a release of Qlib has a few names more."""
        drawn = max(names, key=lambda each: self._random(f"{name} {each}").random())
        return self._settle(name, drawn, drawn)

    def pick_some(self, name, options, count):
        drawn = sorted(self._random(name).sample(options, count))
        return self._settle(name, drawn, drawn)

    def chance(self, name, probability):
        return self._settle(name, self._random(name).random() < probability, False)

    def numbers(self, name):
        """A NumPy generator for data, which leaves the global one alone."""
        return np.random.RandomState(zlib.crc32(f"{self.seed} {name}".encode()))

    def note(self, name, value):
        """Keep the value and its types as they are now, for the comparison."""
        assert name not in self.values, f"{name} was noted twice"
        self.values.update(flatten(name, value))

    def attempt(self, name, call):
        """Note what `call` returns and draws. If it fails under the patches, the program goes on without it."""
        self.seed_generators()
        try:
            self.note(name, {"result": call(), "next draws": self.next_draws()})
        except Exception as error:
            if self.on_stock:
                raise
            self.failures[name] = {"error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}
        self.seed_generators()

    def note_error(self, name, call):
        """Note the class of the error that `call` raises under stock. A subclass of it would be caught just as well."""
        try:
            call()
        except Exception as error:
            builtin = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
            self.note(f"{name}/raises", builtin.__name__)
        else:
            assert not self.on_stock, f"{name} raised nothing"
            self.note(f"{name}/raises", None)

    def seed_generators(self):
        for seed, _ in generators().values():
            seed(self.seed)

    def next_draws(self):
        return {name: draw() for name, (_, draw) in generators().items()}

    def _random(self, name):
        return random.Random(f"{self.seed} {self.scope}{name}")

    def _settle(self, name, drawn, plainest):
        name = self.scope + name
        self.plainest[name] = plainest
        self.choices[name] = self.pins.get(name, drawn)
        return self.choices[name]
