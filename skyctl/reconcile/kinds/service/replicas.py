"""What a Service's front is told of each replica, and what follows from the front's report on it."""

from collections.abc import Iterator

from skyctl.model.observed import Absent, Present, Rank
from skyctl.model.resource import Accepted, Status, Wait
from skyctl.model.traffic import Backend, Load, Traffic
from skyctl.model.unit import Run, Unit
from skyctl.reconcile.kinds.shared import autoscale, specs
from skyctl.reconcile.kinds.shared.endings import LOSSES
from skyctl.reconcile.kinds.shared.replica_set import Crew
from skyctl.spec.models.infra import KUBERNETES
from skyctl.spec.models.scaling import ServiceSettings
from skyctl.spec.values import duration_text, seconds_in

_NEW_PROBE_SECONDS = 5  # that a serving replica is given to pass a changed probe, beyond the probe's timeout


def _running(crew: Crew, number: int) -> tuple[Unit, Run] | None:
    world = crew.step.world
    for run in world.runs_of(crew.all[number].address):
        unit = world.units.get(run.unit)
        if run.is_live and run.delivered and not run.stop_reason and unit and unit.nodes and unit.nodes[0].address:
            return unit, run
    return None


def in_service(crew: Crew) -> list[int]:
    return [number for number, post in crew.posts.items() if not post.draining_since]


def is_on_spot(crew: Crew, number: int) -> bool:
    member = crew.all[number].accepted.member
    return member is not None and member.is_spot


def capacity(crew: Crew, number: int, settings: ServiceSettings) -> float:
    units = crew.step.world.units_of(crew.all[number].address)
    return autoscale.capacity_of(settings.replica_policy, units[0].shares[0].gpus if units else ())


def load_of(number: int, traffic: Traffic) -> Load:
    return traffic.loads.get(f"r{number}", Load())


def backends(crew: Crew, settings: ServiceSettings) -> Iterator[Backend]:
    """A replica is listed during its setup, so that it gets requests when it is ready, with no driver about."""
    for number, post in crew.posts.items():
        if not (found := _running(crew, number)) or post.probe is None:
            continue
        unit, run = found
        is_listed = any(backend.unit == unit.id for backend in crew.step.fleet.routes.backends)
        is_reachable = settings.is_in_cluster == (unit.provider == KUBERNETES)
        if is_reachable and (is_listed or run.status is Status.RUNNING or crew.all[number].wait is Wait.NODES):
            weight = 0 if post.draining_since or post.is_withheld else capacity(crew, number, settings)
            place = unit.id, unit.nodes[0].address, run.port
            yield Backend(f"r{number}", *place, post.probe, weight, post.is_canary)
            if post.next_probe:
                yield Backend(f"r{number}n{post.next_probe.key}", *place, post.next_probe, 0)


def give_probes(crew: Crew, traffic: Traffic | None) -> None:
    """Each replica is probed as its own version says."""
    step = crew.step
    for number, post in crew.posts.items():
        basis = crew.basis
        if basis and crew.all[number].accepted.version == basis.version and not post.draining_since:
            wanted = specs.probe_in(basis.content, basis.version)
        else:
            wanted = post.probe or specs.probe_in(step.accepted.content, crew.all[number].accepted.version)
        tried = traffic.loads.get(f"r{number}n{wanted.key}") if traffic else None
        if wanted == post.probe or not post.is_ready or (tried and tried.is_ready):
            crew.mark(number, probe=wanted, next_probe=None, next_probe_since=0)
        elif post.next_probe != wanted or not tried:
            crew.mark(number, next_probe=wanted, next_probe_since=step.now)
        elif step.now - post.next_probe_since > wanted.timeout + _NEW_PROBE_SECONDS:
            crew.fail(f"replica {number} serves, but does not pass the new readiness probe: {tried.note}")


def take_report(crew: Crew, settings: ServiceSettings, traffic: Traffic) -> None:
    now = crew.step.now
    for number, post in list(crew.posts.items()):
        load = load_of(number, traffic)
        if post.draining_since:
            if not load.in_flight or now - post.draining_since >= seconds_in(settings.update.drain):
                crew.dismiss(number, post.fault)
            continue
        found = _running(crew, number)
        has_started = found is not None and found[1].status is Status.RUNNING
        is_ready = has_started and load.is_ready
        if is_ready and not post.was_ready:
            crew.step.note(misses=0)
        crew.mark(
            number,
            started_at=post.started_at or (now if has_started else 0),
            is_ready=is_ready,
            was_ready=post.was_ready or is_ready,
            unready_since=(post.unready_since or now) if post.was_ready and not is_ready else 0,
            note=load.note if has_started and not is_ready else "",
        )
        if found and _is_lost(crew, found[1]):
            continue  # its own step records that, and it is replaced with no blame on its version
        if fault := _fault(crew, number, found[1].port if found else 0):
            crew.take_failure(number, fault)
            crew.mark(number, fault=fault)
            drain(crew, number)


def _is_lost(crew: Crew, run: Run) -> bool:
    view = crew.step.situation.views.get(run.unit)
    if not isinstance(view, Present):
        return isinstance(view, Absent)
    return not view.is_whole or any(r and r.ranks.get(run.id, Rank()).ending in LOSSES for r in view.reports)


def drain(crew: Crew, number: int) -> None:
    crew.mark(number, draining_since=crew.step.now, is_ready=False, unready_since=0, note="")


def _fault(crew: Crew, number: int, port: int) -> str:
    step, post, replica = crew.step, crew.posts[number], crew.all[number]
    settings = specs.service_in(_spec_of(crew, number).content).service
    probe = settings.readiness_probe
    why = f" ({post.note})" if post.note else ""
    delay, patience = probe.initial_delay_seconds, probe.consecutive_failure_threshold_timeout
    if post.unready_since and step.now - post.unready_since > patience:
        return f"it failed its readiness probe for {duration_text(round(patience))}{why}"
    if post.started_at and not post.was_ready and step.now - post.started_at > delay:
        within = f"within its `initial_delay_seconds` of {duration_text(round(delay))}"
        return f"it was not ready on port {port} {within}{why}"
    # While an old version serves, a new one that finds no room must not keep the rollout open for ever.
    is_stuck = crew.is_on_trial and step.fleet.stable and crew.is_new(number) and replica.wait is Wait.QUEUE
    falls_back = settings.replica_policy.dynamic_ondemand_fallback and step.fleet.sold_out_for == step.accepted.version
    has_stand_in = falls_back and is_on_spot(crew, number)  # which is held to this in its place
    if is_stuck and not (has_stand_in or crew.leaving) and step.now - post.created_at > delay:
        fix = "to make room by stopping an old replica first, set `service.update.max_unavailable`"
        return f"it spent {duration_text(round(delay))} {replica.progress.message}; {fix}"
    return ""


def _spec_of(crew: Crew, number: int) -> Accepted:
    stable, accepted = crew.step.fleet.stable, crew.step.accepted
    version = crew.all[number].accepted.version
    return stable if stable and version == stable.version != accepted.version else accepted
