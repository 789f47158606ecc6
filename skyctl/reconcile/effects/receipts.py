"""What each run leaves on its nodes, so that it can be taken back into a state that has lost it."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from skyctl.model.codec import decode
from skyctl.model.kind import Lifecycle, traits_of
from skyctl.model.member import top_of
from skyctl.model.provider import Busy
from skyctl.model.resource import Accepted
from skyctl.model.unit import Node, Run, Unit
from skyctl.node.operator import Operator, operator_of
from skyctl.reconcile.session import Session
from skyctl.state.store import Store

_BUSY_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Receipt:
    accepted: Accepted
    run: Run
    owner: Accepted | None = None  # of a member, as it was then
    moved: dict[str, str] = field(default_factory=dict)  # the addresses of its owner's units that bear a former name


def receipt_for(store: Store, accepted: Accepted, run: Run) -> Receipt:
    top = top_of(run.address)
    owner = store.accepted(top) if accepted.member else None
    # A sweep may have too many trials to list, and its task id ties them together.
    others = store.units().values() if owner and traits_of(top).lifecycle is Lifecycle.REPLICA_SET else ()
    kin = (unit for unit in others if top_of(unit.address) == top and not unit.is_buried)
    moved = {unit.id: unit.address for unit in kin if unit.marks.address != unit.address}
    return Receipt(replace(accepted, secret_digests={}), run, owner and replace(owner, secret_digests={}), moved)


def read_receipts(session: Session, units: Iterable[Unit]) -> list[Receipt]:
    """Oldest first. Those of one owner's spec all get the latest name that it had."""
    found = []
    for unit in units:
        operator = operator_of(session.providers[unit.provider])
        for line in (line for node in unit.nodes for line in _receipts_on(operator, node)):
            with suppress(ValueError):
                found += [receipt] if (receipt := decode(Receipt, line)).run.unit == unit.id else []
    found.sort(key=lambda receipt: receipt.run.created_at)
    names = {receipt.owner.task_id: top_of(receipt.run.address) for receipt in found if receipt.owner}
    return [_under(names[receipt.owner.task_id], receipt) if receipt.owner else receipt for receipt in found]


def _receipts_on(operator: Operator, node: Node) -> list[bytes]:
    """Waits for a node that must be started first. A command calls this, and no driver."""
    while True:
        with suppress(Busy):
            return operator.receipts(node)
        time.sleep(_BUSY_SECONDS)


def _under(top: str, receipt: Receipt) -> Receipt:
    def moved(address: str) -> str:
        return top + address.removeprefix(top_of(address))

    run = replace(receipt.run, address=moved(receipt.run.address))
    return replace(receipt, run=run, moved={unit: moved(address) for unit, address in receipt.moved.items()})
