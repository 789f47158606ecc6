"""What a unit's nodes are used for, in the terms that a provider needs. Providers read this, and never a kind."""

from dataclasses import dataclass

from skyctl.model.kind import TRAITS, Kind, kind_of
from skyctl.model.member import Role


@dataclass(frozen=True, slots=True)
class Usage:
    runs_once: bool = False  # the unit gets one run, and is then deleted
    may_finish: bool = False  # that run may end by itself, so a node that is gone may have completed it
    keeps_disks: bool = False  # the disks hold a person's work, so a preemption should stop the nodes and not end them
    is_gateway: bool = False  # it passes requests on to other units
    is_behind_gateway: bool = False  # only a gateway may reach its serving port


def usage_for(kind: Kind, role: Role | None) -> Usage:
    traits, is_gateway = TRAITS[kind], role is Role.GATEWAY
    serves = TRAITS[traits.member_role or kind].serves
    return Usage(
        runs_once=traits.finishes or serves,
        may_finish=traits.finishes,
        keeps_disks=traits.keeps_disks,
        is_gateway=serves and is_gateway,
        is_behind_gateway=serves and not is_gateway,
    )


def usage_at(address: str) -> Usage:
    """For a unit whose record does not state its usage, as those of earlier versions do not."""
    if address.partition("/")[0] not in tuple(Kind):  # anyone may have written the record on a provider
        return Usage()
    return usage_for(kind_of(address), Role.GATEWAY if address.split("/")[2:] == [Role.GATEWAY] else None)
