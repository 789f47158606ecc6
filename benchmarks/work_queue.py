"""Whether the cost of each Job stays the same as their number grows, and what it costs to hold many that run.

Commands run inside the benchmark's process, after a small warm-up, so that no start-up flatters the larger size.
"""

import gc
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import psutil
from isolation import is_isolated
from measure import Reports, Verdict, environment_in, line, options
from projects import in_files, project
from simulated import FOR_EVER, SimulatedProvider

from skyctl.cli.main import app
from skyctl.model.resource import Status
from skyctl.model.world import World
from skyctl.providers.registry import Providers
from skyctl.reconcile.loop.drive import drive
from skyctl.reconcile.loop.goal import Goal, Until
from skyctl.reconcile.session import Session
from skyctl.spec.settings.project import Project, load_project

SMALL, WARM_UP, SMALL_ROUNDS = 100, 10, 3
LEAST_RATIO = 0.8
SIMULATED_CPUS = 16
MOST_MEGABYTES, MOST_CORES = 1024, 0.25
SETTLING_SECONDS, WATCHED_SECONDS = 10, 30


class Seconds(NamedTuple):
    wall: float
    cpu: float


Scenario = Callable[[Path, int], Seconds]  # runs so many Jobs in a new project, and times the part that counts


def _job(number: int, *lines: str, name: str = "job", run: str = "true") -> str:
    return "\n".join(("kind: Job", f"name: {name}-{number}", f'run: "{run}"', *lines, ""))


def _after(*numbers: int) -> str:
    return f"depends_on: [{', '.join(f'job/job-{number}' for number in numbers)}]"


_ONE_CPU = "resources: {cpus: 1}"


@contextmanager
def _in_project(folder: Path, jobs: list[str]) -> Iterator[Path]:
    root, provider, load = (
        project(folder, in_files("jobs", jobs)),
        SimulatedProvider(SIMULATED_CPUS),
        Providers.__init__,
    )

    def load_simulated(providers: Providers, settings: Project) -> None:
        load(providers, settings)
        providers.include("local", provider)

    with ExitStack() as stack:
        stack.enter_context(chdir(root))
        stack.enter_context(patch.dict(os.environ, environment_in(root), clear=True))
        if not options().local:
            stack.enter_context(patch.object(Providers, "__init__", load_simulated))
        yield root


def _cpu_seconds() -> float:
    """Local nodes detach, so their time can be counted only in a process table that is the benchmark's own."""
    if not is_isolated():
        return time.process_time()
    times = (process.info["cpu_times"] for process in psutil.process_iter(["cpu_times"]))
    return sum(each.user + each.system + each.children_user + each.children_system for each in times if each)


def _timed(*arguments: str) -> Seconds:
    """Ends the benchmark if the command fails."""
    gc.collect()
    used, began = _cpu_seconds(), time.perf_counter()
    with open("said.log", "w") as said, redirect_stdout(said), redirect_stderr(said):
        code = app([*arguments, "--yes"], standalone_mode=False)
    if code:
        sys.exit(f"{arguments[0]} failed:\n{Path('said.log').read_text()[-2000:]}")
    return Seconds(time.perf_counter() - began, _cpu_seconds() - used)


def _applying(folder: Path, jobs: list[str]) -> Seconds:
    with _in_project(folder, jobs):
        return _timed("apply")


def _queue(folder: Path, count: int) -> Seconds:
    return _applying(folder, [_job(number, _ONE_CPU) for number in range(count)])


def _chain(folder: Path, count: int) -> Seconds:
    return _applying(folder, [_job(0), *(_job(number, _after(number - 1)) for number in range(1, count))])


def _fan(folder: Path, count: int) -> Seconds:
    middle = range(1, count - 1)
    jobs = [_job(0), *(_job(number, _ONE_CPU, _after(0)) for number in middle), _job(count - 1, _after(*middle))]
    return _applying(folder, jobs)


def _rename(folder: Path, count: int) -> Seconds:
    with _in_project(folder, [_job(number, _ONE_CPU) for number in range(count)]) as root:
        _timed("apply")
        jobs = [
            _job(number, _ONE_CPU, f"lifecycle: {{renamed_from: job/job-{number}}}", name="new")
            for number in range(count)
        ]
        for name, text in in_files("jobs", jobs).items():
            (root / name).write_text(text)
        return _timed("apply")


@contextmanager
def _running(folder: Path, count: int) -> Iterator[list[Seconds]]:
    """Jobs that run until the end, when they are destroyed. The list is then given the time that took."""
    with _in_project(folder, [_job(number, run=FOR_EVER) for number in range(count)]):
        took: list[Seconds] = []
        try:
            _timed("apply", "--detach")
            yield took
        finally:
            took.append(_timed("destroy"))


def _destroy(folder: Path, count: int) -> Seconds:
    with _running(folder, count) as took:
        pass
    return took[0]


def _compared(work: str, scenario: Scenario, folder: Path) -> Reports:
    gc.set_threshold(200_000, 20, 50)  # as the command does
    size = options().size
    scenario(folder, WARM_UP)
    few = Seconds(*map(statistics.median, zip(*(scenario(folder, SMALL) for _ in range(SMALL_ROUNDS)), strict=True)))
    many = scenario(folder, size)
    yield "\n".join((work, _rates(SMALL, few), _rates(size, many)))
    ratio = (size / many.wall) / (SMALL / few.wall)
    found = f"{ratio:.2f} times the rate of {SMALL}"
    yield Verdict(f"{work}, {size:,}", found, f"at least {LEAST_RATIO:g}", ratio >= LEAST_RATIO)


def _rates(count: int, took: Seconds) -> str:
    return line(f"{count:,}", f"{count / took.wall:6.1f} a second {took.cpu / count * 1000:6.2f} ms of CPU for each")


bench_queue = partial(_compared, "Jobs that queue for CPUs", _queue)
bench_chain = partial(_compared, "a chain of Jobs", _chain)
bench_fan = partial(_compared, "a fan of Jobs", _fan)
bench_rename = partial(_compared, "renaming every Job", _rename)
bench_destroy = partial(_compared, "destroying running Jobs", _destroy)


class _Silent:
    def update(self, world: World) -> None: ...

    def following(self, holder: str) -> None: ...

    def note(self, text: str) -> None: ...


def bench_hold(folder: Path) -> Reports:
    size, samples = options().size, []
    with _running(folder, size), Session(load_project(Path.cwd())) as session:
        began = time.monotonic()

        def is_over() -> bool:
            if (now := time.monotonic()) > began + SETTLING_SECONDS:
                samples.append((now, time.process_time()))
            return now > began + SETTLING_SECONDS + WATCHED_SECONDS

        report = drive(session, Goal(Until.SETTLED), _Silent(), is_over)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    if (running := sum(run.status is Status.RUNNING for run in report.world.runs.values())) != size:
        sys.exit(f"only {running} Jobs were running")
    cores = (samples[-1][1] - samples[0][1]) / (samples[-1][0] - samples[0][0])
    work = f"holding {size:,} running Jobs"
    yield Verdict(work, f"{cores:.3f} of a core", f"at most {MOST_CORES:g}", cores <= MOST_CORES)
    yield Verdict(work, f"{megabytes:.0f} MiB", f"at most {MOST_MEGABYTES}", megabytes <= MOST_MEGABYTES)
