"""What `ci` and `watch` print for other programs."""

from typing_extensions import TypedDict

from skyctl.responses.common import Response


class ReviewedPlanResponse(Response):
    digest: str
    pull_request: int


class WatchLine(TypedDict):
    """`watch -o json` prints one of these on each line."""

    time: float
    level: str
    address: str | None
    status: str | None
    message: str
