"""What a bucket does not get of its `source`. Pure."""

from collections.abc import Collection, Iterator

from skyctl.model.tree import Tree
from skyctl.model.words import listed
from skyctl.providers.buckets.upload import without_links
from skyctl.reconcile.files.links import links_in, with_folders


def not_uploaded(tree: Tree, private: Collection[str]) -> Iterator[tuple[str, str]]:
    """A cause and a fix for each kind of file."""
    links = links_in(tree)
    if broken := links and links.keys() - with_folders(without_links(tree)):
        why = "is a link that leads to no file of the snapshot"
        yield _cause(broken, why), "Put a file in its place, or list it in .skyignore."
    if reserved := [key for key in tree if key.startswith(".skyctl/")]:
        yield _cause(reserved, "lies in `.skyctl`"), "List it in .skyignore."
    if private:
        why = "may hold credentials that are not committed"
        yield _cause(private, why), "If it holds no secret, commit it. Otherwise list it in .gitignore or .skyignore."


def _cause(keys: Collection[str], why: str) -> str:
    verb = "are not uploaded, as each" if len(keys) > 1 else "is not uploaded, as it"
    return f"{listed(sorted(keys), len(keys))} {verb} {why}"
