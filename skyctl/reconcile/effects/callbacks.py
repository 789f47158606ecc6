"""Makes the calls of `event_callback` that Jobs have queued, on the driver's machine."""

import threading
from collections.abc import Iterable, Mapping

from skyctl.errors import SkyctlError
from skyctl.home import skyctl_home
from skyctl.model.callbacks import Callback
from skyctl.model.resource import JobProgress, Resource
from skyctl.model.world import World
from skyctl.providers.bash import BashRunner, narrow_environment
from skyctl.providers.calls import explained
from skyctl.reconcile.session import Session
from skyctl.spec.settings.callbacks import why_no_callbacks
from skyctl.spec.settings.project import Project
from skyctl.state.writer import Writer
from skyctl.templates import render

TIMEOUT_SECONDS = 300
_PARALLEL_JOBS = 16


class Callbacks:
    """One Job's calls are made one by one, in a thread of its own, so that a slow one holds back no effect."""

    def __init__(self, session: Session, store: Writer) -> None:
        self._session = session
        self._store = store
        self._waiting: dict[str, None] = {}  # the addresses that have a call to make, oldest first
        self._threads: dict[str, threading.Thread] = {}
        self._called: dict[str, dict[Callback, str]] = {}  # by address: the calls that were made, each with its error

    @property
    def is_at_work(self) -> bool:
        return bool(self._threads or self._waiting)

    def called(self, address: str) -> Mapping[Callback, str]:
        return dict(self._called.get(address, ()))

    def tick(self, world: World, stepped: Iterable[str]) -> list[str]:
        """Call this with a world that is committed. It returns at once, with the Jobs whose calls have ended."""
        ended = [address for address, thread in self._threads.items() if not thread.is_alive()]
        for address in ended:
            del self._threads[address]
        for address in (*ended, *stepped):
            if _pending(world.resources.get(address)):
                self._waiting[address] = None
            else:
                self._called.pop(address, None)
        for address in [each for each in self._waiting if each not in self._threads]:
            if len(self._threads) == _PARALLEL_JOBS:
                break
            del self._waiting[address]
            called, resource = self._called.setdefault(address, {}), world.resources.get(address)
            if resource and (call := next((each for each in _pending(resource) if each not in called), None)):
                thread = threading.Thread(
                    target=self._call, args=(resource, call, called), name="callback", daemon=True
                )
                self._threads[address] = thread
                thread.start()
        return ended

    def _call(self, resource: Resource, call: Callback, called: dict[Callback, str]) -> None:
        try:
            self._store.lease.confirm()
        except SkyctlError:  # the call stays queued, for whoever drives next
            return
        try:
            if not why_no_callbacks(self._session.project):
                _run(self._session.project, resource, call)
            called[call] = ""
        except Exception as error:  # a failed callback changes nothing for its Job
            called[call] = explained(error)


def _pending(resource: Resource | None) -> tuple[Callback, ...]:
    queue = resource.progress.callbacks if resource and isinstance(resource.progress, JobProgress) else None
    return queue.pending if queue else ()


def _run(project: Project, resource: Resource, call: Callback) -> None:
    task, member = resource.accepted.content.task, resource.accepted.member
    home = skyctl_home() / "callbacks" / project.name
    home.mkdir(parents=True, exist_ok=True)
    envs = {name: value for name, value in task.envs.items() if value is not None} | (member.values if member else {})
    envs |= {
        "SKYPILOT_TASK_ID": call.task_id,
        "SKYPILOT_TASK_IDS": call.task_id,
        "TASK_ID": "0",
        "JOB_ID": call.task_id.rpartition("_")[2].partition("-")[0],
        "JOB_STATUS": call.status,
        "CLUSTER_NAME": resource.address.partition("/")[2].replace("/", "-"),
        "TASK_NAME": task.name,
        "EVENT_TYPE": "Spot",
    }
    script = render("node/callback.sh", envs=envs, script=task.event_callback)
    runner = BashRunner(narrow_environment() | {"HOME": str(home)}, timeout=TIMEOUT_SECONDS)
    runner.run('eval "$(cat)"', [script.encode("utf-8", "surrogateescape")])
