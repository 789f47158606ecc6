"""Keeps a node until what its tasks wrote to buckets is there, or a person has approved the loss (P13)."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from skyctl.errors import SkyctlError
from skyctl.model.member import top_of
from skyctl.model.provider import ProviderError, UploadsStuck
from skyctl.model.unit import Node, Phase, Unit, machines_in
from skyctl.model.world import Event
from skyctl.node import control
from skyctl.node.buckets import mounter_script
from skyctl.node.operator import Operator, in_parallel, operator_of
from skyctl.reconcile.credentials.bucket_keys import NotRenewed, renew_keys
from skyctl.reconcile.session import Session
from skyctl.state.actor import actor
from skyctl.state.store import Store
from skyctl.state.writer import Writer
from skyctl.templates import render


@contextmanager
def uploads_secured(session: Session, store: Writer, unit: Unit, keeps_disks: bool = False) -> Iterator[None]:
    """Goes around a stop or a delete. Raises Busy while uploads move, and ProviderError while they are stuck."""
    if not _may_have_uploads(store, unit):
        yield
        return
    operator, is_approved = operator_of(session.providers[unit.provider]), store.value(_approval(unit), bool)
    if is_approved:
        in_parallel(partial(_discard, operator), unit.nodes)
    elif not (keeps_disks and unit.halted_at):  # a machine that is off is not started just to be stopped
        in_parallel(partial(_send, session, store, operator, unit), unit.nodes)
    yield
    if is_approved:  # it does not cover what a Cluster writes after its next start
        store.put_value(_approval(unit), False)


def _may_have_uploads(store: Store, unit: Unit) -> bool:
    if unit.has_buckets or not unit.used:
        return unit.has_buckets
    # A unit of an earlier version does not say.
    accepted = store.accepted(unit.address)
    return bool(accepted and '"file_mounts"' in accepted.content.spec and accepted.content.task.bucket_mounts)


def _send(session: Session, store: Store, operator: Operator, unit: Unit, node: Node) -> None:
    runner = operator.disk_runner(node)
    if runner is None or not runner.run(render("node/bucket_update.sh", node=node), [mounter_script().encode()]):
        return
    no_keys = ""
    try:
        renew_keys(session, store, unit, node, runner)
    except NotRenewed as error:  # those that it has may still do
        no_keys = f", and {error.cause}"
    try:
        control.halt(runner, node)
    except UploadsStuck as error:
        fix = (
            "Put that right and run the command again, or give the data up with "
            f"`skyctl discard {top_of(unit.address)}`."
        )
        raise ProviderError(f"{error.cause} on {node.machine}{no_keys}", fix) from None


def _discard(operator: Operator, node: Node) -> None:
    with suppress(ProviderError):  # a node that cannot be reached must not hold up the delete
        runner = operator.runner(node)
        runner.run(render("node/bucket_update.sh", node=node), [mounter_script().encode()])
        runner.run(render("node/bucket_call.sh", node=node, words=["discard"]))


def _approval(unit: Unit) -> str:
    return f"discard {unit.id}"


def held_units(store: Store, address: str) -> list[Unit]:
    """Those of a resource and its members whose stop or delete may be waiting for uploads."""
    found = [
        unit
        for unit in machines_in(store.units().values())
        if f"{unit.address}/".startswith(f"{address}/")
        and unit.phase in (Phase.DRAINING, Phase.DELETING, Phase.ABANDONED)
        and _may_have_uploads(store, unit)
    ]
    if not found:
        cause = f"no node of {address} is waiting for uploads"
        raise SkyctlError(cause, "This is for a stop or a delete that has said so.")
    return found


def approve_loss(store: Writer, unit: Unit) -> None:
    store.put_value(_approval(unit), True, [Event(time.time(), unit.address, "ORDERED", f"discard, by {actor()}")])
