"""What the cloud itself must hold, and state must say, once the faults are over and all has come to rest."""

from skyctl.model.resource import Status, Wait
from skyctl.model.unit import BucketUnit
from tests.simulation.referee import require


def described(world):
    return "".join(
        f"\n  {key} {item.status} {item.wait} {item.progress.message}" for key, item in sorted(world.resources.items())
    )


def check_at_rest(world, cloud, declared):
    machines = {key for key, unit in world.units.items() if not isinstance(unit, BucketUnit)}
    require({machine.unit.id for machine in cloud.ours} == machines, "P3: no machine is leaked or missed")
    require(world.tops.keys() == declared.keys(), "what was removed is gone")
    for address, resource in world.tops.items():
        family = [unit for key in world.family_of(address) for unit in world.units_of(key)]
        held = [cloud.machines[unit.id] for unit in family if not isinstance(unit, BucketUnit)]
        entry = declared[address]
        if resource.wait is Wait.DEPENDENCY:
            require(_has_troubled_need(resource, world), f"P10: {address} is held back only by what it depends on")
        elif not (_is_meant_to_fail(resource, entry) or _waits_through_a_tick(resource, world)):
            is_there = _CHECKS[resource.kind](resource, entry, held, cloud)
            require(resource.wait is Wait.NOTHING and is_there, f"{address} is as its manifest says")


def _has_troubled_need(resource, world):
    needed = [world.resources[need] for need in resource.accepted.needs]
    return any(
        other.has_failed
        or other.status is Status.STOPPED
        or other.wait is Wait.PERSON
        or (other.wait is Wait.DEPENDENCY and _has_troubled_need(other, world))
        for other in needed
    )


def _waits_through_a_tick(resource, world):
    return resource.calendar and resource.wait is not Wait.NOTHING and _has_troubled_need(resource, world)


def _is_meant_to_fail(resource, entry):
    """A Service or a Pool goes back to the last version that worked, and may then look well."""
    has_failed = resource.has_failed or resource.wait is Wait.PERSON
    return has_failed and "fail" in (entry.keys.get("run"), entry.keys.get("setup"))


def _runs(machine, entry):
    return any(process.bundle.envs[0].get("EDITION") == entry.edition for process in machine.processes)


def _cluster(resource, entry, held, cloud):
    boxes = [box for machine in held for box in machine.boxes.values()]
    if resource.status is Status.STOPPED:
        may_be = entry.keys.get("stopped") or resource.actions.stopped or resource.progress.idle
        return may_be and all(box.halted for box in boxes)
    is_whole = len(boxes) == entry.keys.get("num_nodes", 1) and not any(box.halted for box in boxes)
    is_sized = is_whole and held[0].unit.shares[0].cpus == entry.keys["resources"]["cpus"]
    return resource.status is Status.UP and not entry.keys.get("stopped") and is_sized and _runs(held[0], entry)


def _job(resource, entry, held, cloud):
    if entry.keys.get("schedule"):
        return resource.status is Status.SCHEDULED and resource.calendar.next > cloud.clock.now and not held
    slot = resource.accepted.content.task.envs["SLOT"]
    if resource.status is Status.CANCELLED:
        return slot in cloud.referee.cancelled and not held
    has_run = (slot, entry.edition) in cloud.referee.finished
    return resource.status is Status.SUCCEEDED and has_run and not held


def _pool(resource, entry, held, cloud):
    workers = entry.keys["pool"].get("workers", 0)
    return resource.status is Status.READY and len(held) == workers and all(_runs(each, entry) for each in held)


def _service(resource, entry, held, cloud):
    settings = entry.keys["service"]
    count = settings.get("replica_policy", {}).get("min_replicas") or settings.get("replicas", 1)
    replicas = {machine.unit.id for machine in held if _runs(machine, entry)}
    gateways = [box for machine in held if machine.unit.id not in replicas for box in machine.boxes.values()]
    routed = {b.unit for box in gateways for b in box.routes.backends if b.weight and cloud.is_serving(b.address)}
    return resource.status is Status.READY and (len(gateways), len(replicas)) == (1, count) and routed == replicas


def _volume(resource, entry, held, cloud):
    return resource.status is Status.READY and [each.unit.volume.size for each in held] == [entry.keys["size"]]


def _bucket(resource, entry, held, cloud):
    objects = cloud.stores.buckets.get(entry.name)
    is_filled = objects is not None and ("source" not in entry.keys or objects.get("code") == entry.edition.encode())
    return resource.status is Status.READY and is_filled


_CHECKS = {"cluster": _cluster, "job": _job, "pool": _pool, "service": _service, "volume": _volume, "bucket": _bucket}
