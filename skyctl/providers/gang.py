"""Links the ranks of a gang, so that they start, fail and autostop together with no driver, and can use SSH.

The link is a script on each node: see templates/gang/link.sh.j2. Its credentials are never in state.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from ipaddress import IPv4Address

from skyctl.model.provider import Runner
from skyctl.model.unit import Node
from skyctl.node.bundle import Bundle
from skyctl.node.operator import in_parallel
from skyctl.templates import render

RECONNECT_SECONDS = 10


class Scope(StrEnum):
    """Whose run a link belongs to."""

    JOB = "job"  # a Job on its own unit
    TENANT = "tenant"  # a Job on another resource's unit
    CLUSTER = "cluster"
    RETURNED = "returned"  # the setup of a Cluster's pod that has come back, which no other rank waits for

    @classmethod
    def of(cls, bundle: Bundle) -> "Scope":
        return cls.TENANT if bundle.tenant else cls.JOB if bundle.is_job else cls.CLUSTER


@dataclass(frozen=True)
class Link:
    run_id: str
    homes: tuple[str, ...]  # of each rank
    head_address: str
    scope: Scope
    is_in_pods: bool = False
    takes_port_22: bool = False  # and sets up ~/.ssh, in a pod whose network and home are its own
    aliases: tuple[str, ...] = ()  # the addresses that the task is given, if not the nodes' own

    @property
    def size(self) -> int:
        return len(self.homes)

    @property
    def is_lasting(self) -> bool:
        """Whether it outlives its run."""
        return self.scope in (Scope.CLUSTER, Scope.RETURNED)

    def script(self) -> str:
        return render("gang/install.sh", link=self, reconnect=RECONNECT_SECONDS)

    def start(self, runner: Callable[[Node], Runner], nodes: Sequence[Node]) -> bytes:
        """Safe to repeat. Gives the credentials in force, or nothing if there is one node or the head cannot listen."""
        if self.size == 1:
            return b""
        script = self.script()

        def install(rank: int, credentials: bytes) -> bytes:
            start = render("gang/enter.sh", node=nodes[rank], rank=rank)
            return runner(nodes[rank]).run(start + script, [credentials])

        if credentials := install(0, new_credentials()):
            in_parallel(lambda rank: install(rank, credentials), range(1, len(nodes)))
        return credentials


def new_credentials(head_port: int = 0) -> bytes:
    """A token for the link, and one SSH key that serves as both the user's and the hosts'. See install.sh.j2."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    return b"\n".join([f"{secrets.token_hex(16)} {head_port}".encode(), public, private])


def uses_ssh(bundle: Bundle) -> bool:
    return bundle.tools is not None and "sshd" in bundle.tools.needs.all


def link_ranks(
    runner: Callable[[Node], Runner],
    nodes: Sequence[Node],
    head_address: str,
    run_id: str,
    bundle: Bundle | None = None,
) -> None:
    """Call it before the bundle is sent. Each node listens on its `address`, and the head on `head_address`."""
    link = Link(run_id, tuple(node.home for node in nodes), head_address, Scope.of(bundle) if bundle else Scope.JOB)
    if bundle and uses_ssh(bundle) and len({node.machine for node in nodes}) == 1:
        # With one address for all, a launcher would start every process in the head, on the head's GPUs.
        others = (str(IPv4Address("127.0.0.1") + rank) for rank in range(1, len(nodes)))
        link = replace(link, aliases=(head_address, *others))
    link.start(runner, [replace(nodes[0], address=head_address), *nodes[1:]])
