"""A Service keeps enough ready replicas behind its front, and moves them from one version to the next."""

from skyctl.model.member import CanaryStep, Member, Post, Role
from skyctl.model.resource import Accepted, Status, Wait
from skyctl.model.traffic import Traffic
from skyctl.model.words import counted
from skyctl.reconcile.kinds.service import replicas, rollout
from skyctl.reconcile.kinds.service.ingress import Front
from skyctl.reconcile.kinds.service.replicas import in_service, is_on_spot
from skyctl.reconcile.kinds.service.rollout import Moves, Replica, Size
from skyctl.reconcile.kinds.shared import autoscale, members, specs
from skyctl.reconcile.kinds.shared.replica_set import Crew
from skyctl.reconcile.kinds.shared.step import Step
from skyctl.spec.models.scaling import ServiceSettings


def advance(step: Step) -> None:
    if step.accepted.deleting:
        members.delete_owner(step)
        return
    crew = Crew(step, Role.REPLICA)
    _shun_the_preempted(crew)
    crew.count_the_dead()
    front = Front(crew)
    settings, traffic = front.settings, front.traffic
    replicas.give_probes(crew, traffic)
    if traffic:
        replicas.take_report(crew, settings, traffic)
    target = _target(crew, settings, traffic)
    if traffic:
        _roll(crew, settings, target, traffic)
    elif crew.basis is None:
        for number in list(crew.posts):
            crew.dismiss(number)
    percent = _canary_percent(crew, settings)
    front.publish(list(replicas.backends(crew, settings)), percent)
    crew.save()
    ready = sum(post.is_ready and crew.is_new(number) for number, post in crew.posts.items())
    crew.say(target, ready, _doing(crew, settings, percent))
    if step.progress.status is Status.READY and _stand_ins_keep_spot_out(crew, settings):
        fix = "to make room by stopping a stand-in first, set `service.update.max_unavailable`"
        step.note(message=f"{step.progress.message}; {fix}")
    front.amend_status()


def _shun_the_preempted(crew: Crew) -> None:
    if specs.service_in(crew.step.accepted.content).service.replica_policy.spot_placer:
        for replica in (crew.all[number] for number in crew.posts if crew.all[number].outcome is Status.LOST):
            for unit in crew.step.world.units_of(replica.address):
                crew.step.shun(unit)


def _target(crew: Crew, settings: ServiceSettings, traffic: Traffic | None) -> int:
    step, policy = crew.step, settings.replica_policy
    if crew.basis is None:
        return 0
    if traffic and not step.world.is_frozen(step.resource.address):
        capacities = [replicas.capacity(crew, number, settings) for number in in_service(crew)]
        scale = autoscale.scale_service(
            step.fleet.scale, policy, traffic.recent, traffic.in_flight, capacities, step.now
        )
        step.note_fleet(scale=scale)
    target = min(max(step.fleet.scale.target, policy.min_replicas), policy.most) + policy.num_overprovision
    # Even at zero, a new version has to show that it works before it takes the place of one that did.
    return max(target, 1) if crew.is_on_trial and step.fleet.stable and policy.most else target


def _has_old(crew: Crew) -> bool:
    return not all(crew.is_new(number) for number in in_service(crew))


def _note_if_sold_out(crew: Crew) -> None:
    """It is remembered, or each new try for spot would send away the stand-ins that are still starting."""
    spot = (crew.all[number] for number in in_service(crew) if crew.is_new(number) and is_on_spot(crew, number))
    if not (crew.basis and (_has_old(crew) or (crew.is_on_trial and crew.step.fleet.stable))):
        crew.step.note_fleet(sold_out_for="")
    elif any(replica.wait is Wait.QUEUE and not replica.progress.is_over_budget for replica in spot):
        crew.step.note_fleet(sold_out_for=crew.basis.version)


def _size(crew: Crew, basis: Accepted | None, settings: ServiceSettings, target: int) -> Size:
    if basis is None or not any(item.use_spot for item in basis.content.task.resources.candidates):
        return Size(target, 0, target)
    # Old replicas spare an update the cost of stand-ins, unless it cannot go on without them.
    covering = [n for n in in_service(crew) if crew.is_new(n) or crew.step.fleet.sold_out_for != basis.version]
    ready_spot = sum(crew.posts[number].is_ready and is_on_spot(crew, number) for number in covering)
    spot, on_demand = autoscale.spot_split(settings.replica_policy, target, ready_spot)
    is_rolling = _has_old(crew) or crew.step.fleet.sold_out_for  # which uses `max_unavailable` for its own ends
    may_be_short = settings.update.max_unavailable > 0 and not is_rolling
    gives_way = spot > ready_spot and may_be_short and _stand_ins_keep_spot_out(crew, settings)
    return Size(target - gives_way, spot, on_demand - gives_way)


def _stand_ins_keep_spot_out(crew: Crew, settings: ServiceSettings) -> bool:
    """They stay until spot replicas are ready, which cannot start while they hold the budget."""
    policy, serving = settings.replica_policy, [number for number in in_service(crew) if crew.is_new(number)]
    spot = [crew.all[number] for number in serving if is_on_spot(crew, number)]
    return policy.dynamic_ondemand_fallback and any(replica.progress.is_over_budget for replica in spot)


def _roll(crew: Crew, settings: ServiceSettings, target: int, traffic: Traffic) -> None:
    step = crew.step
    _judge_canary(crew, settings, target, traffic)
    stable = step.fleet.stable
    for number in in_service(crew):
        post, version = crew.posts[number], crew.all[number].accepted.version
        is_abandoned = not crew.is_new(number) and not (stable and version == stable.version)
        if is_abandoned and (post.is_withheld or post.is_canary or crew.basis is None):
            replicas.drain(crew, number)
    _note_if_sold_out(crew)
    basis = crew.basis
    moves = _moves(crew, settings, _size(crew, basis, settings, target))
    for number in moves.drain:
        replicas.drain(crew, number)
    if basis:
        for is_spot in moves.start:
            _enlist(crew, basis, is_spot)
    if stable:
        for _ in range(moves.start_old):
            _enlist(crew, stable, is_spot=False)
    for number in in_service(crew):
        is_new = crew.is_new(number)
        crew.mark(number, is_withheld=is_new and moves.withhold, is_canary=is_new and moves.is_canary)
    posts = [(crew.is_new(number), crew.posts[number]) for number in in_service(crew)]
    ready = sum(is_new and post.is_ready for is_new, post in posts)
    is_complete = ready >= target and all(is_new and not post.next_probe for is_new, post in posts)
    if basis is step.accepted and (is_complete if stable else ready):
        step.note_fleet(stable=basis, canary=None)


def _moves(crew: Crew, settings: ServiceSettings, size: Size) -> Moves:
    update = settings.update
    serving = [
        Replica(n, crew.is_new(n), crew.posts[n].is_ready, crew.posts[n].was_ready, is_on_spot(crew, n))
        for n in in_service(crew)
    ]
    if percent := _canary_percent(crew, settings):
        return rollout.canary(serving, size, percent)
    if update.strategy == "blue_green" and crew.is_on_trial:
        return rollout.blue_green(serving, size)
    leaving = len(crew.posts) - len(serving) + sum(item.status is not Status.UNKNOWN for item in crew.leaving)
    surge = update.max_surge or int(not update.max_unavailable)
    return rollout.rolling(serving, leaving, size, surge, update.max_unavailable)


def _canary_percent(crew: Crew, settings: ServiceSettings) -> int:
    at, steps = crew.step.fleet.canary, settings.update.canary.steps
    return steps[at.index] if at and at.index < len(steps) and crew.is_on_trial else 0


def _judge_canary(crew: Crew, settings: ServiceSettings, target: int, traffic: Traffic) -> None:
    step = crew.step
    has_old = any(crew.posts[number].was_ready and not crew.is_new(number) for number in in_service(crew))
    if settings.update.strategy == "canary" and crew.is_on_trial and step.fleet.stable and has_old:
        step.note_fleet(canary=step.fleet.canary or CanaryStep())
    at, percent = step.fleet.canary, _canary_percent(crew, settings)
    if at is None or not percent or step.fleet.routes.canary_percent != percent:
        return
    canaries = [number for number in in_service(crew) if crew.is_new(number)]
    ready = sum(crew.posts[number].is_ready for number in canaries)
    loads = [replicas.load_of(number, traffic) for number in canaries]
    if at.since or ready >= rollout.canary_count(Size(target, 0, target), percent):
        counters = sum(load.requests for load in loads), sum(load.errors for load in loads)
        verdict = rollout.judged(at, settings.update.canary, *counters, step.now)
        if isinstance(verdict, str):
            crew.fail(verdict)
            for number in canaries:  # so that their logs are kept
                crew.mark(number, fault=verdict)
        else:
            step.note_fleet(canary=verdict)


def _enlist(crew: Crew, basis: Accepted, is_spot: bool) -> None:
    port = specs.service_in(basis.content).declared_port or specs.DEFAULT_PORT
    member = Member(Role.REPLICA, port=port, is_port_fixed=specs.has_fixed_port(basis.content), is_spot=is_spot)
    crew.enlist(basis, member, Post(crew.step.now, specs.probe_in(basis.content, basis.version)))


def _doing(crew: Crew, settings: ServiceSettings, percent: int) -> str:
    needed = settings.update.canary.min_requests
    until = f" until it has answered {counted(needed, 'request')}" if needed else ""
    old = sum(not crew.is_new(number) for number in in_service(crew))
    draining = len(crew.posts) - len(in_service(crew))
    parts = [
        f"canary at {percent}%{until}" if percent else "",
        f"{old} old" if old else "",
        f"{draining} draining" if draining else "",
        "trying the new probe" if any(post.next_probe for post in crew.posts.values()) else "",
    ]
    return ", ".join(filter(None, parts))
