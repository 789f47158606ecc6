"""Finds the node that a command means, and the way to it."""

from typing import NamedTuple

from skyctl.errors import SkyctlError
from skyctl.model.kind import Kind, kind_of
from skyctl.model.observed import Unknown
from skyctl.model.provider import ReachedBySsh, Runner
from skyctl.model.unit import Node, Phase
from skyctl.node import control
from skyctl.node.operator import operator_of
from skyctl.reconcile.request.addresses import find
from skyctl.reconcile.request.member import telling_member
from skyctl.reconcile.session import Session


def check_rank(address: str, rank: int, count: int) -> None:
    if rank >= count:
        raise SkyctlError(f"{address} has no node {rank}", f"Its nodes count from 0 to {count - 1}.")


class LiveNode(NamedTuple):
    runner: Runner
    node: Node
    run_id: str | None  # of the Job that it was asked for as
    gpus: str


def execute(session: Session, text: str, rank: int, command: str) -> int:
    runner, node, run_id, gpus = live_node(session, text, rank)
    return control.execute(runner, node, command, run_id, gpus)


def live_node(session: Session, text: str, rank: int) -> LiveNode:
    world = session.world()
    resource = telling_member(world, find(world, text), must_be_live=True)
    address = resource.address
    run = next((run for run in world.runs_of(address) if run.is_live), None) if resource.runs_as_job else None
    unit = world.unit_under(run) if run else world.unit_of(address)
    if unit is None or not unit.nodes or unit.phase is not Phase.READY or (resource.runs_as_job and run is None):
        fix = f"Run `skyctl start {address}`." if resource.kind is Kind.CLUSTER else "Only what runs has nodes."
        raise SkyctlError(f"{address} is {resource.status}, and has no node to run on", fix)
    ranks = run.ranks if run else range(len(unit.nodes))
    check_rank(address, rank, len(ranks))
    operator, node = operator_of(session.providers.for_unit(unit)), unit.nodes[ranks[rank]]
    report = operator.probe({node: [run.id] if run else []})[node]
    if isinstance(report, Unknown):
        raise SkyctlError(f"the node of {address} cannot be reached: {report.reason}")
    if report is None or (report.is_bare and not report.halted) or (run and report.ranks[run.id].over):
        raise SkyctlError(f"the node of {address} is not running", "`skyctl status --refresh` says why.")
    if report.halted:
        fix = f"Run `skyctl start {unit.address}`." if kind_of(unit.address) is Kind.CLUSTER else "The Job has ended."
        raise SkyctlError(f"the node of {address} has stopped", fix)
    gpus = ",".join(gpu.id for gpu in (run.shares[rank] if run else unit.shares[rank]).gpus)
    return LiveNode(operator.runner(node), node, run.id if run else None, gpus)


class SshEntry(NamedTuple):
    alias: str
    address: str
    workdir: str
    options: list[tuple[str, str]]


def ssh_entries(session: Session, text: str | None) -> list[SshEntry]:
    """The head goes by the resource's name, and the others by that and their rank."""
    world = session.world()
    entries: list[SshEntry] = []
    for address in world.family_of(find(world, text).address) if text else sorted(world.resources):
        name = address.partition("/")[2] if kind_of(address) is Kind.CLUSTER else address.replace("/", "-")
        for unit in world.units_of(address):
            provider = session.providers.get(unit.provider)
            if not isinstance(provider, ReachedBySsh):
                continue
            for rank, node in enumerate(unit.nodes):
                alias = f"{name}-{rank}" if rank else name
                entries.append(SshEntry(alias, address, f"{node.home}/sky_workdir", provider.ssh_options(node)))
    return entries
