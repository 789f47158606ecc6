"""Which Jobs of a group get the group's host names, and where those lead."""

from dataclasses import replace
from ipaddress import ip_address

from skyctl.model.resource import Content, Resource, Wait
from skyctl.model.unit import Node, Run, Unit
from skyctl.model.world import World
from skyctl.placement.requests import CapacityRequest, Together
from skyctl.reconcile.kinds.shared.step import Effect, Step, Verb
from skyctl.spec.models.group import GROUP_VARIABLE, Group
from skyctl.spec.models.manifest import Job


def group_in(content: Content) -> Group | None:
    return manifest.group if isinstance(manifest := content.manifest, Job) else None


def uses_host_names(content: Content) -> bool:
    """As `inter_connection` says, or else if its scripts hold such a name, or only its files read the group's name."""
    if (group := group_in(content)) is None or group.inter_connection is not None:
        return bool(group and group.inter_connection)
    task = content.task
    scripts = "\n".join(filter(None, (task.setup, task.run, *task.envs.values())))
    return group.is_named_in(scripts) or (GROUP_VARIABLE in content.reads and GROUP_VARIABLE not in scripts)


def near_its_group(request: CapacityRequest, resource: Resource, world: World) -> CapacityRequest:
    """Host names lead only within one region, so a group that uses them goes where the rest of it is."""
    members = world.group_of(resource)
    if not any(uses_host_names(job.accepted.content) for job in members):
        return request
    must = any((group := group_in(job.accepted.content)) and group.inter_connection for job in members)
    peers = (job for job in members if job.address != resource.address and not job.outcome)
    region = next((unit.region for job in peers for unit in _units_of(job, world)), "")
    return replace(request, together=Together.REQUIRED if must else Together.PREFERRED, region=region)


def _units_of(job: Resource, world: World) -> list[Unit]:
    under = (world.unit_under(run) for run in world.runs_of(job.address) if run.is_live)
    return [unit for unit in (*under, *world.machines_of(job.address)) if unit and not unit.is_leaving]


def keep_named(step: Step, run: Run, unit: Unit) -> tuple[Wait, str] | None:
    """Sends the names to a run's nodes whenever they change. Says what it waits for, until it has first had them."""
    hosts: dict[str, Node] = {}
    for job in step.world.group_of(step.resource):
        is_own = job.address == run.address
        found = _nodes_of(job, unit.region, step.world) if not is_own else [unit.nodes[index] for index in run.ranks]
        if found is None or not all(_is_an_ip(node.address) for node in found):
            wait = Wait.DRIVER if is_own or job.wait in (Wait.DRIVER, Wait.NODES) else Wait.QUEUE
            return None if run.hosts else (wait, f"waiting for the address of {job.address}")
        if group := group_in(job.accepted.content):
            name = job.accepted.content.manifest.name
            hosts |= {host: node for rank, node in enumerate(found) for host in group.host_names(name, rank)}
    if any(run.hosts.get(host) != node.address for host, node in hosts.items()):
        step.effect = Effect(Verb.NAME_HOSTS, unit, run, hosts=hosts)
        return Wait.DRIVER, ""
    return None


def _nodes_of(job: Resource, region: str, world: World) -> list[Node] | None:
    """None while it has yet to get them. Empty if it has ended, or is where its addresses would mean nothing."""
    if job.outcome or job.accepted.deleting:
        return []
    for run in world.runs_of(job.address):
        if run.is_live and not run.stop_reason and (unit := world.unit_under(run)):
            return [unit.nodes[index] for index in run.ranks] if unit.region == region else []
    return None


def _is_an_ip(address: str) -> bool:
    """A pod has only a name until it is placed."""
    try:
        return bool(ip_address(address))
    except ValueError:
        return False
