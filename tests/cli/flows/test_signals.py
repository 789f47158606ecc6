"""A signal ends a command, whatever it is doing when that lands."""

import signal
import socket
import subprocess
import sys

import pytest

# Each is a program of its own, as a fault would hang it for good.
PAST_THE_TIMEOUT = """
import signal, time
from skyctl.reconcile.loop.executor import Executor

signal.signal(signal.SIGALRM, lambda *_: time.sleep(0.6))  # as slow as on a busy machine
executor = Executor()
signal.setitimer(signal.ITIMER_REAL, 0.1)
assert executor.news(0.5) == []
"""
WITH_THE_LOCK_HELD = """
import signal
from skyctl.cli.flows.driving import catching_signals

with catching_signals() as caught:
    with caught._cond:  # as inside `wait`, or inside the handler of an earlier signal
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGINT)
    assert caught.wait(30)
"""


@pytest.mark.parametrize("program", [PAST_THE_TIMEOUT, WITH_THE_LOCK_HELD], ids=["past the timeout", "lock held"])
def test_a_signal_at_the_worst_moment_hangs_no_driver(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_watch_that_waits_for_a_silent_remote_at_its_start_ends_on_sigterm(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        watch = project.spawn("watch", "--git", f"git://127.0.0.1:{silent.getsockname()[1]}/repo")
        with silent.accept()[0]:
            watch.send_signal(signal.SIGTERM)
            assert watch.wait(30) == 130
