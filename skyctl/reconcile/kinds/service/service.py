"""A Service keeps enough ready replicas behind its ingress, and moves them from one version to the next.

Load, probes and a canary's counters all come in the view of its ingress. So its step is woken by a change in the view
of any member's unit, and otherwise only at the deadlines that it names.
"""

from dataclasses import replace

from skyctl.model.member import CanaryStep, Member, MemberStatus, Role
from skyctl.model.reason import Reason
from skyctl.model.resource import Accepted, Status, Wait
from skyctl.model.traffic import Traffic
from skyctl.model.words import counted
from skyctl.reconcile.kinds.service import replicas, rollout
from skyctl.reconcile.kinds.service.ingress import Ingress
from skyctl.reconcile.kinds.service.replicas import in_service, is_on_spot
from skyctl.reconcile.kinds.service.rollout import Moves, Replica, Size
from skyctl.reconcile.kinds.shared import autoscale, specs
from skyctl.reconcile.kinds.shared.replica_set import ReplicaSet, delete
from skyctl.reconcile.kinds.shared.step_types import ReplicaSetStep
from skyctl.spec.models.scaling import ServiceSettings


def advance(step: ReplicaSetStep) -> None:
    if step.accepted.deleting:
        delete(step)
        return
    replica_set = ReplicaSet(step, Role.REPLICA)
    _avoid_preempted_zones(replica_set)
    replica_set.drop_ended()
    ingress = Ingress(replica_set)
    settings, traffic = ingress.settings, ingress.traffic
    replicas.give_probes(replica_set, traffic)
    if traffic:
        replicas.take_report(replica_set, settings, traffic)
    target = _target(replica_set, settings, traffic)
    if traffic:
        _roll(replica_set, settings, target, traffic)
    elif replica_set.basis is None:
        for number in list(replica_set.statuses):
            replica_set.remove(number)
    percent = _canary_percent(replica_set, settings)
    ingress.publish(list(replicas.backends(replica_set, settings)), percent)
    replica_set.save()
    ready = sum(known.is_ready and replica_set.is_new(number) for number, known in replica_set.statuses.items())
    replica_set.show_status(target, ready, _doing(replica_set, settings, percent))
    if step.progress.status is Status.READY and _fallbacks_keep_spot_out(replica_set, settings):
        fix = "to make room by stopping an on-demand fallback first, set `service.update.max_unavailable`"
        step.progress = replace(step.progress, message=f"{step.progress.message}; {fix}")
    ingress.amend_status()


def _avoid_preempted_zones(replica_set: ReplicaSet) -> None:
    if specs.service_in(replica_set.step.accepted.content).service.replica_policy.spot_placer:
        for replica in (
            replica_set.all[number] for number in replica_set.statuses if replica_set.all[number].outcome is Status.LOST
        ):
            for unit in replica_set.step.world.machines_of(replica.address):
                replica_set.step.avoid(unit.infra)


def _target(replica_set: ReplicaSet, settings: ServiceSettings, traffic: Traffic | None) -> int:
    step, policy = replica_set.step, settings.replica_policy
    if replica_set.basis is None:
        return 0
    if traffic and not step.world.is_frozen(step.resource.address):
        capacities = [replicas.capacity(replica_set, number, settings) for number in in_service(replica_set)]
        scale = autoscale.scale_service(
            step.record.scale, policy, traffic.recent, traffic.in_flight, capacities, step.now
        )
        step.record = replace(step.record, scale=scale)
        if scale.leaning:
            step.wake_at(autoscale.moves_at(scale, policy))
    target = min(max(step.record.scale.target, policy.min_replicas), policy.most) + policy.num_overprovision
    # Even at zero, a new version has to show that it works before it takes the place of one that did.
    return max(target, 1) if replica_set.is_unproven and step.record.stable and policy.most else target


def _has_old(replica_set: ReplicaSet) -> bool:
    return not all(replica_set.is_new(number) for number in in_service(replica_set))


def _note_if_sold_out(replica_set: ReplicaSet) -> None:
    """Records that a rollout has found no spot capacity, or each new try would drain the starting fallbacks."""
    spot = (
        replica_set.all[number]
        for number in in_service(replica_set)
        if replica_set.is_new(number) and is_on_spot(replica_set, number)
    )
    if not (
        replica_set.basis and (_has_old(replica_set) or (replica_set.is_unproven and replica_set.step.record.stable))
    ):
        replica_set.step.record = replace(replica_set.step.record, sold_out_for="")
    elif any(replica.wait is Wait.QUEUE and not replica.progress.is_over_budget for replica in spot):
        replica_set.step.record = replace(replica_set.step.record, sold_out_for=replica_set.basis.version)


def _size(replica_set: ReplicaSet, basis: Accepted | None, settings: ServiceSettings, target: int) -> Size:
    if basis is None or not any(item.use_spot for item in basis.content.task.resources.candidates):
        return Size(target, 0, target)
    # Old replicas spare an update the cost of on-demand fallbacks, unless it cannot go on without them.
    covering = [
        n
        for n in in_service(replica_set)
        if replica_set.is_new(n) or replica_set.step.record.sold_out_for != basis.version
    ]
    ready_spot = sum(replica_set.statuses[number].is_ready and is_on_spot(replica_set, number) for number in covering)
    spot, on_demand = autoscale.spot_split(settings.replica_policy, target, ready_spot)
    # A rollout needs `max_unavailable` for itself.
    is_rolling = _has_old(replica_set) or replica_set.step.record.sold_out_for
    may_be_short = settings.update.max_unavailable > 0 and not is_rolling
    gives_way = spot > ready_spot and may_be_short and _fallbacks_keep_spot_out(replica_set, settings)
    return Size(target - gives_way, spot, on_demand - gives_way)


def _fallbacks_keep_spot_out(replica_set: ReplicaSet, settings: ServiceSettings) -> bool:
    """Fallbacks stay until spot replicas are ready, and those cannot start while the fallbacks hold the budget."""
    policy = settings.replica_policy
    serving = [number for number in in_service(replica_set) if replica_set.is_new(number)]
    spot = [replica_set.all[number] for number in serving if is_on_spot(replica_set, number)]
    return policy.dynamic_ondemand_fallback and any(replica.progress.is_over_budget for replica in spot)


def _roll(replica_set: ReplicaSet, settings: ServiceSettings, target: int, traffic: Traffic) -> None:
    step = replica_set.step
    _judge_canary(replica_set, settings, target, traffic)
    stable = step.record.stable
    for number in in_service(replica_set):
        known, version = replica_set.statuses[number], replica_set.all[number].accepted.version
        is_abandoned = not replica_set.is_new(number) and not (stable and version == stable.version)
        if is_abandoned and (known.is_withheld or known.is_canary or replica_set.basis is None):
            replicas.drain(replica_set, number)
    _note_if_sold_out(replica_set)
    basis = replica_set.basis
    moves = _moves(replica_set, settings, _size(replica_set, basis, settings, target))
    for number in moves.drain:
        replicas.drain(replica_set, number)
    if basis:
        for is_spot in moves.start:
            _add_replica(replica_set, basis, is_spot)
    if stable:
        for _ in range(moves.start_old):
            _add_replica(replica_set, stable, is_spot=False)
    for number in in_service(replica_set):
        is_new = replica_set.is_new(number)
        replica_set.statuses[number] = replace(
            replica_set.statuses[number], is_withheld=is_new and moves.withhold, is_canary=is_new and moves.is_canary
        )
    statuses = [(replica_set.is_new(number), replica_set.statuses[number]) for number in in_service(replica_set)]
    ready = sum(is_new and known.is_ready for is_new, known in statuses)
    is_complete = ready >= target and all(is_new and not known.next_probe for is_new, known in statuses)
    if basis is step.accepted and (is_complete if stable else ready):
        step.record = replace(step.record, stable=basis, canary=None)


def _moves(replica_set: ReplicaSet, settings: ServiceSettings, size: Size) -> Moves:
    update = settings.update
    serving = [
        Replica(
            n,
            replica_set.is_new(n),
            replica_set.statuses[n].is_ready,
            replica_set.statuses[n].was_ready,
            is_on_spot(replica_set, n),
        )
        for n in in_service(replica_set)
    ]
    if percent := _canary_percent(replica_set, settings):
        return rollout.canary(serving, size, percent)
    if update.strategy == "blue_green" and replica_set.is_unproven:
        return rollout.blue_green(serving, size)
    leaving = (
        len(replica_set.statuses)
        - len(serving)
        + sum(item.status is not Status.UNKNOWN for item in replica_set.leaving)
    )
    surge = update.max_surge or int(not update.max_unavailable)
    return rollout.rolling(serving, leaving, size, surge, update.max_unavailable)


def _canary_percent(replica_set: ReplicaSet, settings: ServiceSettings) -> int:
    at, steps = replica_set.step.record.canary, settings.update.canary.steps
    return steps[at.index] if at and at.index < len(steps) and replica_set.is_unproven else 0


def _judge_canary(replica_set: ReplicaSet, settings: ServiceSettings, target: int, traffic: Traffic) -> None:
    step = replica_set.step
    has_old = any(
        replica_set.statuses[number].was_ready and not replica_set.is_new(number) for number in in_service(replica_set)
    )
    if settings.update.strategy == "canary" and replica_set.is_unproven and step.record.stable and has_old:
        step.record = replace(step.record, canary=step.record.canary or CanaryStep())
    at, percent = step.record.canary, _canary_percent(replica_set, settings)
    if at is None or not percent or step.record.routes.canary_percent != percent:
        return
    canaries = [number for number in in_service(replica_set) if replica_set.is_new(number)]
    ready = sum(replica_set.statuses[number].is_ready for number in canaries)
    loads = [replicas.load_of(number, traffic) for number in canaries]
    if at.since or ready >= rollout.canary_count(Size(target, 0, target), percent):
        counters = sum(load.requests for load in loads), sum(load.errors for load in loads)
        verdict = rollout.judged(at, settings.update.canary, *counters, step.now)
        if isinstance(verdict, str):
            replica_set.fail(verdict, Reason.CANARY_FAILED)
            for number in canaries:  # so that their logs are kept
                replica_set.statuses[number] = replace(replica_set.statuses[number], fault=verdict)
        else:
            step.record = replace(step.record, canary=verdict)
            if step.now < (ends_at := rollout.interval_ends_at(verdict, settings.update.canary)):
                step.wake_at(ends_at)  # after that, only more requests can change the verdict


def _add_replica(replica_set: ReplicaSet, basis: Accepted, is_spot: bool) -> None:
    port = specs.service_in(basis.content).declared_port or specs.DEFAULT_PORT
    member = Member(Role.REPLICA, port=port, is_port_fixed=specs.has_fixed_port(basis.content), is_spot=is_spot)
    replica_set.add(basis, member, MemberStatus(replica_set.step.now, specs.probe_in(basis.content, basis.version)))


def _doing(replica_set: ReplicaSet, settings: ServiceSettings, percent: int) -> str:
    needed = settings.update.canary.min_requests
    until = f" until it has answered {counted(needed, 'request')}" if needed else ""
    old = sum(not replica_set.is_new(number) for number in in_service(replica_set))
    draining = len(replica_set.statuses) - len(in_service(replica_set))
    parts = [
        f"canary at {percent}%{until}" if percent else "",
        f"{old} old" if old else "",
        f"{draining} draining" if draining else "",
        "trying the new probe" if any(known.next_probe for known in replica_set.statuses.values()) else "",
    ]
    return ", ".join(filter(None, parts))
