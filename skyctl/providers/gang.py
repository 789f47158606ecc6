"""Links the ranks of a run that spans hosts, so that with no driver one's failure still ends the others."""

import secrets
from collections.abc import Callable, Sequence

from skyctl.model.provider import Runner
from skyctl.model.unit import Node
from skyctl.node.operator import in_parallel
from skyctl.templates import render

RECONNECT_SECONDS = 10


def link_ranks(runner: Callable[[Node], Runner], nodes: Sequence[Node], head_address: str, run_id: str) -> None:
    """Call it before the ranks are released. Safe to repeat. Where the head cannot listen, there is no link.

    It is only for nodes that outlive their runs: a node that vanished as its rank succeeded would pass for dead.
    """

    def install(rank: int, login: bytes) -> bytes:
        values = {"node": nodes[rank], "rank": rank, "run_id": run_id}
        script = render(
            "gang/link.sh", **values, workers=len(nodes) - 1, address=head_address, reconnect=RECONNECT_SECONDS
        )
        return runner(nodes[rank]).run(render("gang/install.sh", **values), [login, script.encode()])

    if len({node.host for node in nodes}) > 1 and (login := install(0, f"{secrets.token_hex(16)}\n".encode())):
        in_parallel(lambda rank: install(rank, login), range(1, len(nodes)))
