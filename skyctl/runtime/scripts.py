"""Renders the scripts that provide tools on a node."""

import shlex
from collections.abc import Sequence

from skyctl.model.provider import NodeSystem
from skyctl.model.unit import Node
from skyctl.runtime.lock import Build, Package, pins
from skyctl.runtime.mirror import Mirror
from skyctl.runtime.needs import Needs, Tools
from skyctl.runtime.tools import CHANNEL, TOOLS
from skyctl.templates import render

MOST_STARTS = 4  # of one install. It ends with no result if its fetch fails, or if it is killed.
# The tools that a task's own scripts look up by name. `lacks.sh` has a test of its own for each of the rest.
_PROGRAMS = {
    command: name
    for name, tool in TOOLS.items()
    if tool.links and name not in ("rclone", "openssh", "nss_wrapper")
    for command in tool.meets
}


def _linking(needs: Needs, store: str, is_shared: bool) -> dict[str, object]:
    names = {*needs.tools, *["nss_wrapper"] * ("sshd" in needs.all)}
    builds = [
        (platform, each.builds[name])
        for platform, each in pins().items()
        for name in sorted(names & each.builds.keys())
    ]
    fixed = {"programs": _PROGRAMS, "tools": TOOLS, "channel": CHANNEL, "profile": render("runtime/profile.sh")}
    return fixed | {"needs": needs, "store": store, "is_shared": is_shared, "builds": builds}


def survey_script(needs: Needs, system: NodeSystem) -> str:
    """Prints the host's platform, then what its store holds, then each thing that a new node there would lack."""
    return render("runtime/survey.sh", needs=needs, system=system, programs=_PROGRAMS, is_shared=True)


def link_script(node: Node, needs: Needs, store: str) -> str:
    """Prints nothing once the node has all that it needs. Otherwise its platform, its store, and each missing tool."""
    return render(
        "runtime/driven.sh", node=node, **_linking(needs, store, is_shared=bool(store) and node.host == node.machine)
    )


def install_script(node: Node, store: str, platform: str, build: Build, mirror: Mirror) -> str:
    entries = render("runtime/entries.sh", build=build, pinned=pins()[platform])
    return _in_store(node, store, mirror) + entries + "install_step"


def receive_script(node: Node, store: str, sent: Sequence[Package]) -> str:
    return _in_store(node, store, None) + render("runtime/receive.sh", sent=sent)


def _in_store(node: Node, store: str, mirror: Mirror | None) -> str:
    functions = render("runtime/install.sh", url=_url_for_nodes(mirror) if mirror else "")
    return f"{render('node/enter.sh', node=node)}store={shlex.quote(store)}\n{functions}"


def by_itself_script(tools: Tools) -> str:
    linking = _linking(tools.needs, store="", is_shared=False)
    return render(
        "runtime/by_itself.sh", **linking, pins=pins(), most_starts=MOST_STARTS, url=_url_for_nodes(tools.mirror)
    )


def _url_for_nodes(mirror: Mirror) -> str:
    return "" if mirror.is_folder else mirror.url
