"""`notifications`: the webhooks that a `watch` tells. A URL is often a credential, so no message here repeats one."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, Tag

from skyctl.spec.base import MAP, TEXT, ByShape, Model, invalid, one_of, spelled
from skyctl.spec.models.secrets import Referenced, SecretSource
from skyctl.spec.values import as_list

TOPICS = ("failure", "recovery", "drift", "held_delete", "budget")


def is_web_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_host and parts.scheme in ("http", "https") and text.isprintable() and " " not in text


def _read_url(value: Any) -> Any:
    if not (isinstance(value, dict) or (isinstance(value, str) and is_web_url(value))):
        raise invalid("it is not an HTTP or HTTPS URL", "Write one, or `{env: NAME}` or `{file: PATH}` to name one.")
    return value


def _read_list(value: Any) -> Any:
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise invalid("it is not a list of webhooks", "Write it like `[{url: {env: SLACK_URL}, format: slack}]`.")
    return value


_Topic = Annotated[str, one_of(*TOPICS)]
_Url = Annotated[Annotated[str, Tag(TEXT)] | Annotated[SecretSource, Tag(MAP)], ByShape]


class Webhook(Model):
    url: Annotated[_Url, spelled(_read_url, str | SecretSource)]
    format: Annotated[str, one_of("generic", "slack")] = "generic"
    secret: Referenced | None = None
    on: Annotated[list[_Topic], spelled(as_list, _Topic | list[_Topic])] = Field(default=list(TOPICS))


Webhooks = Annotated[list[Webhook], spelled(_read_list, list[Webhook])]
