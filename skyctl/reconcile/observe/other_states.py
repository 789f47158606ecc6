"""What commands say of units that another state has, or that a lost one had."""

import time
from collections.abc import Iterable, Iterator, Sequence

from skyctl.errors import SkyctlError
from skyctl.model.member import top_of
from skyctl.model.observed import Observation
from skyctl.model.unit import AnyUnit, Custody
from skyctl.model.words import listed
from skyctl.reconcile.observe.custody import may_recover, standing_of
from skyctl.reconcile.session import Session

_IF_GONE = "Only if that state is lost or will never be used again, run `skyctl state recover --take-over`."
SHARE_OR_PART = (
    "To share the work, point $SKYCTL_STATE at that state. To work apart, use another workspace or project name. "
    + _IF_GONE
)


def warnings_of(session: Session, observations: Iterable[Observation]) -> Iterator[str]:
    for observation in observations:
        here = standing_of(session) if observation.orphans else None
        for unit in observation.orphans:
            found = f"{unit.marks.address} has the unit {unit.id} on {unit.infra}, which state does not know"
            if here and may_recover(unit, here):
                yield f"{found}. It is left alone until `skyctl state recover` adopts it."
            else:
                yield f"{found}. It is left alone, as another state may be using it: {origin_of(unit)}."
        for unit in observation.taken:
            yield f"{unit.address} is UNKNOWN and left alone, as another state has its unit: {origin_of(unit)}."


def origin_of(unit: AnyUnit) -> str:
    """Who made it, which state has it, and when that last drove it."""
    if (found := unit.marks.custody) is None:
        return f"{unit.id} is from an older skyctl, which did not note who drives it, or with which state"
    made = f"{unit.id} was made by {found.made_by or 'an older skyctl'}"
    return f"{made}, and {found.driven_by} last drove it around {_moment(found.driven_at)} with {_state_in(found)}"


def why_taken(unit: AnyUnit) -> str:
    """For a status, so it holds nothing that changes each time that the other state drives."""
    assert unit.marks.custody
    return f"the unit {unit.id} belongs to {_state_in(unit.marks.custody)}, so this state leaves it alone"


def would_double(session: Session, orphans: Sequence[AnyUnit]) -> SkyctlError:
    names = listed(sorted(top_of(unit.marks.address) for unit in orphans))
    cause, here = f"{names} already has nodes that this state does not know", standing_of(session)
    if other := next((unit for unit in orphans if not may_recover(unit, here)), None):
        return SkyctlError(f"{cause}, so applying could double them: {origin_of(other)}", SHARE_OR_PART)
    return SkyctlError(f"{cause}, so applying could double them", "Run `skyctl state recover` to take them back.")


def would_disturb(taken: Sequence[AnyUnit]) -> SkyctlError:
    names = listed(sorted(top_of(unit.address) for unit in taken))
    fix = (
        "To work on it, point $SKYCTL_STATE at that state. `skyctl state rm ADDRESS` forgets it here, and ends nothing."
    )
    return SkyctlError(f"{names} belongs to another state: {origin_of(taken[0])}", f"{fix} {_IF_GONE}")


def _state_in(custody: Custody) -> str:
    host = custody.machine.partition("/")[0]
    return f"the state at {custody.location}" + (f" on {host}" if host else "")


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(seconds))
