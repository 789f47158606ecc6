"""Where a store is and who we are there, from its settings and the AWS credential chain."""

import hashlib
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from skyctl.diagnostics.masking import hide
from skyctl.model.provider import ProviderError
from skyctl.spec.models.secrets import SecretSource
from skyctl.spec.settings.notifications import is_web_url
from skyctl.spec.settings.stores import StoreSettings

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

TRANSFERS = 16
_ENDPOINTS = {"gcs": "https://storage.googleapis.com", "coreweave": "https://cwobject.com", "hf": "https://s3.hf.co"}
_REGIONS = {"r2": "auto", "gcs": "auto", "coreweave": "US-EAST-01A", "hf": "us-east-1"}
_CONFIG = Config(
    connect_timeout=5,
    read_timeout=30,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=TRANSFERS * 2,
    # Other stores refuse the checksums that the SDK would add by itself.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


@dataclass(frozen=True, repr=False)
class Values:
    """A store's settings, with its secrets read."""

    endpoint: str | None
    node_endpoint: str | None
    key: tuple[str | None, ...]
    node_key: tuple[str | None, ...]


def read_values(store: str, settings: StoreSettings, read: Callable[[SecretSource], str]) -> Values:
    def value(name: str) -> str | None:
        given: str | SecretSource | None = getattr(settings, name)
        try:
            text = read(given) if isinstance(given, SecretSource) else given
        except LookupError as why:
            raise ProviderError(f"`stores.{store}.{name}` ({why.args[0]})") from None
        # An empty one would let the SDK fall back on AWS, or on AWS's credentials.
        if text is not None and not (is_web_url(text) if name.endswith("endpoint") else text.isprintable() and text):
            raise ProviderError(f"`stores.{store}.{name}` (its value is empty or malformed)")
        return text

    key = tuple(map(value, ("access_key_id", "secret_access_key", "session_token")))
    node_key = tuple(map(value, ("node_access_key_id", "node_secret_access_key")))
    for secret in filter(None, (*key[1:], *node_key[1:])):
        hide(secret)
    return Values(value("endpoint") or _ENDPOINTS.get(store), value("node_endpoint"), key, node_key)


class Access:
    def __init__(self, store: str, settings: StoreSettings, values: Values) -> None:
        self.store, self.settings, self.values = store, settings, values
        region = settings.region or _REGIONS.get(store)
        region = region or (os.environ.get("AWS_REGION") if store == "s3" else None)
        config = _CONFIG.merge(Config(signature_version=UNSIGNED)) if settings.anonymous else _CONFIG
        if store == "coreweave":  # it has no other way to address a bucket
            config = config.merge(Config(s3={"addressing_style": "virtual"}))
        key_id, secret, token = values.key
        try:
            self._session = boto3.Session(key_id, secret, token, region, profile_name=settings.profile)
            self.region = self._session.region_name or "us-east-1"
            self.client: S3Client = self._session.client("s3", self.region, endpoint_url=values.endpoint, config=config)
        except (BotoCoreError, ClientError, ValueError) as error:
            raise self._lacking(self.without_secrets(str(error))) from None
        self._lock = threading.Lock()
        self._sts: Any = None
        self.endpoint = self.client.meta.endpoint_url
        self.is_aws = (urlsplit(self.endpoint).hostname or "").endswith((".amazonaws.com", ".amazonaws.com.cn"))
        # What state keeps of the endpoint, which may be a secret. All of AWS's regions share one set of names.
        self.site = "aws" if self.is_aws else hashlib.sha256(self.endpoint.rstrip("/").encode()).hexdigest()[:12]

    @property
    def sts(self) -> Any:
        """A client for the store's token service. A store other than AWS has that, if at all, at its S3 endpoint."""
        with self._lock:  # a session must not make two clients at once
            if self._sts is None:
                endpoint = None if self.is_aws else self.endpoint
                self._sts = self._session.client("sts", self.region, endpoint_url=endpoint, config=_CONFIG)
            return self._sts

    def check_login(self) -> None:
        if self.settings.anonymous:
            return
        try:
            found = self._session.get_credentials()
            key = found.get_frozen_credentials() if found else None
        except (BotoCoreError, ClientError) as error:
            raise self._lacking(str(error)) from None
        if key is None:
            raise self._lacking(f"none were found; log in to AWS, or set `stores.{self.store}` in skyctl.yaml")

    def without_secrets(self, text: str) -> str:
        endpoint = self.values.endpoint if isinstance(self.settings.endpoint, SecretSource) else None
        for secret in filter(None, (endpoint and urlsplit(endpoint).hostname, *self.values.key, *self.values.node_key)):
            text = text.replace(secret, "***")
        return text

    def _lacking(self, why: str) -> ProviderError:
        return ProviderError(f"the credentials of the store `{self.store}` ({why})")
