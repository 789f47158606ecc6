"""One namespace of one cluster, through the official client. Objects stay plain JSON: typed ones are slow to load."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import urllib3
import websocket
from kubernetes import config
from kubernetes.client import ApiClient, Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.stream import ws_client

from skyctl import scratch
from skyctl.diagnostics.masking import hide
from skyctl.model.provider import ProviderError
from skyctl.providers.kubernetes.names import Json
from skyctl.providers.kubernetes.settings import IN_CLUSTER

PAGE_SIZE = 500
_TIMEOUTS = (5, 20)  # to connect, and to read
_IN_CLUSTER_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_GROUPS = {
    "jobs": "/apis/batch/v1",
    "statefulsets": "/apis/apps/v1",
    "ingresses": "/apis/networking.k8s.io/v1",
    "roles": "/apis/rbac.authorization.k8s.io/v1",
    "rolebindings": "/apis/rbac.authorization.k8s.io/v1",
    "selfsubjectaccessreviews": "/apis/authorization.k8s.io/v1",
}
_STRICT = {"fieldValidation": "Strict"}  # or a misspelt key in `pod_config` would be dropped in silence
_CLUSTER_WIDE = ("nodes", "selfsubjectaccessreviews")

_log = logging.getLogger(__name__)
logging.getLogger().addHandler(logging.NullHandler())  # the client logs a plug-in's failure; we report it


class Refused(ProviderError):
    """The API server answered, and said no."""

    def __init__(self, status: int, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.status = status


def current_context(kubeconfig: str | None) -> str:
    try:
        return str(config.list_kube_config_contexts(kubeconfig or os.environ.get("KUBECONFIG"))[1]["name"])
    except Exception as error:
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            return IN_CLUSTER
        raise _unusable(error) from None


def _unusable(error: Exception) -> ProviderError:
    # A parser's own message may quote a line that holds a key.
    cause = (
        str(error).partition("\n")[0] if isinstance(error, config.ConfigException | OSError) else type(error).__name__
    )
    return ProviderError(
        f"the kubeconfig cannot be used: {cause}", "Check $KUBECONFIG, or `kubeconfig` and `contexts` in skyctl.yaml."
    )


class Api:
    def __init__(self, context: str, namespace: str | None, kubeconfig: str | None) -> None:
        self.context = context
        self.settings = settings = Configuration()
        try:
            if context == IN_CLUSTER:
                config.load_incluster_config(client_configuration=settings)
                usual = _IN_CLUSTER_NAMESPACE.read_text().strip()
            else:
                file = kubeconfig or os.environ.get("KUBECONFIG")
                # The client copies embedded certificates and private keys to files, which it reads at each connection.
                config.load_kube_config(file, context, settings, persist_config=False, temp_file_path=scratch.folder())
                entry = next(item for item in config.list_kube_config_contexts(file)[0] if item["name"] == context)
                usual = entry["context"].get("namespace") or "default"
            authority = Path(settings.ssl_ca_cert).read_bytes() if settings.ssl_ca_cert else b""
        except Exception as error:
            raise _unusable(error) from None
        for header in settings.api_key.values():
            hide(header.rpartition(" ")[2])
        # One retry, for a pooled connection that has gone stale.
        settings.retries = urllib3.Retry(total=1, connect=0, allowed_methods=["GET"])
        settings.connection_pool_maxsize = 32
        self.namespace: str = namespace or usual
        # Two clusters may share an authority, and two may in turn be behind one address.
        address = f"{settings.host} {settings.tls_server_name or ''}".encode()
        self.cluster = "-".join(hashlib.sha256(part).hexdigest()[:10] for part in (authority.strip(), address))
        self._client = ApiClient(settings)

    @property
    def scope(self) -> str:
        return f"{self.cluster}/{self.namespace}"

    def _path(self, kind: str, name: str = "", below: str = "") -> str:
        within = "" if kind in _CLUSTER_WIDE else f"/namespaces/{self.namespace}"
        return f"{_GROUPS.get(kind, '/api/v1')}{within}/{kind}" + (f"/{quote(name, '')}" if name else "") + below

    def _request(self, method: str, path: str, query: dict[str, Any], body: Any = None) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        pairs = [
            (key, item)
            for key, value in query.items()
            for item in (value if isinstance(value, list) else [value])
            if item
        ]
        return self._client.param_serialize(
            method,
            path,
            query_params=pairs,
            header_params={"Content-Type": kind},
            body=body,
            auth_settings=["BearerToken"],
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except websocket.WebSocketBadStatusException as error:
            raise self._refusal(error.status_code, error.resp_body or b"") from None
        except (urllib3.exceptions.HTTPError, websocket.WebSocketException, ApiException, OSError) as error:
            reason = getattr(error, "reason", None)
            root = reason if isinstance(reason, BaseException) else error
            root = root.__cause__ or root
            cause = getattr(root, "strerror", None) or str(root).partition("\n")[0] or type(root).__name__
            cause = cause.rstrip(".")
            fix = f"Check that `kubectl --context {self.context} get pods` works."
            raise ProviderError(f"the API server of {self.context} cannot be reached: {cause}", fix) from None

    def _refusal(self, status: int, reply: bytes) -> Refused:
        message = f"HTTP {status}"
        with suppress(ValueError, KeyError, TypeError):
            message = json.loads(reply)["message"]
        fixes = {
            401: "Log in again, or check the credential plug-in.",
            403: "`skyctl check` lists the rights that are missing.",
        }
        return Refused(status, f"{self.context} said: {message}", fixes.get(status, ""))

    def call(self, method: str, path: str, query: dict[str, Any] | None = None, body: Any = None) -> bytes:
        with self.explained():
            reply = self._client.call_api(*self._request(method, path, query or {}, body), _request_timeout=_TIMEOUTS)  # type: ignore[misc]
            data: bytes = reply.read()
        _log.debug("%s: %s %s: HTTP %d", self.context, method, path, reply.status)
        if reply.status >= 400:
            raise self._refusal(reply.status, data)
        return data

    def _unless(self, status: int, method: str, path: str, body: Any = None) -> Json | None:
        try:
            found: Json = json.loads(self.call(method, path, _STRICT if method in ("POST", "PATCH") else None, body))
        except Refused as refused:
            if refused.status != status:
                raise
            return None
        return found

    def list(self, kind: str, labels: str = "", fields: str = "") -> list[Json]:
        """Every page. An empty page may still lead to another."""
        items: list[Json] = []
        token = None
        while token != "":
            query = {"labelSelector": labels, "fieldSelector": fields, "limit": PAGE_SIZE, "continue": token}
            page = json.loads(self.call("GET", self._path(kind), query))
            items += page["items"] or []
            token = page["metadata"].get("continue") or ""
        return items

    def get(self, kind: str, name: str) -> Json | None:
        return self._unless(404, "GET", self._path(kind, name))

    def create(self, kind: str, body: Json) -> Json | None:
        """None if there is one of that name already."""
        return self._unless(409, "POST", self._path(kind), body)

    def patch(self, kind: str, name: str, body: Json, below: str = "") -> Json | None:
        return self._unless(404, "PATCH", self._path(kind, name, below), body)

    def put(self, kind: str, body: Json) -> None:
        if self.create(kind, body) is None:
            self.patch(kind, body["metadata"]["name"], body)

    def delete(self, kind: str, found: Json, at_once: bool = False) -> None:
        """Deletes exactly the object that was observed, and not a later one of its name."""
        options: Json = {"propagationPolicy": "Background", "preconditions": {"uid": found["metadata"]["uid"]}}
        options |= {"gracePeriodSeconds": 0} if at_once else {}
        self._unless(404, "DELETE", self._path(kind, found["metadata"]["name"]), options)

    def log(self, pod: str, container: str) -> bytes:
        return self.call("GET", self._path("pods", pod, "/log"), {"container": container})

    def socket(self, pod: str, verb: str, query: dict[str, Any], protocol: str) -> websocket.WebSocket:
        _log.debug("%s: %s in the pod %s", self.context, verb, pod)
        with self.explained():
            _, url, headers, *_ = self._request("GET", self._path("pods", pod, f"/{verb}"), query)
            headers = {key.lower(): value for key, value in headers.items()} | {"sec-websocket-protocol": protocol}
            websocket.setdefaulttimeout(_TIMEOUTS[1])
            opened: websocket.WebSocket = ws_client.create_websocket(
                self.settings, ws_client.get_websocket_url(url), headers
            )
        return opened
