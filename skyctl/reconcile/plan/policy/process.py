"""Runs a policy hook in a new process, so that it is read afresh, can be timed out, and inherits no secret."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CALL_SECONDS = 10.0
TOTAL_SECONDS = 120.0
_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")
_SHOWN_BYTES = 500


@dataclass(frozen=True, slots=True)
class Ran:
    replies: list[dict[str, Any]]  # as `worker` writes them
    ending: str  # why there are too few, if there are
    stdout: str
    stderr: str


def run_hook(
    hook: str, root: Path, context: Mapping[str, object], resources: Sequence[object], secrets: Collection[str]
) -> Ran:
    """`secrets` are the names of variables that hold one."""
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ and name not in secrets}
    # The order of a set must be the same in each plan, and no `__pycache__` may appear in a workdir.
    environment |= {"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    # Files, as a process that the hook leaves behind would hold a pipe open.
    with tempfile.TemporaryDirectory(prefix="skyctl-policy-") as folder:
        request, replies, out, err = (Path(folder, name) for name in ("request", "replies", "out", "err"))
        asked = {"hook": hook, "context": context, "resources": resources, "seconds": CALL_SECONDS}
        request.write_text(json.dumps(asked | {"replies": str(replies)}))
        replies.touch()
        with request.open("rb") as stdin, out.open("wb") as stdout, err.open("wb") as stderr:
            command = [sys.executable, "-P", "-m", "skyctl.reconcile.plan.policy.worker"]
            process = subprocess.Popen(
                command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=root, env=environment, start_new_session=True
            )
        ending = _ending_of(process)
        lines = replies.read_text().split("\n")[:-1]
        return Ran(list(map(json.loads, lines)), ending, _start_of(out), _start_of(err))


def _ending_of(process: "subprocess.Popen[bytes]") -> str:
    try:
        code = process.wait(TOTAL_SECONDS)
    except subprocess.TimeoutExpired:
        return f"took more than {TOTAL_SECONDS:g} seconds in all"
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if code == -signal.SIGALRM:
        return f"did not answer within {CALL_SECONDS:g} seconds"
    return f"ended its process ({f'signal {-code}' if code < 0 else f'exit code {code}'})"


def _start_of(file: Path) -> str:
    """The first lines of the file, without repeats, joined into one line for a message."""
    with file.open("rb") as reader:
        lines = reader.read(_SHOWN_BYTES).decode(errors="replace").splitlines()
    return " | ".join(dict.fromkeys(filter(None, map(str.strip, lines))))
