"""tianshou's Batch and its converters, called by hand."""

import copy

import h5py
import numpy as np
import torch
from tianshou.data import Batch, to_numpy, to_torch, to_torch_as
from tianshou.data.utils.converter import from_hdf5, to_hdf5

from tests.judge.variations import handling


def run(program):
    numbers, keep = program.numbers("batches"), program.pick("batches are kept", handling.COPIES)
    dtype, length = program.pick("dtype", ["float64", "float32"]), program.pick("rows", [4, 5, 7])
    values = numbers.uniform(1, 9, (length, 2)).astype(dtype)

    def quotes(**more):
        book = {"bid": values[:, 0] - 1, "ask": torch.tensor(values + 1)}
        return keep(Batch(price=values.copy(), book=book, unused=Batch(), **more))

    for group in (making, indexing, arithmetic, joining, emptying, converting, describing):
        handling.attempt_all(program, group(program, quotes))
    for name, call in refused(quotes).items():
        program.note_error(name, call)


def after(batch, change):
    """The batch once it has been changed in place."""
    change(batch)
    return batch


def making(program, quotes):
    def shares_memory(**options):
        source = {"price": np.zeros(2)}
        batch = Batch(source, **options)
        source["price"] += 1
        return batch

    return {
        "from numbers": lambda: Batch(count=3, flag=True, ratio=np.float32(0.5), symbol="AAA", nothing=None),
        "from lists": lambda: Batch(sizes=[1, 2], symbols=["AAA", "B"], mixed=[1, None], pair=(0.5, 2)),
        "from rows": lambda: Batch([{"size": 1, "book": {"bid": 2.0}}, {"size": 3, "book": {"bid": 4.0}}]),
        "from unequal rows": lambda: Batch(np.array([{"size": 1}, {"note": "late", "size": 2}, {"gap": 0.5}])),
        "from a list of dicts": lambda: Batch(info=[{"size": 1}, {"size": 2}]),
        "from tensors": lambda: Batch(rows=[torch.ones(2), torch.zeros(2)]),
        "from arrays of two lengths": lambda: Batch(rows=np.array([np.ones(2), np.ones(3)], object)),
        "from a batch": lambda: Batch(quotes(), extra=[1, 2]),
        "without a copy": shares_memory,
        "with a copy": lambda: shares_memory(copy=True),
        "update": lambda: after(quotes(), lambda batch: batch.update({"price": [1, 2]}, side=[0, 1])),
        "update by keywords": lambda: after(quotes(), lambda batch: batch.update(book={"mid": 2})),
        "as a dict": lambda: [sorted(quotes().keys()), quotes().get("missing", 7), quotes().pop("price")],
        "shallow copy": lambda: copy.copy(quotes()),
    }


def indexing(program, quotes):
    indices = {"one": 1, "slice": slice(1, 3), "list": [2, 0], "array": np.array([3, 3]), "last": -1}

    def assign(batch, index, value):
        batch[index] = value
        return batch

    def labelled():
        return quotes(symbol=np.array(["AAA"] * len(quotes()), object))

    size, options = program.pick("split size", [2, 3]), {"merge_last": program.chance("merge_last", 0.5)}
    return {
        **{f"index by {name}": lambda index=index: quotes()[index] for name, index in indices.items()},
        "index by a mask": lambda: quotes()[quotes().price[:, 0] > 4],
        "iterate": lambda: [row.price for row in quotes()],
        "assign a key": lambda: assign(quotes(), "side", [1, 0]),
        "assign rows": lambda: assign(quotes(), [0, 1], quotes()[[2, 3]]),
        "assign some keys of a row": lambda: assign(labelled(), 1, {"price": np.ones(2)}),
        "split": lambda: list(quotes().split(size, **options)),
        "split in order": lambda: list(quotes().split(3, False, True)),
    }


def arithmetic(program, quotes):
    return {
        "add a batch": lambda: quotes() + quotes(),
        "add a number": lambda: quotes() + 1.5,
        "multiply": lambda: quotes() * 3,
        "divide": lambda: quotes() / 4,
        "mean": lambda: np.mean(Batch(price=quotes().price), axis=0),
        "equality": lambda: [quotes() == quotes(), quotes() != quotes(), quotes() in [quotes()]],
        "equality with itself": lambda: (lambda batch: [batch == batch, [quotes(), batch].index(batch)])(quotes()),
        "as a key": lambda: len({quotes(), quotes()}),
    }


def joining(program, quotes):
    def more():
        rows = len(quotes())
        return quotes(size=np.arange(rows), signal=torch.ones(rows, 2), order={"id": np.array(["x"] * rows, object)})

    axis = program.pick("axis", [0, 1])
    return {
        "cat": lambda: Batch.cat([quotes(), quotes()[:2]]),
        "cat of dicts": lambda: Batch.cat([{"size": [1]}, {}, {"size": [2, 3]}, Batch()]),
        "cat of unequal keys": lambda: Batch.cat([quotes(), more(), quotes(size=Batch())]),
        "cat of unequal inner keys": lambda: Batch.cat([Batch(log={"a": [1.0]}), Batch(log={"b": [2.0, 3.0]})]),
        "cat of nothing": lambda: Batch.cat([]),
        "cat in place": lambda: after(quotes(), lambda batch: batch.cat_(quotes())),
        "stack": lambda: Batch.stack([quotes(), quotes() * 2], axis),
        "stack of unequal keys": lambda: Batch.stack([quotes(), more(), quotes(size=Batch())]),
        "stack of unequal shapes": lambda: Batch.stack([{"size": np.ones(2)}, {"size": np.ones(3)}]),
        "stack of objects": lambda: Batch.stack([{"size": 1}, {"size": 2, "owner": range, "symbol": "AAA"}]).symbol,
        "stack with an empty row": lambda: Batch.stack([{"size": 1}, {}, {"size": 2}]),
        "rows with an empty one": lambda: Batch(info=[{"size": 1}, {}, {"size": 2}]),
        "stack of nothing": lambda: Batch.stack([]),
        "stack in place": lambda: after(quotes(), lambda batch: batch.stack_([quotes()])),
    }


def emptying(program, quotes):
    def mixed():
        return quotes(symbol=np.array(["AAA"] * len(quotes()), object), nothing=None)

    return {
        "empty": lambda: Batch.empty(mixed()),
        "empty some rows": lambda: mixed().empty_([0, 2]),
        "empty a row's scalars": lambda: Batch(size=[1.5, 2], symbol=["AAA", "B"])[0].empty_(),
        "is_empty": lambda: [each.is_empty() for each in (Batch(), Batch(book=Batch()), quotes())],
        "is_empty, looking inside": lambda: [each.is_empty(recurse=True) for each in (Batch(a=Batch()), quotes())],
    }


def converting(program, quotes):
    dtype = program.pick("tensor dtype", {"none": None, "float32": torch.float32, "float64": torch.float64})
    compression = program.pick("compression", [None, "gzip"])
    things = {"number": 2.5, "array": np.arange(3), "tensor": torch.ones(2), "list": [1.0, 2.0], "dict": {"a": [1.5]}}

    def through_a_file():
        saved = {"batch": quotes(), "dict": {"count": 3, "name": "AAA"}, "symbols": np.array(["AAA", None], object)}
        with h5py.File("batch.h5", "w") as file:
            to_hdf5(saved, file, compression)
        with h5py.File("batch.h5") as file:
            return from_hdf5(file)

    def leaves_the_original(convert):
        batch = quotes()
        return convert(batch), batch

    return {
        "to_torch in place": lambda: after(quotes(), lambda batch: batch.to_torch(dtype)),
        "to_torch of a row": lambda: after(quotes()[0], lambda batch: batch.to_torch(torch.float16, "cpu")),
        "to_numpy in place": lambda: after(quotes(), lambda batch: batch.to_numpy()),
        "to_torch of a batch": lambda: leaves_the_original(lambda batch: to_torch(batch, dtype)),
        "to_numpy of a batch": lambda: leaves_the_original(to_numpy),
        "to_torch of others": lambda: {name: to_torch(thing, dtype) for name, thing in things.items()},
        "to_numpy of others": lambda: {name: to_numpy(each) for name, each in {**things, "none": None}.items()},
        "to_numpy of a range": lambda: to_numpy(range(3)),
        "to_torch_as": lambda: [to_torch_as(each, torch.ones(1).half()) for each in (quotes(), np.ones(2))],
        "hdf5": through_a_file,
    }


def describing(program, quotes):
    return {
        "length": lambda: [len(quotes()), len(Batch(short=[1], long=[1, 2])), "price" in quotes(), "x" in quotes()],
        "shape": lambda: [each.shape for each in (Batch(), Batch(price=quotes().price), Batch(a=[1], b="x"))],
        "shape of several": lambda: Batch(a=np.ones((3, 2)), b=torch.ones(4, 1, 5)).shape,
        "text": lambda: [repr(Batch()), repr(Batch(size=[1, 2], book={"bid": [0.5]}))],
    }


def refused(quotes):
    return {
        "index an empty batch": lambda: Batch()[0],
        "assign an array to a row": lambda: quotes().__setitem__(0, np.ones(2)),
        "assign a new key to a row": lambda: quotes().__setitem__(0, {"side": 1}),
        "add a list": lambda: quotes() + [1],  # noqa: RUF005
        "length of a scalar": lambda: len(Batch(count=1)),
        "tensors of two shapes": lambda: Batch(rows=[torch.ones(2), torch.ones(3)]),
        "cat of a number": lambda: Batch.cat([quotes(), 1]),
        "stack of a number": lambda: Batch.stack([quotes(), 1]),
        "stack of unequal keys across": lambda: Batch.stack([Batch(a=[1]), Batch(b=[2])], axis=1),
        "to_torch of text": lambda: to_torch("AAA"),
    }
