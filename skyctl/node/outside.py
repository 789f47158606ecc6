"""Mounts at absolute paths, where a node's user may not write there or shares the machine. Pure."""

from dataclasses import replace
from typing import Literal, NamedTuple

from skyctl.node.bundle import Bundle

OWN_ROOT = ".skyctl/root"  # in a node's home: what its tasks see at absolute paths, on a shared machine


class OutsidePath(NamedTuple):
    path: str
    kind: Literal["file", "folder", "bucket"]


def outside_paths(bundle: Bundle) -> list[OutsidePath]:
    """Outer ones first."""
    files = (OutsidePath(mount.path, "file" if "" in mount.tree else "folder") for mount in bundle.mounts)
    stores = (
        OutsidePath(use.path, "bucket" if use.flags else "file" if use.is_one_file else "folder")
        for use in bundle.buckets
    )
    return sorted(each for each in (*files, *stores) if each.path.startswith("/"))


def with_own_root(bundle: Bundle) -> Bundle:
    """On a shared machine they go in the node's home, and `view.sh` shows them to the task at their own paths."""
    if not bundle.confined:
        return bundle

    def moved(path: str) -> str:
        return OWN_ROOT + path if path.startswith("/") else path

    return replace(
        bundle,
        mounts=tuple(replace(mount, path=moved(mount.path)) for mount in bundle.mounts),
        buckets=tuple(replace(use, path=moved(use.path)) for use in bundle.buckets),
    )
