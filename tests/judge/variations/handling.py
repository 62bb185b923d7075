"""What users do to any object or call: copy it, pickle it, move it to a thread or a method, override a method."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import torch
from tianshou.data import Batch
from tianshou.policy import BasePolicy


def _saved_by_torch(thing):
    file = io.BytesIO()
    torch.save(thing, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


COPIES = {
    "as it is": lambda thing: thing,
    "deep copy": copy.deepcopy,
    "pickle": lambda thing: pickle.loads(pickle.dumps(thing)),
    "torch.save": _saved_by_torch,
}


class Calling(BasePolicy):
    def forward(self, batch, state=None, call=None):
        return call()

    def learn(self, batch, **kwargs):
        return {}


class Holder:
    def __init__(self):
        self.agent = Calling()

    def run(self, call):
        return call()


def _in_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


PLACES = {
    "script": lambda call: call(),
    "thread": _in_thread,
    "policy": lambda call: Calling()(Batch(), call=call),
    "holder of a policy": lambda call: Holder().run(call),
}


def attempt_all(program, calls):
    """Attempt each of the named calls, in the place that the program chooses."""
    place = program.pick("place", PLACES)
    for name, call in calls.items():
        program.attempt(name, lambda call=call: place(call))


def overriding(cls, name, calls):
    """A subclass whose one method notes how many arguments it gets, and which of them by name."""

    def method(self, *args, **kwargs):
        calls.append(" ".join([str(len(args)), *sorted(kwargs)]))
        return getattr(super(subclass, self), name)(*args, **kwargs)

    subclass = type(f"Own{cls.__name__}", (cls,), {name: method})
    return subclass
