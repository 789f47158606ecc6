"""The changes that a `watch` leaves for a person to approve, because they lose data (P13). Pure."""

from collections.abc import Mapping, Sequence

from skyctl.model.change import Change
from skyctl.model.kind import Kind, kind_of
from skyctl.reconcile.request.request import Desired


def held_for_loss(changes: Sequence[Change], desired: Mapping[str, Desired], prunes: bool) -> set[str]:
    """With the changes that depend on them, as those were written for what the held ones would make.

    `--prune` approves what a commit asks for. No commit asks for an empty Volume or Bucket, so that is always held.
    """
    held = {c.address for c in changes if c.loses_data and not (prunes and kind_of(c.address) is Kind.CLUSTER)}
    while held:
        groups = {desired[address].group for address in held} - {""}
        more = {key for key, item in desired.items() if item.group in groups or held.intersection(item.needs)} - held
        if not more:
            break
        held |= more
    return held & {change.address for change in changes}
