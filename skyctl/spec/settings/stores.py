"""`stores` in skyctl.yaml: how each S3-compatible store is reached. It names secrets, and never holds one."""

import re
from typing import Annotated, Any

from pydantic import Tag, model_validator

from skyctl.spec.base import MAP, TEXT, ByShape, Model, invalid, spelled
from skyctl.spec.models.secrets import Referenced, SecretSource
from skyctl.spec.settings.notifications import is_web_url
from skyctl.spec.values import Text

WITHOUT_ENDPOINT = ("r2", "nebius")  # the stores that have none by default


def _read_endpoint(value: Any) -> Any:
    if not (isinstance(value, dict) or (isinstance(value, str) and is_web_url(value) and "@" not in value)):
        raise invalid("it is not an HTTP or HTTPS URL with no login", "Write one, or `{env: NAME}` to name one.")
    return value


_Url = Annotated[Annotated[str, Tag(TEXT)] | Annotated[SecretSource, Tag(MAP)], ByShape]
_Endpoint = Annotated[_Url, spelled(_read_endpoint, str | SecretSource)]


class StoreSettings(Model):
    endpoint: _Endpoint | None = None
    node_endpoint: _Endpoint | None = None
    region: Text | None = None
    profile: Text | None = None
    access_key_id: Referenced | None = None
    secret_access_key: Referenced | None = None
    session_token: Referenced | None = None
    anonymous: bool = False
    node_role: Text | None = None
    node_access_key_id: Referenced | None = None
    node_secret_access_key: Referenced | None = None
    send_credentials: bool | None = None
    install: Text | None = None

    @property
    def has_login(self) -> bool:
        return bool(self.profile or self.access_key_id or self.anonymous)

    def is_sent_to(self, node_has_identity: bool) -> bool:
        """Whether a node gets credentials. By default it does if the store names a login."""
        is_named = self.has_login or bool(self.node_role or self.node_access_key_id)
        return (is_named or not node_has_identity) if self.send_credentials is None else self.send_credentials

    @model_validator(mode="after")
    def _check(self) -> "StoreSettings":
        parts = self.access_key_id, self.secret_access_key
        if any((*parts, self.session_token)) and not all(parts):
            raise invalid("the key is incomplete", "Give both `access_key_id` and `secret_access_key`.")
        if sum(map(bool, (self.profile, self.access_key_id, self.anonymous))) > 1:
            raise invalid("it has more than one login", "Keep one of `profile`, the key, and `anonymous`.")
        if bool(self.node_access_key_id) != bool(self.node_secret_access_key):
            raise invalid(
                "the nodes' key is incomplete", "Give both `node_access_key_id` and `node_secret_access_key`."
            )
        if sum(map(bool, (self.node_role, self.node_access_key_id, self.send_credentials is False))) > 1:
            fix = "Keep one of `node_role`, the nodes' key, and `send_credentials: false`."
            raise invalid("it has more than one login for nodes", fix)
        if self.node_role and self.anonymous:
            raise invalid("a role cannot be assumed with no login", "Remove `anonymous`.", at=("node_role",))
        if self.node_role and not re.fullmatch(r"arn:[\w-]+:iam::[^:]*:role/\S+", self.node_role):
            fix = "Write it like arn:aws:iam::123456789012:role/NAME."
            raise invalid("it is not a role's ARN", fix, at=("node_role",))
        return self


class Stores(Model):
    s3: StoreSettings | None = None
    r2: StoreSettings | None = None
    gcs: StoreSettings | None = None
    nebius: StoreSettings | None = None
    coreweave: StoreSettings | None = None
    hf: StoreSettings | None = None

    @property
    def named(self) -> dict[str, StoreSettings]:
        return {name: settings for name, settings in self if settings}

    @property
    def default(self) -> str:
        """The store of a bucket that names none."""
        names = self.named.keys() - {"hf"}  # where skyctl makes none
        return names.pop() if len(names) == 1 else "s3"

    @property
    def secret_files(self) -> set[str]:
        values = (value for settings in self.named.values() for _, value in settings)
        return {value.file for value in values if isinstance(value, SecretSource) and value.file}

    @model_validator(mode="after")
    def _check(self) -> "Stores":
        for name, settings in self.named.items():
            # AWS's own credentials must never be sent to another store for want of a setting.
            if name != "s3" and not settings.has_login:
                raise invalid("it has no login", "Add `access_key_id` and `secret_access_key`.", at=(name,))
            if name in WITHOUT_ENDPOINT and not settings.endpoint:
                raise invalid("it has no `endpoint`", "Add the URL of the store's S3 API.", at=(name,))
        return self
