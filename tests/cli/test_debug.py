"""`--debug`, and what an unexpected exception leaves behind."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import wait_until
from tests.server.listening import Listening

SECRET = "value-of-the-secret"
JOB = "kind: Job\nname: a\nsecrets: {WORD: null}\nrun: 'true'\n"
# Runs `skyctl plan` with a bug in the code that prints plans.
FAULTY = """
import logging, os, sys, threading
from skyctl.cli import main
from skyctl.cli.render import plan_text

def bug(*_):
    logging.getLogger("botocore").debug("what a library logs")
    raise KeyError(os.environ["WORD"])

def bug_in_a_thread(*_):
    thread = threading.Thread(target=bug)
    thread.start()
    thread.join()

plan_text.plan_text = globals()[sys.argv.pop(1)]
main.main()
"""
FAULTY_EVENTS = """
from skyctl.reconcile.report import events

events.events_of = lambda session, address, *_: {}[address]
"""


def saved_traceback(output):
    return Path(re.search(r"\(traceback in (\S+)\)", output)[1])


def run_faulty(project, *args):
    project.write("a.yaml", JOB)
    command, env = [sys.executable, "-c", FAULTY, *args], project.env | {"WORD": SECRET}
    return subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(("bug", "code"), [("bug", 1), ("bug_in_a_thread", 0)])
def test_an_unexpected_exception_names_the_file_with_its_traceback(project, bug, code):
    result = run_faulty(project, bug, "plan")
    file = saved_traceback(result.stderr)
    assert (result.returncode, file.parent) == (code, project.home / "tracebacks")
    assert result.stderr.startswith("error: unexpected KeyError: '***'") and "Traceback" not in result.stderr
    assert "in bug" in file.read_text() and SECRET not in file.read_text()


def test_debug_prints_the_traceback_masked_and_no_librarys_log(project):
    stderr = run_faulty(project, "bug", "--debug", "plan").stderr
    assert "Traceback" in stderr and "in bug" in stderr
    assert SECRET not in stderr and "what a library logs" not in stderr


def test_the_variable_turns_on_the_log_which_stays_out_of_the_data(project):
    project.write("a.yaml", JOB)
    result = project.run("apply", "--yes", "-o", "json", env={"SKYCTL_DEBUG": "1", "WORD": SECRET})
    assert "debug: " in result.stderr and "debug: " not in result.stdout
    assert SECRET not in result.stderr
    assert "debug: " not in project.run("status", env={"SKYCTL_DEBUG": "0"}).stderr


def test_a_request_that_fails_leaves_its_traceback_but_nothing_that_the_client_sent(project):
    # The server's process is always started afresh, so it loads this.
    (project.base / "bin/sitecustomize.py").write_text(FAULTY_EVENTS)
    watch = Listening(project, "--no-sync", env={"PYTHONPATH": str(project.base / "bin")})
    response = watch.request("GET", "/api/v1/events?address=what-the-client-sent")
    assert response.status == 500 and str(project.home).encode() not in response.data
    wait_until(lambda: "(traceback in " in watch.text)
    text = saved_traceback(watch.text).read_text()
    assert "KeyError" in text and "what-the-client-sent" not in text + watch.text
