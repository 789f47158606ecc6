"""What `status` shows: state as recorded, or as a driver would record it after one look."""

import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

from skyctl.model.change import FORMAT_VERSION
from skyctl.model.resource import Resource, Wait
from skyctl.model.unit import Marks, Phase, Run, Unit
from skyctl.model.world import World
from skyctl.reconcile.session import Session, find

_SHOWN_RUNS = 20
_NEEDS_DRIVER = {
    Wait.DRIVER: "to be started, stopped or cleaned up",
    Wait.QUEUE: "to leave the queue",
    Wait.DEPENDENCY: "to start after what it depends on",
}


def needs_driver(resource: Resource) -> str:
    """What will not happen to it until something drives (P12)."""
    if resource.wait is Wait.NODES:
        return "to record its result, and to recover it if a node is lost"
    return _NEEDS_DRIVER.get(resource.wait, "")


def abandoned(world: World) -> list[str]:
    return [
        f"{unit.address} left the unit {unit.id} on {unit.infra} when its host stopped answering. "
        "It may still be running, and the first `skyctl apply` that reaches the host ends it."
        for unit in world.tombstones.values()
        if unit.phase is Phase.ABANDONED
    ]


def refresh(session: Session, world: World) -> list[str]:
    """Steps the world in memory, with no effect and no write. Gives warnings."""
    from skyctl.reconcile.kinds import decide
    from skyctl.reconcile.kinds.step import Situation
    from skyctl.reconcile.observe import all_views, observe_all

    observations = observe_all(session, world)
    views, no_marks = all_views(observations), Marks("", "", "", "", "", "")
    for address, resource in sorted(world.resources.items()):
        if not (world.units_of(address) or world.runs_of(address)):
            continue
        step = decide(Situation(time.time(), resource, world, views, no_marks))
        if step.ask or step.forget:
            continue
        world.resources[address] = replace(resource, progress=step.progress)
        for run in step.runs.values():
            if run.id in world.runs:
                world.put_run(replace(run, collected=False))
    orphans = (unit for observation in observations.values() for unit in observation.orphans)
    return [
        *(
            f"{place} cannot be read: {why}"
            for seen in observations.values()
            for place, why in seen.unreachable.items()
        ),
        *(
            f"{unit.marks.address} has the unit {unit.id}, which state does not know; see `skyctl state recover`"
            for unit in orphans
        ),
    ]


def status_of(session: Session, address: str | None, look: bool) -> dict[str, Any]:
    store, world = session.store(), session.world()
    warnings = (refresh(session, world) if look else []) + abandoned(world)
    resources = [find(world, address)] if address else [world.resources[key] for key in sorted(world.resources)]
    runs: dict[str, list[Run]] = defaultdict(list)
    for run in store.runs(resources[0].address if address else None) if store else ():
        runs[run.address].append(world.runs.get(run.id, run))
    holder = store.lease.holder() if store else None
    return {
        "format_version": FORMAT_VERSION,
        "project": session.project.name,
        "workspace": session.project.workspace,
        "observed_at": time.time() if look else store.observed_at() if store else None,
        "driver": str(holder) if holder else None,
        "warnings": warnings,
        "resources": [_resource(item, world, runs[item.address]) for item in resources],
    }


def _resource(resource: Resource, world: World, runs: list[Run]) -> dict[str, Any]:
    return {
        "address": resource.address,
        "status": resource.status.value,
        "message": resource.progress.message if resource.status is resource.progress.status else "",
        "since": resource.progress.changed_at or None,
        "needs_driver": needs_driver(resource) or None,
        "one_off": resource.accepted.one_off,
        "task_id": resource.accepted.task_id,
        "endpoint": next((f"http://{at}" for unit in world.units_of(resource.address) for at in unit.endpoints), None),
        "units": [_unit(unit) for unit in world.units_of(resource.address)],
        "runs": [_run(run) for run in runs[-_SHOWN_RUNS:]],
    }


def _unit(unit: Unit) -> dict[str, Any]:
    nodes = [
        {"id": node.id, "address": node.address, "home": node.home, "gpus": [gpu.id for gpu in share.gpus]}
        for node, share in zip(unit.nodes, unit.shares, strict=False)
    ]
    return {
        "id": unit.id,
        "infra": unit.infra,
        "status": unit.phase.value,
        "nodes": nodes,
        "endpoints": list(unit.endpoints),
    }


def _run(run: Run) -> dict[str, Any]:
    return {
        "id": run.id,
        "status": run.status.value,
        "attempt": run.attempt,
        "exit_code": run.exit_code,
        "generation": run.generation,
        "message": run.message,
        "unit": run.unit,
        "started_at": run.created_at,
        "ended_at": run.ended_at,
    }
