"""The object that says whose a bucket is (P5). It is no tag, as several stores have none. Pure."""

from dataclasses import dataclass
from enum import Enum, auto

from skyctl.model.codec import decode
from skyctl.model.unit import Custody, Marks

MARK_KEY = ".skyctl/mark.json"


@dataclass(frozen=True, slots=True)
class Mark:
    bucket: str  # so that a mark which is copied along with the data proves nothing
    project: str
    workspace: str
    state_id: str
    token: str = ""  # of the unit that holds it; empty once that unit has been deleted
    is_made: bool = False  # by skyctl, which therefore may delete it
    custody: Custody | None = None
    is_implied: bool = False  # it was made for a mount with `persistent: false`, and has not been kept since


class Claim(Enum):
    TAKE = auto()  # it is this workspace's, from before
    SHARE = auto()  # it may be used, but its mark stays as it is
    FOREIGN = auto()


def mark_for(bucket: str, marks: Marks, is_made: bool, is_implied: bool = False) -> Mark:
    return Mark(bucket, marks.project, marks.workspace, marks.state_id, marks.token, is_made, marks.custody, is_implied)


def read_mark(bucket: str, data: bytes) -> Mark | None:
    try:
        mark = decode(Mark, data)
    except ValueError:
        return None
    return mark if mark.bucket == bucket else None


def is_held_by(mark: Mark | None, marks: Marks) -> bool:
    return mark is not None and mark.token == marks.token


def claim_on(mark: Mark | None, marks: Marks) -> Claim:
    """What a new Bucket may do with one that is there already."""
    if mark is None or (mark.project, mark.workspace) != (marks.project, marks.workspace):
        return Claim.FOREIGN
    # Another state that holds it may be lost, or in use at this moment.
    is_copy = mark.custody and marks.custody and not mark.custody.is_at(marks.custody)
    return Claim.TAKE if not mark.token or (mark.state_id == marks.state_id and not is_copy) else Claim.SHARE
