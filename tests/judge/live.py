"""Runs programs on both sides, and reports what differs."""

import collections
import itertools
import re
import time

from tests.judge.comparison import differences, first_of_each, judge
from tests.judge.intended import INTENDED

BATCH = 48


def compare_for(stock, patched, minutes, first_seed):
    """Compare programs until the time is up, and print the totals. Returns how many differed with no explanation."""
    deadline, seeds = time.monotonic() + minutes * 60, itertools.count(first_seed)
    totals, explained = collections.defaultdict(collections.Counter), collections.Counter()
    findings = collections.defaultdict(list)
    while time.monotonic() < deadline:
        jobs = [{"seed": seed} for seed in itertools.islice(seeds, BATCH)]
        for job, theirs, verdict, unexplained, rows in _verdicts(stock, patched, jobs):
            totals[theirs["choices"].get("family", "unknown")][verdict] += 1
            explained.update(rows)
            if verdict == "different":
                kind = theirs["choices"]["family"], _kind(unexplained[0])
                if kind not in findings:
                    print(f"seed {job['seed']}, {kind[0]}: {unexplained[0]}", flush=True)
                findings[kind].append(job["seed"])
    print(f"\nSeeds {first_seed} to {next(seeds) - 1}")
    for family, counts in sorted(totals.items()):
        print(f"  {family}: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    print("Programs in which a row explained a difference")
    for name, rows in itertools.groupby(INTENDED, lambda row: row.name):
        print(f"  {name}: {explained[name]}. {' '.join(row.what for row in rows)}")
    print("Unexplained, by the first difference" if findings else "No unexplained difference")
    for (family, kind), found in sorted(findings.items()):
        print(f"  {family}, {kind}: {len(found)}, seeds {' '.join(map(str, found[:8]))}")
    return sum(map(len, findings.values()))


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


def _verdicts(stock, patched, jobs):
    sound = []
    for job, theirs in zip(jobs, stock.run(jobs)):
        if theirs["error"]:
            yield job, theirs, "failed under stock", [], ()
        else:
            sound.append((job, theirs))
    suspects = []
    for (job, theirs), ours in zip(sound, patched.run([job for job, _ in sound])):
        unexplained, rows = judge(theirs, ours)
        if unexplained:
            suspects.append((job, theirs, unexplained, rows))
        else:
            yield job, theirs, "same", [], rows
    for (job, theirs, unexplained, rows), again in zip(suspects, stock.run([job for job, *_ in suspects])):
        yield job, theirs, "different" if repeats(theirs, again) else "unsteady under stock", unexplained, rows


def repeats(first, second):
    """Whether two runs under stock agree, apart from the order in which its workers took the states."""
    return all(difference.path.endswith("/states as they came") for difference in differences(first, second))


def _kind(difference):
    text = difference.patched[:60] if difference.what == "crash" else f"{difference.path} ({difference.what})"
    return re.sub(r"\d+", "N", text)
