"""Every link that arrives without its target is named."""

import pytest

from skyctl.reconcile.files.links import outward_links
from tests.e2e.support import declare, job
from tests.repositories import commit, lay


@pytest.mark.parametrize(
    ("links", "outward"),
    [
        ({"a": "src/f", "b": "src", "src/c": "../a", "d": ".", "e": "b/f"}, ""),
        ({"a": "../f", "b": "/etc/hosts", "c": "missing", "d": "../top/src/f"}, "a b c d"),
        ({"a": "b", "b": "../f"}, "a b"),
        ({"src/up": "..", "a": "src/up/../f"}, "a"),
        ({"a": "b", "b": "a"}, "a b"),
    ],
)
def test_links_are_followed_as_the_node_would(links, outward):
    assert outward_links(["src/f", "f", *links], links) == [f"{name} -> {links[name]}" for name in outward.split()]


@pytest.mark.parametrize(
    "keys",
    [
        {"workdir": "src"},
        {"file_mounts": {"in": "src"}},
        {"file_mounts": {"in": "../out"}},
        {"workdir": {"url": "src"}},
    ],
)
def test_each_plan_names_them_all_however_the_files_come_in(project, keys):
    links = {"up": "../a", "absolute": "/etc/hosts", "to-ignored": "ignored", "to-git": ".git/HEAD", "chain": "up"}
    for folder in (project.root / "src", project.out):
        lay(folder, {".gitignore": "/ignored\n", "ignored": "", "kept": ""})
        for name, target in (links | {"inside": "kept"}).items():
            (folder / name).symlink_to(target)
        commit(folder)
    declare(project, job("a", **keys))
    for said in (project.apply().stderr, project.run("plan").stderr):
        assert all(f"{name} -> {target}" in said for name, target in links.items()) and "inside" not in said


def test_a_bucket_names_those_that_it_cannot_upload(project, s3):
    data = lay(project.root / "data", {"sub/a": ""})
    for name, target in {"file": "sub/a", "folder": "sub", "up": "../main.yaml", "absolute": "/etc/hosts"}.items():
        (data / name).symlink_to(target)
    declare(project, {"kind": "Bucket", "name": s3.name(), "source": "data"})
    assert ": absolute and up are not uploaded, as each is a link" in project.run("plan").stderr
