"""The link between a gang's pods. Pods that start by themselves find it in their Secret."""

import re
import zlib
from collections.abc import Iterator
from itertools import chain

from skyctl.model.unit import Unit
from skyctl.node.bundle import Bundle
from skyctl.providers.gang import Link, Scope, new_credentials, uses_ssh
from skyctl.providers.kubernetes import names

CREDENTIALS_KEY = "link-credentials"
_OWN_SSH = re.compile(
    rb"\b(sshd|dropbear|openssh-server|ssh-keygen|id_ed25519)\b|(service\s+|init\.d/|start\s+)ssh\b|mkdir\s+\S*\.ssh\b"
)
_SCRIPT_NAME = re.compile(r"(^|/)[^./]*$|\.(sh|bash|py|mk|ya?ml|conf|ini|toml)$")
_LARGEST_SCRIPT = 256 * 1024


def link_of(unit: Unit, bundle: Bundle, scope: Scope) -> Link:
    """Workers call the head by its name, which lasts when its pod is replaced."""
    name, head = names.object_name(unit.id), bundle.nodes[0].id.rpartition("-")[2]
    homes = tuple(node.home for node in bundle.nodes)
    return Link(bundle.run_id, homes, f"{name}-{head}.{name}", scope, True, len(homes) > 1 and takes_port_22(bundle))


def takes_port_22(bundle: Bundle) -> bool:
    """Not from a task that may set up SSH by itself. A Cluster's later work may too, so it must use SSH itself."""
    if bundle.tenant or not (bundle.is_job or uses_ssh(bundle)):
        return False
    spans = ([int(port) for port in span.split("-")] for span in bundle.options.ports)
    if any(span[0] <= 22 <= span[-1] for span in spans):
        return False
    stated = (bundle.setup or "", bundle.run or "", repr(bundle.envs[:1]), repr(bundle.options.config))
    return not any(map(_OWN_SSH.search, chain((text.encode(errors="replace") for text in stated), _scripts(bundle))))


def _scripts(bundle: Bundle) -> Iterator[bytes]:
    for mount in bundle.mounts:
        for path, entry in mount.tree.items():
            if entry.kind != "link" and entry.size <= _LARGEST_SCRIPT and _SCRIPT_NAME.search(path or mount.path):
                yield b"".join(mount.blobs.read(entry.content))


def credentials_for_job(unit: Unit) -> bytes:
    """No driver may be there to pass the head's port on, so it is chosen now, above those that Linux lends out."""
    return new_credentials(head_port=61000 + zlib.crc32(unit.id.encode()) % 4000)


def stored_link(link: Link, credentials: bytes) -> dict[str, bytes]:
    return {"link.sh": link.script().encode(), CREDENTIALS_KEY: credentials} if credentials else {}
