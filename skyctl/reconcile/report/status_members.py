"""The part of `status` that is about units, and about the members of a Service, a Pool or a sweep."""

from collections.abc import Mapping
from typing import Any

from skyctl.model.kind import Kind
from skyctl.model.member import MemberStatus, Role
from skyctl.model.observed import Present, View
from skyctl.model.resource import ReplicaSetStatus, Resource, Status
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
    if calendar := owner.calendar:
        ticks = sorted(world.members_of(owner.address), key=lambda tick: tick.address)
        rows = [{"address": t.address, "status": t.status.value, "message": t.progress.message} for t in ticks]
        return {"next_tick": calendar.next, "ticks": rows}
    if (owner.role and not owner.tally) or not owner.accepted.version:
        return {}
    if owner.kind is Kind.JOB:
        return {"tally": dict(owner.tally)} | ({"trials": _trials(owner, world)} if in_detail else {})
    record, members = owner.replica_set or ReplicaSetStatus(), world.members_of(owner.address)
    numbered = {m.accepted.member.number: m for m in members if m.accepted.member and m.accepted.member.number}
    ingress = next((m for role in (Role.GATEWAY, Role.ENDPOINT) for m in members if m.role is role), None)
    seen = (views.get(unit.id) for unit in world.units_of(ingress.address)) if ingress else ()
    traffic = next((view.traffic for view in seen if isinstance(view, Present)), None)
    rows = [_numbered(numbered[number], record.members.get(number), traffic, world) for number in sorted(numbered)]
    units = [unit_json(unit) | {"status": row["status"]} for row in rows for unit in world.units_of(row["address"])]
    common = {
        "units": units,
        "version": owner.accepted.version,
        "stable_version": record.stable and record.stable.version,
    }
    if owner.kind is Kind.POOL:
        return common | {"workers": rows}
    gateway = ingress and _ingress(ingress, traffic, world)
    return common | {"replicas": rows, "endpoint": next(iter(record.endpoints), None), "gateway": gateway}


def _numbered(member: Resource, member_status: MemberStatus | None, traffic: Traffic | None, world: World) -> Json:
    status, message = str(member.status), member.progress.message
    if member_status and member_status.draining_since:
        status, message = "DRAINING", member_status.fault
    elif member_status and member.status in (Status.RUNNING, Status.UP):
        waiting = "DRAINING" if member.role is Role.WORKER else "NOT_READY" if member_status.was_ready else "STARTING"
        status, message = (
            "READY" if member_status.is_ready else waiting,
            "canary" if member_status.is_canary else member_status.note,
        )
    row = {"address": member.address, "status": status, "message": message, "version": member.accepted.version}
    if member.role is Role.WORKER:
        tenants = (run for unit in world.units_of(member.address) for run in world.runs_on(unit.id) if run.is_live)
        return row | {"jobs": sorted(run.address for run in tenants if run.address != member.address)}
    load = traffic.loads.get(f"r{member.address.rpartition('/')[2]}") if traffic else None
    port = next((run.port for run in world.runs_of(member.address) if run.is_live), None)
    return row | {"port": port} | {key: load and getattr(load, key) for key in ("in_flight", "requests", "errors")}


def _ingress(ingress: Resource, traffic: Traffic | None, world: World) -> Json:
    return {
        "address": ingress.address,
        "type": (ingress.accepted.member and ingress.accepted.member.gateway) or "native",
        "status": ingress.status.value,
        "units": [unit_json(unit) for unit in world.units_of(ingress.address)],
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
                "attempts": member.attempts if member else 0,
            }
        )
    return rows
