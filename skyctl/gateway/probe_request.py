"""A readiness probe as bytes on the wire, for the probers that have no HTTP client: HAProxy's Lua and a pod's bash."""

import re
import string
from urllib.parse import quote

from skyctl.model.traffic import Probe

_PLAIN_IN_PATH = string.punctuation.replace("#", "")


def probe_request(probe: Probe, host: str | None) -> bytes | None:
    """Returns None if a header has a line break, and so cannot be sent. With no `host`, the prober must add one."""
    body = (probe.body or "").encode(errors="surrogateescape")
    headers = {"accept": "*/*"} | ({"host": host} if host else {})
    headers |= {"content-type": "application/json"} if probe.body is not None else {}
    headers |= {name.lower(): value.strip() for name, value in probe.headers.items()}
    headers |= {"connection": "close"} | ({"content-length": str(len(body))} if probe.body is not None else {})
    path = quote(probe.path, safe=_PLAIN_IN_PATH, errors="surrogateescape")
    lines = [f"{'GET' if probe.body is None else 'POST'} {path} HTTP/1.1", *map(": ".join, headers.items())]
    if any(re.search(r"[\r\n\0]", line) for line in lines):
        return None
    return "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape") + body
