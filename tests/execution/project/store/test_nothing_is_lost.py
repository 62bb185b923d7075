"""Commands that fail, are stopped or meet each other keep every finished and running run."""

import contextlib
import errno
import os
import shutil
import signal
from pathlib import Path

import filelock
import pytest

from qlib_rl_compat.cli import main
from qlib_rl_compat.execution import load, prepare, report, train
from qlib_rl_compat.execution.project.store import folder, locks
from qlib_rl_compat.execution.project.store.results import write_result
from qlib_rl_compat.execution.project.store.runs import Run
from qlib_rl_compat.execution.workflows import preparation
from qlib_rl_compat.execution.workflows.training import command as train_command
from qlib_rl_compat.execution.workflows.training import fitting
from tests.execution.project.bars import contents, edit, make_bars, save

pytestmark = pytest.mark.one_stack
STORED = Path(__file__).parents[1] / "format_1"
RUN = Path("p/runs/opds/seed-1")
RESULTS = ("result.json", "test.csv", "config.json", "checkpoints/best.pth")


@pytest.fixture(autouse=True)
def before(scratch_folder, monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE", 0)
    save(make_bars())
    return contents(shutil.copytree(STORED, "p"))


def results():
    return [(RUN / name).read_bytes() for name in RESULTS]


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_prepare_leaves_a_running_train_alone(monkeypatch):
    def meanwhile(*_):
        with pytest.raises(ValueError, match=r"Another process is training .*seed-2"):
            prepare("bars.csv", out="p", overwrite=True)
        assert report("p").table["seeds"].tolist() == [1]

    monkeypatch.setattr(fitting.Record, "on_train_start", meanwhile)
    assert train("p", seeds=[2]).table["iterations"].tolist() == [2]


def test_every_command_keeps_out_of_a_running_prepare(monkeypatch):
    write_configs = preparation.write_configs

    def meanwhile(*arguments):
        write_configs(*arguments)
        for command in (train, report, lambda out: prepare("bars.csv", out=out, overwrite=True)):
            with pytest.raises(ValueError, match="Another process is preparing"):
                command("p")

    monkeypatch.setattr(preparation, "write_configs", meanwhile)
    prepare("bars.csv", out="p", overwrite=True)


def test_a_reader_keeps_only_prepare_out(before):
    with locks.for_opening(Path("p")):
        assert load("p").seed == 1
        report("p", "page.html")
        with pytest.raises(ValueError, match="Another process is reading"):
            prepare("bars.csv", out="p", overwrite=True)
    assert contents("p") == before
    with locks.for_opening(Path("p")):
        train("p", resume=True)


def test_prepare_keeps_what_the_user_wrote():
    prepare("bars.csv", out="q")
    generated = contents("q/configs")
    own = {"configs/mine.yml": "a", "configs/more/reward.py": "b", "mine.py": "c"}
    for name, text in own.items():
        save(text, f"q/{name}")
    edit("q", max_epoch=77)
    edited = Path("q/configs/opds.yml").read_bytes()
    said = str(prepare(make_bars(minutes=range(570, 720, 15)), out="q", overwrite=True))
    assert "mine.yml, more" in said and "opds.yml as opds-kept-1.yml" in said
    prepare("bars.csv", out="q", overwrite=True)
    assert {name: Path("q", name).read_text() for name in own} == own
    assert contents("q/configs") == {**generated, "mine.yml": b"a", "more/reward.py": b"b", "opds-kept-1.yml": edited}


@pytest.mark.parametrize("resume", [False, True])
def test_a_run_without_its_latest_checkpoint_is_kept(resume):
    (RUN / "checkpoints/latest.pth").unlink()
    kept = contents("p")
    with pytest.raises(ValueError, match=r"cannot be continued without latest\.pth.*--overwrite"):
        train("p", resume=resume)
    assert contents("p") == kept


@pytest.mark.parametrize("flag", ["overwrite", "resume"])
def test_results_stay_until_new_ones_are_complete(flag, monkeypatch):
    edit("p", max_epoch=3)
    shutil.copytree("p", "unbroken")
    earlier = results()
    monkeypatch.setattr(fitting.Record, "on_validate_end", lambda _, t, v: t.metrics.update({"val/pa": 99.0}))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(fitting, "score", full_disk)
        train("p", **{flag: True})
    assert results() == earlier
    train("p", resume=True)
    train("unbroken", **{flag: True})
    assert results() == [Path("unbroken/runs/opds/seed-1", name).read_bytes() for name in RESULTS] != earlier
    assert os.listdir(RUN.parent) == ["seed-1"]
    assert sorted(os.listdir(RUN / "checkpoints")) == ["best.pth", "latest.pth"]


@pytest.mark.parametrize("with_test", [True, False])
def test_a_kill_between_any_two_renames_leaves_the_files_of_one_run(with_test, monkeypatch):
    """A copy of the project before each rename is what a kill at that moment would leave."""

    def copying(move):
        def moved(source, target):
            copies.append(shutil.copytree("p", Path(f"killed-{len(copies)}")))
            return move(source, target)

        return moved

    def files_of(project):
        return [contents(project / "runs/opds/seed-1").get(name) for name in (*RESULTS, "valid.csv")]

    def watched(*arguments):
        with monkeypatch.context() as patch:
            for owner, name in ((os, "replace"), (Path, "replace"), (Path, "rename")):
                patch.setattr(owner, name, copying(getattr(owner, name)))
            write_result(*arguments)

    edit("p", max_epoch=3)
    copies, earlier = [], files_of(Path("p"))
    monkeypatch.setattr(fitting.Record, "on_validate_end", lambda _, t, v: t.metrics.update({"val/pa": 99.0}))
    monkeypatch.setattr(train_command, "write_result", watched)
    train("p", resume=True, test=with_test)
    later = files_of(Path("p"))
    assert all(old != new for old, new in zip(earlier, later))
    for project in copies:
        with locks.for_opening(project):
            assert files_of(project) in (earlier, later) and not list(project.rglob(".results*"))
    assert (files_of(copies[0]), files_of(copies[-1])) == (earlier, later)


@pytest.mark.skipif(os.name == "nt", reason="Windows removes no file that is open")
def test_a_lock_on_a_file_that_its_last_holder_removed_does_not_count(monkeypatch):
    import fcntl

    flock, run, rival = fcntl.flock, Run(Path("p"), "opds", 1), contextlib.ExitStack()

    def overtaken(file, operation):
        """The file is removed between its opening and its locking, and another command comes first."""
        monkeypatch.setattr(fcntl, "flock", flock)
        run.lock.unlink()
        rival.enter_context(locks.for_training(run))
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", overtaken)
    with rival, pytest.raises(ValueError, match="Another process is training"), locks.for_training(run):
        pass


@pytest.mark.skipif(os.name == "nt", reason="Windows removes no file that is open")
def test_a_holder_that_leaves_does_not_remove_the_next_holders_file(monkeypatch):
    unlink, run, successor = Path.unlink, Run(Path("p"), "opds", 1), contextlib.ExitStack()

    def followed_at_once(path, **options):
        unlink(path, **options)
        if path == run.lock:
            monkeypatch.setattr(Path, "unlink", unlink)
            successor.enter_context(locks.for_training(run))

    with locks.for_training(run):
        monkeypatch.setattr(Path, "unlink", followed_at_once)
    with successor, pytest.raises(ValueError, match="Another process is training"), locks.for_training(run):
        pass


@pytest.mark.parametrize("name", ["latest.pth", "best.pth"])
def test_a_damaged_checkpoint_is_named(name, capsys):
    path = RUN / "checkpoints" / name
    path.write_bytes(path.read_bytes()[:500])
    kept = contents("p")
    assert main(["train", "p", "--resume"]) == 1
    message = capsys.readouterr().err
    assert name in message and "--overwrite" in message
    assert contents("p") == kept


@pytest.mark.parametrize("cause", [None, *(name for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))])
@pytest.mark.parametrize(
    ("command", "owner", "function"),
    [
        ("prepare bars.csv --out p --overwrite", preparation, "write_configs"),
        ("prepare bars.csv --out new/p", preparation, "write_configs"),
        ("train p --overwrite --seeds 2 1", fitting.Record, "on_train_start"),
        ("report p", os, "fsync"),
    ],
)
def test_a_full_disk_or_a_signal_leaves_things_as_they_were(
    command, owner, function, cause, before, monkeypatch, capsys, request
):
    if cause:  # The tests may run under nohup.
        usual = signal.signal(signal.Signals[cause], signal.SIG_DFL)
        request.addfinalizer(lambda: signal.signal(signal.Signals[cause], usual))
    monkeypatch.setattr(
        owner, function, (lambda *_: signal.raise_signal(signal.Signals[cause])) if cause else full_disk
    )
    assert main(command.split()) == (128 + signal.Signals[cause] if cause else 1)
    assert (cause or "No space left on device") in capsys.readouterr().err.splitlines()[-1]
    assert contents("p") == before
    assert sorted(os.listdir()) == ["bars.csv", "p"]


@pytest.mark.parametrize("renames", range(10))
def test_the_next_command_undoes_a_killed_prepare(renames, before, monkeypatch):
    rename, left = Path.rename, [None] * renames
    with monkeypatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(folder, "_clear", lambda scratch: None)
        patch.setattr(Path, "rename", lambda a, b: (left.pop(), rename(a, b)))
        prepare("bars.csv", out="p", overwrite=True)
    assert contents("p") != before
    report("p", out="page.html")
    assert contents("p") == before


def test_the_next_command_clears_what_a_killed_train_or_report_left(before):
    RUN.rename(RUN.with_name(".seed-1.old"))
    for name in (
        ".report.html.0123abcd.tmp",
        ".reader-0123.lock",
        "runs/opds/.seed-1.old/checkpoints/.latest.pth.0123abcd.tmp",
        "runs/opds/seed-1.new/config.json",
        "runs/opds/seed-2/checkpoints/next_best.pth",
        "runs/opds/.seed-2.lock",
    ):
        save("half", f"p/{name}")
    in_use = Path(save("half", "p/runs/opds/seed-3/.config.json.0123abcd.tmp"))
    with filelock.FileLock("p/runs/opds/.seed-3.lock"):
        report("p", out="page.html")
    assert in_use.exists()
    report("p", out="page.html")
    assert contents("p") == before


@pytest.mark.parametrize("command", ["prepare bars.csv --out p --overwrite", "train p --overwrite", "train p --resume"])
def test_a_file_that_is_open_on_windows(command, monkeypatch, capsys):
    in_use = (RUN / "test.csv").resolve()

    def as_on_windows(move):
        def moved(source, target):
            if {Path(source).resolve(), Path(target).resolve()} & {in_use, *in_use.parents}:
                raise PermissionError(errno.EACCES, "Access is denied", str(source))
            return move(source, target)

        return moved

    edit("p", max_epoch=3)
    earlier = results()
    with monkeypatch.context() as patch:
        for owner in (os, Path):
            for name in ("rename", "replace"):
                patch.setattr(owner, name, as_on_windows(getattr(owner, name)))
        assert main(command.split()) == 1
    assert "another program" in capsys.readouterr().err
    assert results() == earlier
    assert train("p", resume=True).table["iterations"].tolist() == [3]
