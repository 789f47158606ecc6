"""The link between a gang's pods. Pods that start by themselves find it in their Secret."""

import zlib

from skyctl.model.unit import Unit
from skyctl.node.bundle import Bundle
from skyctl.providers.gang import Link, Scope, new_credentials
from skyctl.providers.kubernetes import names

CREDENTIALS_KEY = "link-credentials"


def link_of(unit: Unit, bundle: Bundle, scope: Scope) -> Link:
    """Workers call the head by its name, which lasts when its pod is replaced."""
    name, head = names.object_name(unit.id), bundle.nodes[0].id.rpartition("-")[2]
    return Link(bundle.run_id, tuple(node.home for node in bundle.nodes), f"{name}-{head}.{name}", scope, True)


def credentials_for_job(unit: Unit) -> bytes:
    """No driver may be there to pass the head's port on, so it is chosen now, above those that Linux lends out."""
    return new_credentials(head_port=61000 + zlib.crc32(unit.id.encode()) % 4000)


def stored_link(link: Link, credentials: bytes) -> dict[str, bytes]:
    return {"link.sh": link.script().encode(), CREDENTIALS_KEY: credentials} if credentials else {}
