"""`skyctl watch`: how soon it reacts, what it costs at rest, and whether it grows."""

import json
import os
import queue
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from measure import SKYCTL, Cost, Reports, calling, environment_in, once
from projects import in_files, project

ROUNDS, IDLE_SECONDS, PASSES = 3, 15, 1000
SETTLING_SECONDS = 6  # it refreshes more often for a while after anything has happened
JOB = "kind: Job\nname: job-{}\nrun: 'true'\n"
CLUSTER = "kind: Cluster\nname: cluster-{}\n"
EDITED = "kind: Job\nname: edited\nrun: echo {}\n"
SERVICE = """\
kind: Service
name: api
resources: {{ports: 8080}}
service: {{readiness_probe: /, replicas: 2}}
run: echo $$ >{pid_file}; exec {python} -m http.server --bind 127.0.0.1 $SKYCTL_PORT
"""


class Watch:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = psutil.Process(process.pid)
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=lambda: [self._lines.put(line) for line in process.stdout or ()], daemon=True).start()

    def await_line(self, address: str, status: str) -> Any:
        try:
            while True:
                line = json.loads(self._lines.get(timeout=120))
                if (line["address"], line["status"]) == (address, status):
                    return line
        except queue.Empty:
            sys.exit(f"`watch` never said that {address} is {status}")

    def cost_of(self, seconds: float) -> Cost:
        """Of the next so many. The CPU time counts that of the commands that it has run."""
        before = sum(self.process.cpu_times()[:4])
        time.sleep(seconds)
        return Cost(seconds, sum(self.process.cpu_times()[:4]) - before, self.process.memory_info().rss / 1e6)


@contextmanager
def watching(root: Path, *command: str) -> Iterator[Watch]:
    arguments = [*(command or [SKYCTL]), "watch", "-o", "json"]
    with subprocess.Popen(arguments, cwd=root, env=environment_in(root), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Watch(process)
        finally:
            process.terminate()
            process.wait()


def idling(watch: Watch) -> str:
    time.sleep(SETTLING_SECONDS)
    cost = watch.cost_of(IDLE_SECONDS)
    return f"  {'at rest':<28}{cost.cpu / cost.wall:6.2%} of a core {cost.megabytes:5.0f} MB"


def reaction(
    watch: Watch, what: str, cause: Callable[[], object], address: str, first: str, last: str, rest: float
) -> str:
    """From the cause to the time of the event `first`. Each round begins at another point between two refreshes."""
    delays = []
    for number in range(ROUNDS):
        time.sleep(rest + number / ROUNDS if number else 0)
        began = time.time()
        cause()
        delays.append(watch.await_line(address, first)["time"] - began)
        watch.await_line(address, last)
    return f"  {what:<28}{statistics.median(delays):6.2f} s, at worst {max(delays):.2f} s"


def files_of(kind: str, template: str, count: int) -> dict[str, str]:
    return in_files(kind, list(map(template.format, range(count))))


def bench_watch(folder: Path, jobs: int = 1000, clusters: int = 300) -> Reports:
    root = project(folder, files_of("jobs", JOB, jobs - 1) | {"edited.yaml": EDITED.format(0)})
    pid_file = Path(tempfile.mkdtemp(dir=folder), "pid")

    def save() -> None:
        (root / "edited.yaml").write_text(EDITED.format(time.time()))

    def kill() -> None:
        os.killpg(os.getpgid(int(pid_file.read_text())), signal.SIGKILL)

    try:
        once([SKYCTL, "apply", "--yes"], root)
        with watching(root) as watch:
            watch.await_line("workspace", "SYNCED")
            rest = idling(watch)
            saved = reaction(watch, "a saved file is acted on", save, "job/edited", "STARTING", "SUCCEEDED", 1)
        yield f"watch, with {jobs:,} finished Jobs\n{rest}\n{saved}"

        service = SERVICE.format(pid_file=pid_file, python=sys.executable)
        for name, text in (files_of("clusters", CLUSTER, clusters) | {"service.yaml": service}).items():
            (root / name).write_text(text)
        once([SKYCTL, "apply", "--yes"], root)
        with watching(root) as watch:
            time.sleep(SETTLING_SECONDS / 2)
            rest = idling(watch)
            dead = reaction(watch, "a dead replica is noticed", kill, "service/api", "DRIFT", "READY", SETTLING_SECONDS)
        with watching(root, *calling(hurried)) as watch:
            sizes = [watch.await_line("bench", "PASSES")["message"] / 1e6 for _ in range(2)]
        growth = f"  {f'over {PASSES:,} passes':<28}{sizes[0]:6.1f} MB, then {sizes[1]:.1f} MB"
        yield f"the same, with {clusters:,} Clusters that are UP and a Service\n{rest}\n{dead}\n{growth}"
    finally:
        once([SKYCTL, "destroy", "--yes"], root)


def hurried(*arguments: str) -> None:
    """`skyctl` with no pause between its refreshes. It tells its size once it is warm, and again after the passes."""
    import itertools
    import runpy

    from skyctl.reconcile.loop import observations

    take, passes, warm = observations.ObservationCache.take, itertools.count(), 300

    def counted(self: observations.ObservationCache, refresh: Any, world: Any) -> Any:
        if next(passes) in (warm, warm + PASSES):
            line = {"address": "bench", "status": "PASSES", "message": psutil.Process().memory_info().rss}
            print(json.dumps(line), flush=True)
        changed = take(self, refresh, world)
        self.touch(())
        return changed

    observations.ObservationCache.take = counted  # type: ignore[method-assign]
    sys.argv[1:] = arguments
    runpy.run_module("skyctl", run_name="__main__")
