"""Which resources a change can affect. Pure.

A step reads its own records and views, and those of its relatives: its owner, members, group, dependencies and
dependents, and the host or tenants of its runs. Each function here goes the other way, from a change to the steps that
read it. Waking too many only costs time. The simulation checks that none wakes too few.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from skyctl.model.kind import Kind, kind_of
from skyctl.model.member import Role, top_of
from skyctl.model.observed import Present, Rank, View
from skyctl.model.resource import Resource, Wait
from skyctl.model.unit import AnyUnit, Run
from skyctl.model.world import World

_HOSTS = (Kind.CLUSTER, Kind.POOL)  # the kinds whose units take other resources' runs


def is_finished(resource: Resource, world: World) -> bool:
    """Whether only a plan or a manual action can change it, as with a Job that has ended and holds nothing."""
    address = resource.address
    is_held = world.units_of(address) or world.runs_of(address)
    return bool(resource.kind is Kind.JOB and resource.wait is Wait.NOTHING and resource.outcome and not is_held)


def affected_by_resource(before: Resource, after: Resource | None, world: World) -> Iterator[str]:
    """For a change of its progress or its spec. `after` is None if it has been forgotten."""
    yield from _itself_and_upstream(before, world)
    if before.kind is not Kind.JOB:  # a replica or a worker reads its owner's progress, and a trial or a tick does not
        yield from (member.address for member in world.members_of(before.address))
    if before.kind is not Kind.JOB or after is None or _as_a_dependency(before) != _as_a_dependency(after):
        yield from _downstream(before.address, world)


def affected_by_unit(unit: AnyUnit, world: World) -> Iterator[str]:
    yield from (run.address for run in world.runs_on(unit.id))
    if resource := world.resources.get(unit.address):
        yield from _itself_and_upstream(resource, world)
        if resource.role is Role.ENDPOINT:  # the Service's other members are placed beside it
            yield from world.family_of(resource.owner)
        if resource.kind is not Kind.JOB:
            yield from _downstream(top_of(unit.address), world)


def affected_by_run(run: Run, world: World) -> Iterator[str]:
    if resource := world.resources.get(run.address):
        yield from _itself_and_upstream(resource, world)
    if host := world.units.get(run.unit):
        yield from _itself_and_owners(host.address)


def affected_by_view(unit: AnyUnit, before: View | None, after: View, world: World) -> Iterator[str]:
    yield unit.address
    if kind_of(unit.address) is Kind.SERVICE:  # it reads its ingress's report, and whether a replica's node is lost
        yield top_of(unit.address)
    runs = world.runs_on(unit.id)
    if kind_of(unit.address) not in _HOSTS:
        yield from (run.address for run in runs)
    elif _without_ranks(before) == _without_ranks(after):  # one tenant's progress says nothing to the others
        yield from (run.address for run in runs if _ranks(before, run) != _ranks(after, run))
    else:
        yield from (run.address for run in runs)
        yield from _downstream(top_of(unit.address), world)


def affected_by_reload(old: World, new: World) -> Iterator[str]:
    """For whatever differs, be it by somebody else's write or by a commit of the driver's that failed."""
    if old.suspended_at != new.suspended_at:
        yield from unfinished(new)
    for address in old.resources.keys() | new.resources.keys():
        before, after = old.resources.get(address), new.resources.get(address)
        if before == after or (before is None and after and is_finished(after, new)):
            continue
        yield from new.family_of(address)
        for version in filter(None, (before, after)):
            yield from affected_by_resource(version, None, new)
    for one, other in ((old, new), (new, old)):
        for unit in (unit for key, unit in one.units.items() if other.units.get(key) != unit):
            yield from affected_by_unit(unit, new)
        for run in (run for key, run in one.runs.items() if other.runs.get(key) != run):
            yield from affected_by_run(run, new)


def unfinished(world: World) -> Iterator[str]:
    return (address for address, resource in world.resources.items() if not is_finished(resource, world))


def _as_a_dependency(job: Resource) -> tuple[object, ...]:
    """What a dependent reads of a Job. How far it has got is no part of that."""
    return job.outcome, job.has_failed and job.status


def _itself_and_owners(address: str) -> Iterator[str]:
    while "/" in address:
        yield address
        address = address.rpartition("/")[0]


def _itself_and_upstream(resource: Resource, world: World) -> Iterator[str]:
    yield from _itself_and_owners(resource.address)
    yield from (other.address for other in world.group_of(resource))
    # A Job reads its dependents only to be deleted after those that are being deleted too.
    yield from resource.accepted.needs if resource.accepted.deleting else _without_jobs(resource.accepted.needs)


@lru_cache(maxsize=256)  # a Job may need thousands of others, and its message changes as each of them ends
def _without_jobs(needs: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(need for need in needs if kind_of(need) is not Kind.JOB)


def _downstream(address: str, world: World) -> Iterator[str]:
    """Its dependents, and their members, which have their owners' dependencies."""
    for dependent in world.dependents_of(address):
        yield from (key for key in world.family_of(dependent.address) if not is_finished(world.resources[key], world))


def _without_ranks(view: View | None) -> View | None:
    if not isinstance(view, Present):
        return view
    return replace(view, reports=tuple(report and replace(report, ranks={}) for report in view.reports))


def _ranks(view: View | None, run: Run) -> list[Rank | None]:
    return [report.ranks.get(run.id) for report in view.reports if report] if isinstance(view, Present) else []
