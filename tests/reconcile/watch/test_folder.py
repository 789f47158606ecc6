"""Which changes to a folder `watch` hears, and what it does about a file that never rests."""

import threading
import time
from contextlib import suppress

import pytest

from skyctl.reconcile.watch.folder import Folder
from skyctl.reconcile.watch.restless import after_change
from tests.e2e.support import await_lines, declare, job, note
from tests.e2e.watching import Watch
from tests.repositories import commit, lay


def test_what_git_ignores_is_not_heard_unless_a_plan_reads_it(tmp_path):
    lay(tmp_path, {".gitignore": "mlruns/\ndata/\n*.log\n", "a.py": "", "mlruns/kept/a.yaml": "", "data/a.csv": ""})
    commit(tmp_path, "mlruns/kept/a.yaml")
    (tmp_path / "mlruns/1").mkdir()
    folder = Folder(tmp_path, stop := threading.Event(), pytest.fail)
    stop.set()
    folder.confirm(folder.fetch(), {str(tmp_path / name) for name in ("a.py", "data/a.csv")}, is_grave=False)
    heard = ("mlruns/kept/a.yaml", "mlruns/kept", "data/a.csv", "data/new.csv", "state/a.yaml", "b.txt", ".gitignore")
    unheard = ("mlruns/1", "mlruns/1/meta.yaml", "mlruns/kept/b.yaml", "train.log", "state/skyctl.db")
    assert tuple(path for path in (*heard, *unheard) if folder._matters(str(tmp_path / path))) == heard


@pytest.mark.parametrize(
    ("path", "times", "waits", "is_restless"),
    [
        ("train.log", [0], False, False),
        ("train.log", [0, 0.5], True, False),
        ("train.log", [0, 10, 20, 30, 40], True, True),
        ("train.log", [0, 10, 20, 30, 90], False, False),
        ("train.py", [0, 10, 20, 30, 40], False, False),
        ("metrics.yaml", [0, 0.5, 1, 1.5, 2], True, True),
    ],
)
def test_a_program_is_told_from_a_person(path, times, waits, is_restless):
    streak = None
    for now in times:
        streak = after_change(streak, path, now)
    assert (streak.may_go_on(now + 0.1), streak.is_restless, streak.may_go_on(now + 25)) == (waits, is_restless, False)


@pytest.mark.parametrize("stays_open", [True, False])
def test_a_file_that_keeps_changing_is_named_and_ignoring_it_is_the_fix(project, stays_open):
    declare(project, job("a", note("runs", "$(ls)"), workdir="."))
    log, done = project.write("train.log", "start\n"), threading.Event()

    def write():
        while not done.wait(0.2):
            with suppress(OSError), log.open("a") as file:
                print(time.time(), file=file, flush=True)
                done.wait(600 * stays_open)

    threading.Thread(target=write, daemon=True).start()
    try:
        watch = Watch(project)
        said = watch.await_line("SYNC_FAILED")["message"]
        assert "train.log is still being written" in said and "ignore it in .gitignore" in said
        project.write(".gitignore", "*.log\n")
        watch.await_line("SYNC_RESTORED")
        while await_lines(project, "runs")[-1]:
            watch.await_line("SUCCEEDED")
        watch.stop()
    finally:
        done.set()
