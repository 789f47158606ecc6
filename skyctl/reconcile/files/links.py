"""Which links of a snapshot arrive without their target. Pure."""

from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from skyctl.model.tree import Tree

_MOST_HOPS = 40  # as in Linux


def links_in(tree: Tree) -> dict[str, str]:
    return {path: entry.content for path, entry in tree.items() if entry.kind == "link"}


def with_folders(paths: Collection[str]) -> set[str]:
    return {*paths, *(str(folder) for path in paths for folder in PurePosixPath(path).parents)}


def outward_links(paths: Collection[str], links: Mapping[str, str]) -> list[str]:
    """Each as `link -> target`: those that are absolute, climb out, or end at something that `paths` lacks."""
    if not links:
        return []
    present = with_folders(paths)
    return [f"{path} -> {links[path]}" for path in sorted(links) if not _stays_inside(path, links, present)]


def _stays_inside(path: str, links: Mapping[str, str], present: Collection[str]) -> bool:
    """Follows it a name at a time, as `..` after a link starts at that link's target."""
    here: list[str] = []
    ahead, hops = path.split("/"), 0
    while ahead:
        name = ahead.pop(0)
        step = "/".join([*here, name])
        if name == "..":
            if not here:
                return False
            here.pop()
        elif step in links:
            if links[step].startswith("/") or (hops := hops + 1) > _MOST_HOPS:
                return False
            ahead[:0] = links[step].split("/")
        elif name not in ("", "."):
            if step not in present:
                return False
            here.append(name)
    return True
