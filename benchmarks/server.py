"""`watch --listen`: the overview of 10,000 resources, and the loop under 100 open log streams."""

import json
import re
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse
from pathlib import Path
from typing import NamedTuple

import psutil
from measure import SKYCTL, Reports, environment_in, once
from projects import accept, finish, project, project_of_jobs

RESOURCES, STREAMS, LOGS, ROUNDS = 10_000, 100, 10, 9
TALKER = "kind: Job\nname: talker-{}\nresources: {{cpus: 0.01, memory: 0.01}}\nrun: while date; do sleep 1; done\n"
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Served(NamedTuple):
    url: str
    process: psutil.Process  # the server's
    token: str

    def open(self, path: str, body: object = None) -> HTTPResponse:
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"}
        data = None if body is None else json.dumps(body).encode()
        response: HTTPResponse = _OPENER.open(urllib.request.Request(self.url + path, data, headers), timeout=120)
        return response

    def get(self, path: str, body: object = None) -> bytes:
        with self.open(path, body) as response:
            return response.read()

    def metric(self, name: str) -> float:
        lines = self.get("/metrics").decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    def cpu(self) -> float:
        return float(sum(self.process.cpu_times()[:4]))


@contextmanager
def serving(root: Path) -> Iterator[Served]:
    command, log = [SKYCTL, "watch", "--no-sync", "--listen", "127.0.0.1:0"], root / ".log"
    with log.open("w") as file, subprocess.Popen(command, cwd=root, env=environment_in(root), stderr=file) as process:
        try:
            while not (found := re.search(r"the link in (.+)\n", text := log.read_text())):
                if process.poll() is not None:
                    sys.exit(text)
                time.sleep(0.1)
            record = json.loads(Path(found[1]).read_text())
            served = Served(record["url"], psutil.Process(process.pid).children()[0], record["token"])
            while not _is_driven(served):
                time.sleep(0.5)
            yield served
        finally:
            process.terminate()


def _is_driven(served: Served) -> bool:
    try:
        return served.metric("skyctl_loop_seconds_count") > 0
    except OSError:
        return False


def overview(folder: Path) -> str:
    accept(root := project_of_jobs(folder, RESOURCES))
    finish(root)
    lines = [f"the overview of {RESOURCES:,} finished Jobs"]
    with serving(root) as served:
        assert served.get("/api/v1/status").count(b'"SUCCEEDED"') == 2 * RESOURCES
        for path in ("/api/v1/status", "/", "/metrics"):
            walls, before = [], served.cpu()
            for number in range(ROUNDS):
                time.sleep(0.2 + number / 100)
                began = time.perf_counter()
                served.get(path)
                walls.append(time.perf_counter() - began)
            cpu = (served.cpu() - before) / ROUNDS
            lines.append(
                f"  {path:<28}{statistics.median(walls):6.2f} s wall {cpu:6.2f} s CPU, at worst {max(walls):.2f} s"
            )
        lines.append(f"  {'the server holds':<28}{served.process.memory_info().rss / 1e6:6.0f} MB")
    command = once([SKYCTL, "status", "-o", "json"], root)
    return "\n".join([*lines, f"  {'skyctl status -o json':<28}{command}"])


def loop_at_work(served: Served, label: str) -> str:
    """From an order to the end of its run, by the events' own times, for a Job that fails at once."""
    before = [served.metric(f"skyctl_loop_seconds_{part}") for part in ("sum", "count")]
    began, cpu, delays = time.perf_counter(), served.cpu(), []
    for _ in range(ROUNDS):
        served.get("/api/v1/retry", {"address": "job/failing"})
        while True:
            time.sleep(0.3)
            events = json.loads(served.get("/api/v1/events?address=job/failing&last=20"))["events"]
            if events[-1]["status"] == "FAILED":
                break
        times = {event["status"]: event["time"] for event in events}
        delays.append(times["FAILED"] - times["ORDERED"])
    seconds, passes = (
        served.metric(f"skyctl_loop_seconds_{p}") - b for p, b in zip(("sum", "count"), before, strict=True)
    )
    share = (served.cpu() - cpu) / (time.perf_counter() - began)
    return (
        f"  {label:<28}{1000 * seconds / passes:6.1f} ms a pass {statistics.median(delays):6.2f} s a retry   "
        f"server: {share:4.0%} of a core, {served.process.num_threads()} threads, {served.process.num_fds()} files"
    )


def streams(folder: Path) -> str:
    jobs = [*map(TALKER.format, range(LOGS)), "kind: Job\nname: failing\nrun: 'false'\n"]
    root = project(folder, {"jobs.yaml": "---\n".join(jobs)})
    accept(root)
    lines = [f"the loop, with {LOGS} Jobs that print each second"]
    try:
        with serving(root) as served:
            while served.get("/api/v1/status").count(b'"RUNNING"') < 2 * LOGS or b"FAILED" not in served.get(
                "/metrics"
            ):
                time.sleep(0.5)
            lines.append(loop_at_work(served, "no streams"))
            with ExitStack() as stack:
                for number in range(STREAMS):
                    path = f"/api/v1/logs/job/talker-{number % LOGS}?follow=1"
                    stack.enter_context(served.open(path)).readline()
                lines.append(loop_at_work(served, f"{STREAMS} streams"))
                assert served.metric("skyctl_open_streams") == STREAMS
            lines.append(loop_at_work(served, "all closed again"))
    finally:
        once([SKYCTL, "destroy", "--yes"], root)
    return "\n".join(lines)


def bench_server(folder: Path) -> Reports:
    yield overview(folder)
    yield streams(folder)
