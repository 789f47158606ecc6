"""What a Service's front is told of each replica, and what follows from the front's report on it."""

from collections.abc import Iterator

from skyctl.model.observed import Absent, Present, Rank
from skyctl.model.resource import Accepted, Status, Wait
from skyctl.model.traffic import Backend, Load, Traffic
from skyctl.model.unit import Run, Unit
from skyctl.reconcile.kinds.shared import autoscale, specs
from skyctl.reconcile.kinds.shared.endings import LOSSES
from skyctl.reconcile.kinds.shared.replica_set import ReplicaSet
from skyctl.spec.models.infra import KUBERNETES
from skyctl.spec.models.scaling import ServiceSettings
from skyctl.spec.values import duration_text, seconds_in

_NEW_PROBE_SECONDS = 5  # that a serving replica is given to pass a changed probe, beyond the probe's timeout


def _running(replica_set: ReplicaSet, number: int) -> tuple[Unit, Run] | None:
    world = replica_set.step.world
    for run in world.runs_of(replica_set.all[number].address):
        unit = world.unit_under(run)
        if run.is_live and run.delivered and not run.stop_reason and unit and unit.nodes and unit.nodes[0].address:
            return unit, run
    return None


def in_service(replica_set: ReplicaSet) -> list[int]:
    return [number for number, post in replica_set.posts.items() if not post.draining_since]


def is_on_spot(replica_set: ReplicaSet, number: int) -> bool:
    member = replica_set.all[number].accepted.member
    return member is not None and member.is_spot


def capacity(replica_set: ReplicaSet, number: int, settings: ServiceSettings) -> float:
    units = replica_set.step.world.machines_of(replica_set.all[number].address)
    return autoscale.capacity_of(settings.replica_policy, units[0].shares[0].gpus if units else ())


def load_of(number: int, traffic: Traffic) -> Load:
    return traffic.loads.get(f"r{number}", Load())


def backends(replica_set: ReplicaSet, settings: ServiceSettings) -> Iterator[Backend]:
    """A replica is listed during its setup, so that it gets requests when it is ready, with no driver about."""
    for number, post in replica_set.posts.items():
        if not (found := _running(replica_set, number)) or post.probe is None:
            continue
        unit, run = found
        is_listed = any(backend.unit == unit.id for backend in replica_set.step.fleet.routes.backends)
        is_reachable = settings.is_in_cluster == (unit.provider == KUBERNETES)
        if is_reachable and (is_listed or run.status is Status.RUNNING or replica_set.all[number].wait is Wait.NODES):
            weight = 0 if post.draining_since or post.is_withheld else capacity(replica_set, number, settings)
            place = unit.id, unit.nodes[0].address, run.port
            yield Backend(f"r{number}", *place, post.probe, weight, post.is_canary)
            if post.next_probe:
                yield Backend(f"r{number}n{post.next_probe.key}", *place, post.next_probe, 0)


def give_probes(replica_set: ReplicaSet, traffic: Traffic | None) -> None:
    """Each replica is probed as its own version says."""
    step = replica_set.step
    for number, post in replica_set.posts.items():
        basis = replica_set.basis
        if basis and replica_set.all[number].accepted.version == basis.version and not post.draining_since:
            wanted = specs.probe_in(basis.content, basis.version)
        else:
            wanted = post.probe or specs.probe_in(step.accepted.content, replica_set.all[number].accepted.version)
        tried = traffic.loads.get(f"r{number}n{wanted.key}") if traffic else None
        if wanted == post.probe or not post.is_ready or (tried and tried.is_ready):
            replica_set.mark(number, probe=wanted, next_probe=None, next_probe_since=0)
        elif post.next_probe != wanted or not tried:
            replica_set.mark(number, next_probe=wanted, next_probe_since=step.now)
        elif step.has_passed(post.next_probe_since + wanted.timeout + _NEW_PROBE_SECONDS):
            replica_set.fail(f"replica {number} serves, but does not pass the new readiness probe: {tried.note}")


def take_report(replica_set: ReplicaSet, settings: ServiceSettings, traffic: Traffic) -> None:
    now = replica_set.step.now
    for number, post in list(replica_set.posts.items()):
        load = load_of(number, traffic)
        if post.draining_since:
            if not load.in_flight or replica_set.step.has_passed(
                post.draining_since + seconds_in(settings.update.drain)
            ):
                replica_set.dismiss(number, post.fault)
            continue
        found = _running(replica_set, number)
        has_started = found is not None and found[1].status is Status.RUNNING
        is_ready = has_started and load.is_ready
        if is_ready and not post.was_ready:
            replica_set.step.note(misses=0)
        replica_set.mark(
            number,
            started_at=post.started_at or (now if has_started else 0),
            is_ready=is_ready,
            was_ready=post.was_ready or is_ready,
            unready_since=(post.unready_since or now) if post.was_ready and not is_ready else 0,
            note=load.note if has_started and not is_ready else "",
        )
        if found and _is_lost(replica_set, found[1]):
            continue  # its own step records that, and it is replaced with no blame on its version
        if fault := _fault(replica_set, number, found[1].port if found else 0):
            replica_set.take_failure(number, fault)
            replica_set.mark(number, fault=fault)
            drain(replica_set, number)


def _is_lost(replica_set: ReplicaSet, run: Run) -> bool:
    view = replica_set.step.situation.views.get(run.unit)
    if not isinstance(view, Present):
        return isinstance(view, Absent)
    return not view.is_whole or any(r and r.ranks.get(run.id, Rank()).ending in LOSSES for r in view.reports)


def drain(replica_set: ReplicaSet, number: int) -> None:
    replica_set.mark(number, draining_since=replica_set.step.now, is_ready=False, unready_since=0, note="")


def _fault(replica_set: ReplicaSet, number: int, port: int) -> str:
    step, post, replica = replica_set.step, replica_set.posts[number], replica_set.all[number]
    settings = specs.service_in(_spec_of(replica_set, number).content).service
    probe = settings.readiness_probe
    why = f" ({post.note})" if post.note else ""
    delay, patience = probe.initial_delay_seconds, probe.consecutive_failure_threshold_timeout
    if post.unready_since and step.has_passed(post.unready_since + patience):
        return f"it failed its readiness probe for {duration_text(round(patience))}{why}"
    if post.started_at and not post.was_ready and step.has_passed(post.started_at + delay):
        within = f"within its `initial_delay_seconds` of {duration_text(round(delay))}"
        return f"it was not ready on port {port} {within}{why}"
    # While an old version serves, a new one that finds no room must not keep the rollout open for ever.
    is_stuck = (
        replica_set.is_on_trial and step.fleet.stable and replica_set.is_new(number) and replica.wait is Wait.QUEUE
    )
    falls_back = settings.replica_policy.dynamic_ondemand_fallback and step.fleet.sold_out_for == step.accepted.version
    has_stand_in = falls_back and is_on_spot(replica_set, number)  # which is held to this in its place
    if is_stuck and not (has_stand_in or replica_set.leaving) and step.has_passed(post.created_at + delay):
        fix = "to make room by stopping an old replica first, set `service.update.max_unavailable`"
        return f"it spent {duration_text(round(delay))} {replica.progress.message}; {fix}"
    return ""


def _spec_of(replica_set: ReplicaSet, number: int) -> Accepted:
    stable, accepted = replica_set.step.fleet.stable, replica_set.step.accepted
    version = replica_set.all[number].accepted.version
    return stable if stable and version == stable.version != accepted.version else accepted
