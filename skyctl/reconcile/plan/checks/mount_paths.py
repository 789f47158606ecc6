"""Refuses the paths at which nothing can be mounted on a machine that is shared."""

import posixpath
import sys
from collections.abc import Collection, Iterator

from skyctl.errors import Problem
from skyctl.spec.loading.draft import Declared
from skyctl.spec.models.infra import LOCAL
from skyctl.spec.models.manifest import Task
from skyctl.spec.models.mounts import place_on_node

_SYSTEM = frozenset(
    f"/{name}"
    for name in ["", "bin", "dev", "etc", "home", "lib", "lib64", "proc", "run", "sbin", "sys", "tmp", "usr", "var"]
)


def shared_host_refusals(item: Declared, task: Task, host: Task, clouds: Collection[str]) -> Iterator[Problem]:
    if all("docker" in str(candidate.image_id) for candidate in host.resources.candidates) and LOCAL not in clouds:
        return
    lacks_namespaces = sys.platform != "linux" and set(clouds) == {LOCAL}
    for target in task.file_mounts:
        place = place_on_node(target)
        if place in _SYSTEM:
            cause = f"{task.address}: a mount at {target} would hide the machine's own files"
            yield item.problem(("file_mounts", target), cause, "Mount it in a folder of its own.")
        elif f"{place}/".startswith("../") or (place.startswith("/") and (lacks_namespaces or not place.isprintable())):
            cause = f"{task.address}: {target} is outside the node's home, and its machine is shared"
            yield item.problem(("file_mounts", target), cause, f"Mount it at `~/{posixpath.basename(target)}`.")
