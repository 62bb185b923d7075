"""tianshou's replay buffers and its segment tree, filled and read by hand."""

import functools

import numpy as np
import torch
from tianshou import data
from tianshou.data import Batch, ReplayBuffer, SegmentTree

from tests.judge.variations import handling

PRIORITIES = {"alpha": 0.6, "beta": 0.4}
KINDS = {
    "plain": (ReplayBuffer, lambda cls, **options: cls(9, **options)),
    "vector": (data.VectorReplayBuffer, lambda cls, **options: cls(17, 2, **options)),
    "cached": (data.CachedReplayBuffer, lambda cls, **options: cls(ReplayBuffer(12, **options), 2, 5)),
    "prioritised": (data.PrioritizedReplayBuffer, lambda cls, **options: cls(9, **PRIORITIES, **options)),
    "prioritised vector": (
        data.PrioritizedVectorReplayBuffer,
        lambda cls, **options: cls(total_size=16, buffer_num=2, **PRIORITIES, **options),
    ),
}
OPTIONS = {
    "defaults": {},
    "stacked": {"stack_num": 2},
    "three frames": {"stack_num": 3},
    "no obs_next": {"ignore_obs_next": True},
    "last frame": {"stack_num": 2, "save_only_last_obs": True},
}
METHODS = ["add", "sample", "sample_indices", "get", "prev", "next", "unfinished_index", "reset", "__getitem__"]


class Shelf:
    """Makes buffers of one kind, and fills them with the same steps each time."""

    def __init__(self, program, kind):
        self.program, self.kind = program, kind
        self.cls, self.build = KINDS[kind]
        self.options = program.pick(f"options of {kind}", OPTIONS)
        self.keep = program.pick(f"{kind} is kept", handling.COPIES)
        self.steps = program.pick(f"steps in {kind}", [7, 13])
        is_plain = "save_only_last_obs" in self.options or not program.chance(f"dict observations in {kind}", 0.4)
        self.observe = np.array if is_plain else lambda frames: {"frames": frames}

    def empty(self, cls=None, **options):
        return self.build(cls or self.cls, **{**self.options, **options})

    def step(self, number, worker=0):
        frames = np.arange(4.0).reshape(2, 2) + number + worker / 2
        info = {"number": number, **({"late": {"fee": 0.5}} if number > 2 else {})}
        ends = {"terminated": (number + worker) % 4 == 3, "truncated": number == 10}
        seen = {"obs": self.observe(frames), "obs_next": self.observe(frames + 1)}
        return Batch(**seen, **ends, act=number % 3, rew=number - 2 * worker, info=info, policy={"value": number / 4})

    def fill(self, buffer, steps=None):
        """What each `add` returned."""
        if self.kind in ("plain", "prioritised"):
            return [buffer.add(self.step(number)) for number in range(steps or self.steps)]
        rows = [Batch.stack([self.step(number), self.step(number, 1)]) for number in range(steps or self.steps)]
        return [buffer.add(row, [0, 1] if number % 2 else None) for number, row in enumerate(rows)]

    def full(self, cls=None, **options):
        buffer = self.empty(cls, **options)
        self.fill(buffer)
        return buffer if cls else self.keep(buffer)


def run(program):
    for kind in KINDS:
        shelf = Shelf(program, kind)
        calls = {**reading(shelf), **changing(shelf), **(priorities(shelf) if "prioritised" in kind else {})}
        for name in program.pick_some(f"overridden in {kind}", METHODS, 3):
            calls[f"override of {name}"] = functools.partial(overridden, shelf, name)
        handling.attempt_all(program, {f"{kind}/{name}": call for name, call in calls.items()})
    handling.attempt_all(program, {"from_data": from_data, "segment tree": lambda: segment_tree(program)})
    program.note_error("assign a reserved key", lambda: setattr(ReplayBuffer(2), "rew", 1))
    program.note_error("update a vector buffer", lambda: data.VectorReplayBuffer(4, 2).update(ReplayBuffer(2)))


def reading(shelf):
    def neighbours():
        buffer = shelf.full()
        rows = buffer.sample_indices(0)
        return [buffer.prev(rows), buffer.next(rows), buffer.prev(1), buffer.next(1), buffer.unfinished_index()]

    def get():
        buffer = shelf.full()
        return [buffer.get([1, 2], "obs", stack_num=2), buffer.get(1, "rew"), buffer.get(1, "missing", 7)]

    def samples():
        buffer = shelf.full()
        return [buffer.sample(3), buffer.sample_indices(6), buffer.sample_indices(-1)]

    def full_stacks():
        buffer = shelf.full(stack_num=3, sample_avail=True)
        return [buffer.sample_indices(size) for size in (0, 4, -1)]

    def reseeded():
        buffer, drawn = shelf.full(), []
        for seed in (1, 2, 1):
            np.random.seed(seed)
            drawn.append(buffer.sample_indices(6))
        return drawn

    return {
        "add": lambda: np.array(shelf.fill(shelf.empty())),
        "types from add": lambda: shelf.fill(shelf.empty(), 4)[2:],
        "all rows": lambda: shelf.full()[:],
        "some rows": lambda: [shelf.full()[index].obs for index in (slice(1, 3), 2, np.array([3, 0]))],
        "columns": lambda: [len(shelf.full()), shelf.full().maxsize, shelf.full().rew, hasattr(shelf.full(), "x")],
        "text": lambda: [repr(shelf.empty()), "rew: array" in repr(shelf.full())],
        "neighbours": neighbours,
        "get": get,
        "samples": samples,
        "samples of full stacks": full_stacks,
        "samples after a new seed": reseeded,
    }


def changing(shelf):
    def refilled(keep_statistics=False):
        buffer = shelf.full()
        buffer.reset(keep_statistics=keep_statistics)
        length, added = len(buffer), np.array(shelf.fill(buffer, 5))
        return {"length": length, "added": added[:, :3], "starts": added[:, 3], "rewards": buffer[:].rew}

    def updated():
        buffer, other = shelf.empty(), shelf.full()
        nothing = buffer.update(shelf.empty()) if shelf.kind == "plain" else None  # the other kind fails under stock
        return [nothing, buffer.update(other), buffer.update(other), buffer[:].rew]

    def replaced():
        buffer = shelf.full()
        columns = {key: getattr(buffer, key) for key in ("obs", "act", "terminated", "truncated", "done")}
        buffer.set_batch(Batch(**columns, rew=buffer.rew * 2))
        return buffer[:].rew

    def through_a_file():
        shelf.full().save_hdf5("buffer.h5", shelf.program.pick("compression", [None, "gzip"]))
        buffer = shelf.cls.load_hdf5("buffer.h5")
        return len(buffer), buffer[:].rew, buffer.sample_indices(4)

    calls = {"refilled": refilled, "refilled, keeping statistics": lambda: refilled(keep_statistics=True)}
    calls.update({"set_batch": replaced, "hdf5": through_a_file})
    return {**calls, "update": updated} if shelf.kind in ("plain", "prioritised") else calls


def priorities(shelf):
    def weighted(change=None, **options):
        buffer = shelf.full(**options)
        buffer.update_weight(np.array([0, 2]), torch.tensor([3.0, -0.25]))
        if change:
            change(buffer)
        # Priorities are float32, and NumPy 2 takes their powers in that width.
        weights = {"weights": np.float32(buffer[np.arange(4)].weight), "raw": np.float32(buffer.get_weight(2))}
        return {**weights, "drawn": buffer.sample_indices(5)}

    def refill(buffer):
        buffer.reset()
        shelf.fill(buffer, 5)

    return {
        "update_weight": weighted,
        "set_beta": lambda: weighted(lambda buffer: buffer.set_beta(0.9)),
        "weight_norm=False": lambda: weighted(weight_norm=False),
        "priorities after a reset": lambda: weighted(refill),
    }


def overridden(shelf, name):
    calls = []
    buffer = shelf.full(handling.overriding(shelf.cls, name, calls))
    buffer.sample(2)
    buffer.next(buffer.prev(buffer.unfinished_index()))
    buffer.reset()
    return sorted(set(calls))


def from_data():
    ends = np.array([False, True, False])
    columns = [np.arange(3.0), np.arange(3), np.ones(3), ends, ends & False, ends, np.arange(3.0) + 1]
    buffer, unfilled = ReplayBuffer.from_data(*columns), ReplayBuffer.from_data(*(each[:0] for each in columns))
    return len(buffer), len(unfilled), buffer[:], buffer.sample_indices(4), buffer.next(np.arange(3))


def segment_tree(program):
    tree = SegmentTree(6)
    tree[np.arange(6)] = program.numbers("tree").uniform(1, 2, 6)
    tree[4] = 0.5
    sums = [tree.reduce(), tree.reduce(1), tree.reduce(0, -1), tree.reduce(3, 5)]
    return len(tree), tree[np.arange(6)], sums, tree.get_prefix_sum_idx(2.5), tree.get_prefix_sum_idx(np.arange(5.0))


def warm_up():
    """numba compiles the tree's functions."""
    SegmentTree(2)
