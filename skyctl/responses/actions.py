"""The API's responses to an action, such as `retry`, and to a webhook."""

from typing_extensions import TypedDict

from skyctl.responses.common import Response


class ActionResponse(Response):
    """The action is recorded. `address` is null if it is for the whole workspace."""

    address: str | None
    notes: list[str]


class WebhookResponse(TypedDict):
    """`syncing` is false for an event that is not a push."""

    syncing: bool
