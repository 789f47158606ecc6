"""Runs on pods. A pod that has ended has no shell to ask, so its status and its log speak for it."""

import re
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from skyctl.model.observed import INTERRUPTED, Ending, NodeReport, Rank, Stage, Unknown
from skyctl.model.provider import Busy, CannotStart, ProviderError, Runner
from skyctl.model.unit import Node, Unit
from skyctl.node import control
from skyctl.node.bundle import Bundle
from skyctl.node.operator import Operator, in_parallel
from skyctl.node.probe import Finding, probe
from skyctl.providers.kubernetes import names
from skyctl.providers.kubernetes.api import Refused
from skyctl.providers.kubernetes.endings import after_restart, cut_short
from skyctl.providers.kubernetes.findings import after_parting, blamed, ended_job, while_leaving
from skyctl.providers.kubernetes.gang import Gang
from skyctl.providers.kubernetes.keeping import keep_pods
from skyctl.providers.kubernetes.launch import Launcher, let_it_scale_itself, with_grace
from skyctl.providers.kubernetes.names import Json
from skyctl.providers.kubernetes.objects import BOOT_RUN, owner
from skyctl.providers.kubernetes.pod import (
    has_ended,
    has_processes,
    incarnation,
    is_leaving,
    is_of_job,
    is_restarting,
    is_running,
    is_shutting_down,
    is_silent,
    started_at,
)
from skyctl.providers.kubernetes.shell import PodShell
from skyctl.providers.kubernetes.site import Site
from skyctl.spec.resources import Autostop

_FRESH_SECONDS = 1.0
_ENDING_SECONDS = 10
_BOOT_SECONDS = 30
_UPLOADING_SECONDS = 5
_NOWHERE_TO_WRITE = re.compile(r"No space left|Wrote only|Disk quota|Read-only file|name too long|disk full")


@dataclass(frozen=True, slots=True)
class _Asked:
    at: float
    pod: Json
    report: NodeReport


def _every_run(runs: Sequence[str], rank: Rank, **facts: bool | str) -> NodeReport:
    return NodeReport(ranks=dict.fromkeys(runs, rank), **facts)  # type: ignore[arg-type]


def _of_unstarted(runs: Sequence[str], gang: Gang, now: float) -> NodeReport:
    if (trouble := gang.start_trouble()) and gang.is_overdue(now) and "pods" not in gang.launch:
        return _every_run(runs, Rank(Stage.SETUP, Ending.FAILED_SETUP, over=True, cause=trouble), is_bare=True)
    return _every_run(runs, Rank(), is_bare=True, is_coming=True)


class PodOperator(Operator):
    keeps_disks = False

    def __init__(self, site_at: Callable[[str, str], Site], has_elsewhere: Callable[[], bool]) -> None:
        super().__init__(self.shell)
        self._site_at = site_at
        self._has_elsewhere = has_elsewhere
        self._asked: dict[str, _Asked] = {}
        self._parted: dict[str, dict[str, Rank]] = {}  # by node and run: how those of a pod that is gone ended
        self._failing: dict[str, float] = {}
        self._used: dict[str, float] = {}

    def _site(self, node: Node) -> Site:
        scope, _, _, context = node.host.split(" ", 3)
        return self._site_at(scope, context)

    def _find(self, node: Node, since: float | None = None) -> tuple[Gang | None, int]:
        """Its gang and rank, from the last sweep if that is recent and began after our last call to the node."""
        site, (_, unit, rank, _) = self._site(node), node.host.split(" ", 3)
        since = max(since or time.monotonic() - _FRESH_SECONDS, self._used.get(node.id, 0))
        snapshot = site.latest if site.latest and site.latest.taken >= since else site.snapshot()
        return snapshot.gangs.get(unit), int(rank)

    def _pod(self, node: Node) -> Json | None:
        gang, rank = self._find(node)
        return gang.pods.get(rank) if gang else None

    def _touch(self, node: Node) -> None:
        self._used[node.id] = time.monotonic()

    def forget(self, nodes: Sequence[Node]) -> None:
        """Once they are deleted, or a `watch` would grow with each Job that it has ever run."""
        for node in nodes:
            for known in (self._asked, self._parted, self._failing, self._used):
                known.pop(node.id, None)

    def shell(self, node: Node) -> Runner:
        def name() -> str:
            if (pod := self._pod(node)) is None:
                raise ProviderError("it has no pod")
            return str(pod["metadata"]["name"])

        return PodShell(self._site(node).api, name, lambda: self._touch(node))

    def disk_runner(self, node: Node) -> Runner | None:
        pod = self._pod(node)
        return self.shell(node) if pod and has_processes(pod) and not (is_leaving(pod) and is_silent(pod)) else None

    def deliver(self, unit: Unit, bundle: Bundle) -> bool:
        site = self._site(unit.nodes[0])
        launcher = None if bundle.guest else Launcher(site, unit, bundle)
        if launcher and (not launcher.launch or launcher.launch.get("is_unmade")):
            launcher.make_pods()
            for node in unit.nodes:
                self._touch(node)
            return False
        if launcher and bundle.halt_when_done and launcher.launch["stored"]:
            return False  # its pods start it themselves
        pods = [pod for pod in map(self._pod, bundle.nodes) if pod and is_running(pod)]
        if len(pods) < len(bundle.nodes):
            return False
        if launcher and not bundle.halt_when_done:
            launcher.open_up()
            if bundle.autostop_script:
                let_it_scale_itself(site, unit, pods[0])
            launcher.keep_for_comeback(pods, [incarnation(pod) for pod in pods])
        self._keep_late_pods(unit.nodes[0])
        gang, _ = self._find(unit.nodes[0])
        bundle = launcher.bundle if launcher else with_grace(bundle, gang.launch.get("grace") if gang else None)
        try:
            return super().deliver(unit, bundle)
        except ProviderError as error:
            if _NOWHERE_TO_WRITE.search(error.cause):
                raise CannotStart(f"its files could not be unpacked in its pod: {error.cause}") from None
            raise

    def _keep_late_pods(self, node: Node) -> None:
        """Those that a queue or a quota held back, where the run cannot start without a driver anyway."""
        gang, _ = self._find(node)
        if gang and gang.service and gang.launch.get("has_result"):
            keep_pods(self._site(node).api, owner(gang.service), gang.pods.values())

    def arm(self, unit: Unit, autostop: Autostop | None) -> None:
        if autostop and (pod := self._pod(unit.nodes[0])):
            let_it_scale_itself(self._site(unit.nodes[0]), unit, pod)
        super().arm(unit, autostop)

    def receipts(self, node: Node) -> list[bytes]:
        gang, rank = self._find(node)
        if gang and not gang.is_job and is_running(gang.pods.get(rank)):
            return super().receipts(node)
        return [gang.launch["receipt"].encode()] if gang and gang.launch else []

    def release(self, nodes: Sequence[Node], run_id: str) -> None:
        self._keep_late_pods(nodes[0])
        # A short run's pod may exit before it has answered. One that was not told is still waiting at the next look.
        gang, _ = self._find(nodes[0])
        with suppress(*([ProviderError] if gang and gang.is_job else [])):
            super().release(nodes, run_id)

    def stop(self, node: Node, run_id: str, was_delivered: bool) -> None:
        gang, rank = self._find(node)
        if gang and is_running(gang.pods.get(rank)):
            # A Job's pod exits with its run, and takes this call down with it. The next look tells how it went.
            with suppress(*([ProviderError] if gang.is_job else [])):
                control.stop(self.shell(node), node, run_id, was_delivered)

    def halt(self, unit: Unit) -> None:
        """Ends a Cluster's background processes before its pods are deleted, as a pod's own period may be too short."""

        def one(node: Node) -> None:
            gang, rank = self._find(node)
            if gang and not gang.is_job and (pod := gang.pods.get(rank)) and is_running(pod) and not is_silent(pod):
                try:
                    control.halt(self.shell(node), node)
                except Busy:
                    raise
                except ProviderError:
                    return  # its first process ends them instead

        in_parallel(one, unit.nodes)

    def read_log(self, node: Node, run_id: str, offset: int, limit: int, from_end: bool) -> tuple[int, bytes]:
        gang, rank = self._find(node)
        pod = gang.pods.get(rank) if gang else None
        if gang is None or (pod is None and gang.launch and not gang.is_short_of_pods):
            raise ProviderError("its pod is gone")
        if pod is None or not (gang.is_job or has_processes(pod)):
            return offset, b""
        if not gang.is_job:
            return super().read_log(node, run_id, offset, limit, from_end)
        with suppress(ProviderError):
            if has_processes(pod) and not is_silent(pod):
                return super().read_log(node, run_id, offset, limit, from_end)
        try:
            whole = self._site(node).api.log(pod["metadata"]["name"], names.CONTAINER)
        except Refused as refused:
            if refused.status != 400:  # that one means that its container has not started
                raise
            whole = b""
        start = max(offset, len(whole) - limit) if from_end else offset
        return start, whole[start : start + limit]

    def log_end(self, node: Node, run_id: str, limit: int) -> tuple[int, bytes]:
        """A pod that is being deleted waits a little for this, and is told that it may go."""
        found = super().log_end(node, run_id, limit)
        if (pod := self._pod(node)) and is_shutting_down(pod, time.time()):
            with suppress(ProviderError):
                self.shell(node).run(f": >.skyctl/runs/{shlex.quote(run_id)}/collected")
        return found

    def probe(self, runs: Mapping[Node, Sequence[str]]) -> dict[Node, Finding]:
        def one(node: Node) -> Finding:
            try:
                gang, rank = self._find(node, since)
                return self._finding(node, runs[node], gang, rank) if gang else None
            except ProviderError as error:
                return Unknown(error.told)

        since = time.monotonic() - _FRESH_SECONDS
        return dict(zip(runs, in_parallel(one, runs), strict=True))

    def _finding(self, node: Node, runs: Sequence[str], gang: Gang, rank: int) -> Finding:
        if gang.service and not gang.launch:
            return _every_run(runs, Rank(), is_bare=True)
        if gang.gives_up(time.time(), self._has_elsewhere()):
            given_back = Rank(ending=Ending.LOST, over=True, cause=gang.note(), is_confirmed=True)
            return _every_run(runs, given_back, is_bare=True, is_gone=True)
        if gang.is_job or gang.launch.get("has_result"):
            return self._of_job(node, runs, gang, rank)
        parted = self._parted_runs(node, runs, gang.pods.get(rank))
        found = self._of_long_lived(node, runs, gang, rank)
        if not parted or isinstance(found, Unknown):
            return found
        found = found or _every_run(runs, Rank(), is_bare=True, is_gone=True)
        return replace(found, ranks=found.ranks | parted)

    def _of_job(self, node: Node, runs: Sequence[str], gang: Gang, rank: int) -> Finding:
        pod, now = gang.pods.get(rank), time.time()
        if ended := ended_job(gang, rank, now):
            return _every_run(runs, ended)
        if pod and is_shutting_down(pod, now):
            leaving = self._of_leaving(node, runs, pod)
            return replace(leaving, ranks={key: blamed(gang, rank, each) for key, each in leaving.ranks.items()})
        if pod is None or not is_running(pod):
            return _of_unstarted(runs, gang, now)
        # Nothing happens to a lone pod between the start of `run` and the pod's end, but for traffic and uploads.
        has_news = gang.size > 1 or gang.launch.get("is_gateway")
        quiet_for = _UPLOADING_SECONDS if gang.launch.get("uploads") else float("inf")
        found = self._ask(node, runs, pod, trust_for=_FRESH_SECONDS if has_news else quiet_for)
        if not isinstance(found, NodeReport):
            # Most likely it has just ended, which a sweep will soon show.
            failing_since = self._failing.setdefault(node.id, time.monotonic())
            if time.monotonic() - failing_since > _ENDING_SECONDS and (has_news or not gang.launch.get("stored")):
                return found
            if (last := self._asked.get(node.id)) is None:
                return _every_run(runs, Rank(), is_coming=True)
            found = last.report
        least = Stage.SETUP if gang.launch.get("stored") else Stage.UNCLAIMED  # it is unpacking by itself
        ranks = {key: found.ranks.get(key, Rank()) for key in runs}
        # A rank is over when its pod is, as only then has Kubernetes recorded why. But unsent data keeps a pod.
        is_kept = found.halted == "unsent"
        return NodeReport(
            ranks={key: replace(each, stage=max(each.stage, least), over=is_kept) for key, each in ranks.items()},
            traffic=found.traffic,
        )

    def _of_leaving(self, node: Node, runs: Sequence[str], pod: Json) -> NodeReport:
        """Its tasks have a while to save their work, and their next attempts must not start beside them."""
        found = self._ask(node, runs, pod, trust_for=0) if runs else None
        if not isinstance(found, NodeReport):  # it has just exited, which a sweep will soon show
            last = self._asked.get(node.id)
            found = last.report if last and incarnation(last.pod) == incarnation(pod) else NodeReport()
        least = Stage.SETUP if is_of_job(pod) else Stage.UNCLAIMED  # a Job's pod has only one run to lose
        ranks = {key: found.ranks.get(key, Rank()) for key in runs}
        ranks = {key: while_leaving(replace(each, stage=max(each.stage, least)), pod) for key, each in ranks.items()}
        return NodeReport(ranks=ranks, is_bare=True, is_coming=not is_of_job(pod))

    def _of_long_lived(self, node: Node, runs: Sequence[str], gang: Gang, rank: int) -> Finding:
        pod, now = gang.pods.get(rank), time.time()
        if pod and is_shutting_down(pod, now) and (runs or not gang.is_scaled_down):
            leaving = self._of_leaving(node, runs, pod)
            return replace(leaving, is_coming=False, halted="autodown") if gang.is_scaled_down else leaving
        if gang.is_scaled_down:
            return _every_run(runs, Rank(), is_bare=True, halted="autodown")
        if pod is None or not is_running(pod):
            if gang.launch.get("is_unmade"):
                return _every_run(runs, Rank(), is_bare=True)
            if gang.statefulset is None or gang.statefulset["spec"]["replicas"] <= rank:
                return None
            if runs and pod and is_restarting(pod, now) and "pods" in gang.launch:
                return Unknown(gang.note() or "its container is restarting")  # its journals will be there
            return replace(_of_unstarted(runs, gang, now), halted=INTERRUPTED if gang.needs_setup else "")
        came_back = gang.has_come_back(rank)
        found = self._ask(node, [*runs, BOOT_RUN] if came_back else runs, pod, trust_for=_FRESH_SECONDS)
        if found is None:  # its records were removed, but its disk is there
            self.shell(node).run("mkdir -p .skyctl")
            found = _every_run(runs, Rank(), halted=INTERRUPTED)
        if isinstance(found, Unknown):
            return found
        boot = found.ranks.get(BOOT_RUN) if gang.launch.get("stored") else None
        never_began = boot == Rank() and now - started_at(pod) > _BOOT_SECONDS  # its stored bundle is gone
        is_booting = boot is not None and not (boot.ending or never_began)
        is_unready = came_back and (gang.needs_setup or boot is None or boot.ending is not Ending.OK)
        if found.halted not in ("", INTERRUPTED):
            halted = "autodown"  # a pod cannot stop and keep its disk, so autostop always takes it down
        else:
            halted = INTERRUPTED if (found.halted or is_unready or not gang.service) and not is_booting else ""
        ranks = {key: self._explained(node, found.ranks[key], pod) for key in runs}
        return replace(found, ranks=ranks, halted=halted, is_coming=is_booting)

    def _explained(self, node: Node, rank: Rank, pod: Json) -> Rank:
        """A run on a Cluster's running pod, with what Kubernetes knows of why it was cut short."""
        if rank.ending is not Ending.LOST:
            return rank
        eviction = self._site(node).eviction_of(pod)
        rank = cut_short(rank, pod, eviction)
        return after_restart(rank, pod) if not eviction and rank.ended_at < started_at(pod) + 1 else rank

    def _parted_runs(self, node: Node, runs: Sequence[str], pod: Json | None) -> dict[str, Rank]:
        """How the runs ended that this process saw on a pod that has since gone, and taken their journals with it."""
        last, now = self._asked.get(node.id), time.time()
        is_same = last is not None and pod is not None and pod["metadata"]["uid"] == last.pod["metadata"]["uid"]
        is_there = is_same and pod is not None and (is_shutting_down(pod, now) or not has_ended(pod))
        if last and not is_there:
            claimed = {key: each for key, each in last.report.ranks.items() if each.stage and key in runs}
            if claimed:
                site, seen = self._site(node), pod if pod and is_same else last.pod
                facts = site.eviction_of(seen), site.has_machine_of(seen), now
                self._parted[node.id] = {key: after_parting(each, seen, *facts) for key, each in claimed.items()}
            self._asked.pop(node.id, None)
        return {key: each for key, each in self._parted.get(node.id, {}).items() if key in runs}

    def _ask(self, node: Node, runs: Sequence[str], pod: Json, trust_for: float) -> Finding:
        """An exec costs far more than a list, so a report in which nothing is under way is used for a while."""
        now, last = time.monotonic(), self._asked.get(node.id)
        if last and incarnation(last.pod) == incarnation(pod) and last.report.ranks.keys() == set(runs):
            is_steady = all(
                rank.over or (rank.stage is Stage.RUNNING and not rank.ending) for rank in last.report.ranks.values()
            )
            if last.at > self._used.get(node.id, 0) and now - last.at < (trust_for if is_steady else 0.2):
                return last.report
        found = probe(PodShell(self._site(node).api, lambda: pod["metadata"]["name"]), {node: runs})[node]
        if isinstance(found, NodeReport):
            self._failing.pop(node.id, None)
            self._asked[node.id] = _Asked(now, pod, found)
        return found
