"""What a task pays for its tools on a host that has installed them for an earlier one."""

import os
import statistics
from fnmatch import fnmatch
from pathlib import Path

from measure import SKYCTL, Reports, Verdict, environment_in, line, once
from projects import project

ROUNDS = 5
HIDDEN = ("python*", "pip*", "conda", "uv*", "git*", "rclone")
# No branch is taken, so that the tools' own start is not counted.
USES = {"python and pip": "pip install x; python x.py", "conda, uv and git": "conda install x; uv sync; git pull"}


def _job(commands: str) -> str:
    return f"kind: Job\nname: job\nrun: 'if false; then {commands}; fi'\n"


def bench_tools(folder: Path) -> Reports:
    root = project(folder, {})
    (programs := root / ".bin").mkdir()
    for name in os.listdir("/usr/bin"):
        if not any(fnmatch(name, pattern) for pattern in HIDDEN):
            (programs / name).symlink_to(f"/usr/bin/{name}")
    environment = environment_in(root) | {"PATH": str(programs), "SKYCTL_MIRROR": os.environ.get("SKYCTL_MIRROR", "")}

    def seconds(commands: str) -> float:
        (root / "job.yaml").write_text(_job(commands))
        return once([SKYCTL, "apply", "--yes"], root, environment).wall

    yield "`apply` of a Job on a machine that lacks its tools"
    for tools, commands in USES.items():
        first = seconds(commands)
        extra = statistics.median(seconds(f"{commands}; : {n}") - seconds(f": {n}") for n in range(ROUNDS))
        yield line(tools, f"{first:5.1f} s the first time, then {extra:.2f} s more than with none")
        yield Verdict(f"a second task's {tools}", f"{extra:.2f} s", "under 1 s", extra < 1)
