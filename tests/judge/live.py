"""Runs programs on both sides, and reports what differs."""

import itertools
import re
import time
from collections import Counter, defaultdict

from tests.judge import families
from tests.judge.comparison import differences, first_of_each, judge
from tests.judge.program import Program

BATCH = 24


class Tally:
    def __init__(self):
        self.seeds, self.explained = [], Counter()
        self.verdicts, self.findings = defaultdict(Counter), defaultdict(list)

    def add(self, seed, family, verdict, unexplained=(), rows=()):
        self.seeds.append(seed)
        self.verdicts[family][verdict] += 1
        self.explained.update(rows)
        if verdict == "different":
            kind = family, _kind(unexplained[0])
            if kind not in self.findings:
                print(f"seed {seed}, {family}: {unexplained[0]}", flush=True)
            self.findings[kind].append(seed)

    def print(self):
        print(f"\nSeeds {min(self.seeds)} to {max(self.seeds)}" if self.seeds else "No program ran")
        for family, counts in [*sorted(self.verdicts.items()), ("all", sum(self.verdicts.values(), Counter()))]:
            print(f"  {family}: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
        print("Programs with an intended difference")
        for name, count in sorted(self.explained.items()):
            print(f"  {name}: {count}")
        print("Unexplained, by the first difference" if self.findings else "No unexplained difference")
        for (family, kind), found in sorted(self.findings.items()):
            print(f"  {family}, {kind}: {len(found)}, seeds {' '.join(map(str, found[:8]))}")


def compare_for(stock, patched, minutes, first_seed, pins):
    """Compare programs until the time is up. Returns how many differed with no explanation.

    The totals are printed however the run ends.
    """
    deadline, seeds, tally = time.monotonic() + minutes * 60, itertools.count(first_seed), Tally()
    try:
        while time.monotonic() < deadline:
            _compare(stock, patched, [{"seed": seed, "pins": pins} for seed in itertools.islice(seeds, BATCH)], tally)
    finally:
        tally.print()
    return sum(map(len, tally.findings.values()))


def show(stock, patched, seed, pins, reduce):
    """Print one program's choices and differences. With `reduce`, first drop each choice that the fault survives."""
    theirs, ours = _both(stock, patched, seed, pins)
    if reduce and not theirs["error"] and judge(theirs, ours)[0]:
        for name in list(theirs["choices"]):
            if name != "family" and theirs["choices"].get(name) != theirs["plainest"].get(name):
                plainer = {**pins, name: theirs["plainest"][name]}
                pair = _both(stock, patched, seed, plainer)
                if not pair[0]["error"] and judge(*pair)[0] and bool(pair[1]["error"]) == bool(ours["error"]):
                    pins, (theirs, ours) = plainer, pair
    print(f"Seed {seed}, without the choices that are at their plainest:")
    for name, choice in theirs["choices"].items():
        if choice != theirs["plainest"][name] or name.endswith(("family", "override", "owner")):
            print(f"  {name}={choice!r}")
    if theirs["error"]:
        print(f"Stock fails, so this program proves nothing:\n{theirs['traceback'] or theirs['error']}")
        return 0
    unexplained, rows = judge(theirs, ours)
    print(f"{len(theirs['values'])} values, {len(unexplained)} unexplained. Rows that explain others: {sorted(rows)}")
    for difference in first_of_each(unexplained):
        print(f"  {difference}")
    crashed = [ours["failures"][each.path] for each in unexplained if each.path in ours["failures"]]
    print(ours["traceback"] or (crashed[0]["traceback"] if crashed else ""))
    return len(unexplained)


def _both(stock, patched, seed, pins):
    jobs = [{"seed": seed, "pins": pins}]
    return stock.run(jobs)[0], patched.run(jobs)[0]


def _compare(stock, patched, jobs, tally):
    def count(job, *verdict):
        tally.add(job["seed"], families.name_of(Program(job["seed"], job["pins"])), *verdict)

    sound, suspects = [], []
    for job, theirs in zip(jobs, stock.run(jobs)):
        if theirs["error"]:
            count(job, "failed under stock")
        else:
            sound.append((job, theirs))
    for (job, theirs), ours in zip(sound, patched.run([job for job, _ in sound])):
        unexplained, rows = judge(theirs, ours)
        if unexplained:
            suspects.append((job, theirs, unexplained, rows))
        else:
            count(job, "same", [], rows)
    for (job, theirs, unexplained, rows), again in zip(suspects, stock.run([job for job, *_ in suspects])):
        count(job, "different" if repeats(theirs, again) else "unsteady under stock", unexplained, rows)


def repeats(first, second):
    """Whether two runs under stock agree, apart from the order in which its workers took the states."""
    return all(difference.path.endswith("/states as they came") for difference in differences(first, second))


def _kind(difference):
    text = difference.patched[:60] if difference.what == "crash" else f"{difference.path} ({difference.what})"
    return re.sub(r"\d+", "N", text)
