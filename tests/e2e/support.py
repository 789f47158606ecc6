"""Short ways to write manifests, and to keep a task and its test in step through files."""

import json
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from tests.harness import REPOSITORY, has_crashed, wait_until


def job(name, run="true", **keys):
    return {"kind": "Job", "name": name, "run": run, **keys}


def cluster(name, **keys):
    return {"kind": "Cluster", "name": name, **keys}


def declare(project, *manifests):
    project.write("main.yaml", "---\n".join(json.dumps(manifest, indent=1) + "\n" for manifest in manifests))


def note(name, text="$SKYCTL_ATTEMPT"):
    """A line of script that leaves evidence, for `project.lines(name)`."""
    return f'echo "{text}" >>@OUT@/{name}\n'


def hold(gate="go"):
    """A line of script that waits for `release`."""
    return f"until [ -e @OUT@/{gate} ]; do sleep 0.2; done\n"


def release(project, gate="go"):
    (project.out / gate).touch()


def await_lines(project, name, count=1):
    wait_until(lambda: len(project.lines(name)) >= count)
    return project.lines(name)


def await_strikes(faults, fault, count=1):
    file = faults / f"{fault}.struck"
    wait_until(lambda: file.exists() and file.stat().st_size >= count)


def await_text(stream, text):
    """Reads a running command's output up to the line that has `text`."""
    seen = ""
    while text not in seen:
        line = stream.readline()
        assert line, f"it ended without saying {text!r}:\n{seen}"
        seen += line
    return seen


def finish(process, code=0):
    """What a spawned command had yet to say on stderr."""
    _, stderr = process.communicate(timeout=240)
    assert not has_crashed(stderr), stderr
    assert process.returncode == code, stderr
    return stderr


def applied(project, *args, **options):
    """Applies, and gives each resource's status by address."""
    return {item["address"]: item for item in project.json("apply", "--yes", *args, **options)["resources"]}


def statuses(project, *args, **options):
    return {item["address"]: item["status"] for item in project.json("status", *args, **options)["resources"]}


def homes(project, name):
    return sorted(project.home.glob(f"local/{name}-*/node-*"))


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def kill_node(project, home, disk_too=False):
    """As a power cut would: no process gets to see another one die."""
    frozen = set()
    while fresh := {process for process in project.processes() if _home_of(process) == home} - frozen:
        for process in fresh:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGSTOP)
        frozen |= fresh
    if disk_too:
        shutil.rmtree(home)
    for process in frozen:
        with suppress(psutil.Error):
            process.kill()


def _home_of(process):
    with suppress(psutil.Error):
        return Path(process.environ().get("HOME", ""))


def assert_nothing_is_left(project):
    assert project.units() == []
    assert list(project.home.glob("local/*")) == []
    wait_until(lambda: not project.processes())


def files_holding(text, *folders):
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    return [file for file in files if text.encode() in file.read_bytes()]


def use_faulty_provider(project):
    """Puts the project on the plug-in in faulty_provider.py. Gives the folder whose files switch its faults on."""
    info, faults = project.base / "plugins/faulty-1.dist-info", project.base / "faults"
    info.mkdir(parents=True)
    faults.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[skyctl.providers]\nfaulty = tests.e2e.faulty_provider:FaultyProvider\n")
    project.env["PYTHONPATH"] = f"{info.parent}:{REPOSITORY}"
    project.write("skyctl.yaml", f"project: test\nproviders: {{faulty: {{faults: {faults}}}}}\n")
    return faults
