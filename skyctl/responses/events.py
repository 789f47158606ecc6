"""The response of `events`."""

from typing_extensions import TypedDict

from skyctl.responses.common import Response


class EventInfo(TypedDict):
    """Something that happened to a resource. A later event has a greater `id`."""

    time: float
    address: str
    status: str
    message: str
    id: int


class EventsResponse(Response):
    """What `skyctl events -o json` prints, oldest first."""

    events: list[EventInfo]
