"""The part of `status` that is about units, and about the members of a Service, a Pool or a sweep."""

from collections.abc import Mapping
from typing import Any

from skyctl.model.member import Post, Role
from skyctl.model.observed import Present, View
from skyctl.model.resource import Fleet, Resource, Status
from skyctl.model.traffic import Traffic
from skyctl.model.unit import AnyUnit, Unit, endpoints_of
from skyctl.model.world import World

Json = dict[str, Any]


def unit_json(unit: AnyUnit) -> Json:
    machines = unit if isinstance(unit, Unit) else None
    rental = machines.rental if machines else None
    nodes = [
        {"id": node.id, "address": node.address, "home": node.home, "gpus": [gpu.id for gpu in share.gpus]}
        for node, share in (zip(machines.nodes, machines.shares, strict=False) if machines else ())
    ]
    return {
        "id": unit.id,
        "infra": unit.infra,
        "instance_type": rental and rental.instance_type,
        "spot": bool(rental and rental.is_spot),
        "hourly_cost": unit.hourly_cost,
        "status": unit.phase.value,
        "nodes": nodes,
        "endpoints": list(endpoints_of(unit)),
        "reached_by": list(machines.reached_by) if machines else [],
    }


def members_json(owner: Resource, world: World, views: Mapping[str, View], in_detail: bool) -> Json:
    if calendar := owner.progress.calendar:
        ticks = sorted(world.members_of(owner.address), key=lambda tick: tick.address)
        rows = [{"address": t.address, "status": t.status.value, "message": t.progress.message} for t in ticks]
        return {"next_tick": calendar.next, "ticks": rows}
    if (owner.role and not owner.progress.tally) or not owner.accepted.version:
        return {}
    if owner.kind == "job":
        return {"tally": dict(owner.progress.tally)} | ({"trials": _trials(owner, world)} if in_detail else {})
    fleet, members = owner.progress.fleet or Fleet(), world.members_of(owner.address)
    numbered = {m.accepted.member.number: m for m in members if m.accepted.member and m.accepted.member.number}
    front = next((m for role in (Role.GATEWAY, Role.ENDPOINT) for m in members if m.role is role), None)
    seen = (views.get(unit.id) for unit in world.units_of(front.address)) if front else ()
    traffic = next((view.traffic for view in seen if isinstance(view, Present)), None)
    rows = [_numbered(numbered[number], fleet.posts.get(number), traffic, world) for number in sorted(numbered)]
    units = [unit_json(unit) | {"status": row["status"]} for row in rows for unit in world.units_of(row["address"])]
    common = {
        "units": units,
        "version": owner.accepted.version,
        "stable_version": fleet.stable and fleet.stable.version,
    }
    if owner.kind == "pool":
        return common | {"workers": rows}
    gateway = front and _front(front, traffic, world)
    return common | {"replicas": rows, "endpoint": next(iter(fleet.endpoints), None), "gateway": gateway}


def _numbered(member: Resource, post: Post | None, traffic: Traffic | None, world: World) -> Json:
    status, message = str(member.status), member.progress.message
    if post and post.draining_since:
        status, message = "DRAINING", post.fault
    elif post and member.status in (Status.RUNNING, Status.UP):
        waiting = "DRAINING" if member.role is Role.WORKER else "NOT_READY" if post.was_ready else "STARTING"
        status, message = "READY" if post.is_ready else waiting, "canary" if post.is_canary else post.note
    row = {"address": member.address, "status": status, "message": message, "version": member.accepted.version}
    if member.role is Role.WORKER:
        tenants = (run for unit in world.units_of(member.address) for run in world.runs_on(unit.id) if run.is_live)
        return row | {"jobs": sorted(run.address for run in tenants if run.address != member.address)}
    load = traffic.loads.get(f"r{member.address.rpartition('/')[2]}") if traffic else None
    port = next((run.port for run in world.runs_of(member.address) if run.is_live), None)
    return row | {"port": port} | {key: load and getattr(load, key) for key in ("in_flight", "requests", "errors")}


def _front(front: Resource, traffic: Traffic | None, world: World) -> Json:
    return {
        "address": front.address,
        "type": (front.accepted.member and front.accepted.member.gateway) or "native",
        "status": front.status.value,
        "units": [unit_json(unit) for unit in world.units_of(front.address)],
        "in_flight": traffic and traffic.in_flight,
        "requests_in_last_minute": traffic and traffic.recent,
    }


def _trials(sweep: Resource, world: World) -> list[Json]:
    from skyctl.reconcile.kinds.shared.specs import trials_in  # slow to import, and the overview needs none of it

    rows = []
    for name, trial in trials_in(sweep.accepted.content.spec).items():
        member = world.resources.get(address := f"{sweep.address}/{name}")
        own = member if member and not (member.outcome and member.is_due_in(sweep)) else None
        rows.append(
            {
                "address": address,
                "values": trial.values,
                "rank": trial.rank,
                "status": (own.status if own else Status.PENDING).value,
                "message": own.progress.message if own else "",
                "attempts": member.progress.attempts if member else 0,
            }
        )
    return rows
