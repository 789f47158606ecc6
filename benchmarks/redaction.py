"""What it costs a task to have its secrets hidden in its log."""

import re
import subprocess
import sys
from pathlib import Path

from measure import SKYCTL, Reports, Verdict, environment_in, line, once
from projects import project

MEGABYTES = 200
LINES, LINES_A_SECOND = 1000, 100
# The text is Python's own library, so that it has the variety of a real log.
TASK = f"""\
import os, pathlib, sys, time

def cpu_of_redactor():
    ours, ticks = os.readlink("/proc/self/fd/1"), 0
    for process in pathlib.Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(process / "fd/0") == ours:
                ticks += sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:15]))
        except OSError:
            pass
    return ticks / os.sysconf("SC_CLK_TCK")

text = b"".join(file.read_bytes() for file in pathlib.Path(os.__file__).parent.glob("*.py"))[: 10**6]
before, began = cpu_of_redactor(), time.perf_counter()
for number in range({LINES}):
    print("step", number, flush=True)
    time.sleep({1 / LINES_A_SECOND})
share = (cpu_of_redactor() - before) / (time.perf_counter() - began)
began = time.perf_counter()
for _ in range({MEGABYTES}):
    sys.stdout.buffer.write(text)
print("\\nmeasured", {MEGABYTES} / (time.perf_counter() - began), share)
"""
JOB = f"kind: Job\nname: job\nworkdir: task\nrun: {sys.executable} task.py\n"


def _run(folder: Path, secrets: dict[str, str]) -> tuple[float, float]:
    root = project(folder, {"job.yaml": JOB + f"secrets: {{{', '.join(secrets)}}}\n"})
    (root / "task").mkdir()
    (root / "task/task.py").write_text(TASK)
    environment = environment_in(root) | secrets
    once([SKYCTL, "apply", "--yes"], root, environment)
    log = subprocess.check_output([SKYCTL, "logs", "job"], cwd=root, env=environment)
    rate, share = re.findall(rb"^measured (\S+) (\S+)$", log, re.MULTILINE)[-1]
    return float(rate), float(share)


def bench_redaction(folder: Path) -> Reports:
    key = subprocess.check_output(["openssl", "genrsa", "4096"], text=True, stderr=subprocess.DEVNULL)
    (plain, _), (rate, share) = _run(folder, {}), _run(folder, {"KEY": key})
    yield f"{MEGABYTES} MB printed by a Job"
    yield line("with no secret", f"{plain:6.0f} MB/s")
    yield line("with a 4096-bit key", f"{rate:6.0f} MB/s {rate / plain:6.2f} x")
    yield Verdict("redaction", f"{rate:.0f} MB/s", "at least 100", rate >= 100)
    yield Verdict(f"redaction of {LINES_A_SECOND} lines a second", f"{share:.1%} of a core", "under 2%", share < 0.02)
