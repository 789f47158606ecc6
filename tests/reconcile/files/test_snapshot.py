import os
import subprocess

import pytest

from skyctl.errors import SkyctlError
from skyctl.reconcile.files.snapshot import LocalFiles
from skyctl.spec import limits
from tests.e2e.watching import git
from tests.repositories import add_submodule, commit, lay


def listed(source, repository=None):
    files = LocalFiles()
    return set(files.trees[files.take(source, repository)])


def test_ignore_rules_agree_with_git(tmp_path):
    names = "dataset/a src/dataset/a a.log keep.log src/b.log build/x src/build/x src/own deep/src/own local src/é"
    lay(
        tmp_path,
        dict.fromkeys(names.split(), "")
        | {".gitignore": "dataset/*\r\n*.log\n!keep.log\n/build/\n!\n", "src/.gitignore": "own\n!b.log\n"},
    )
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    lay(tmp_path, {".git/info/exclude": "local\n"})
    command = ["git", "-c", "core.excludesFile=", "ls-files", "-z", "--others", "--exclude-standard"]
    by_git = set(subprocess.check_output(command, cwd=tmp_path, text=True).split("\0")) - {""}
    assert "src/dataset/a" in by_git
    assert listed(tmp_path, tmp_path) == by_git
    assert listed(tmp_path / "src", tmp_path) == {path[4:] for path in by_git if path.startswith("src/")}


@pytest.mark.parametrize(
    "rules",
    [
        "*\n!*/\n!*.py",
        "a/**\n!a/k.py",
        "a/*\n!a/b/",
        "a/\n!a/k.py",
        "/*\n!/a\n/a/*\n!/a/b",
        "**/b/",
        "*.py\n!a",
        "a/**/",
    ],
)
def test_rules_that_bring_files_back_agree_with_git(tmp_path, rules):
    names = ("x.py", "x.txt", "a/k.py", "a/x.txt", "a/b/k.py", "a/b/x.txt", "c/b/k.py")
    git(lay(tmp_path, dict.fromkeys(names, "") | {".gitignore": rules}), "init")
    assert listed(tmp_path, tmp_path) == set(git(tmp_path, "ls-files", "--others", "--exclude-standard").split())


def test_a_tracked_file_belongs_unless_a_skyignore_names_it(tmp_path):
    inner = lay(tmp_path / "inner", {"lib/a": ""})
    commit(inner)
    top = lay(
        tmp_path / "top", {".gitignore": "lib/\n.git*\n", "lib/tracked": "", "lib/other": "", "lib/.gitignore": "!*"}
    )
    commit(top, "lib/tracked")
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", "--force", inner, "sub")
    assert listed(top, top) == {".gitmodules", "lib/tracked", "sub/lib/a"}
    assert listed(lay(top, {".skyignore": "lib/\n.*\n"}), top) == set()


def test_a_submodule_that_is_not_checked_out_is_an_error(tmp_path):
    commit(inner := lay(tmp_path / "inner", {"a": ""}))
    commit(top := lay(tmp_path / "top", {"b": ""}))
    add_submodule(top, inner, "vendor/sub")
    commit(top)
    git(tmp_path, "clone", top, clone := tmp_path / "clone")
    for source in (clone, clone / "vendor/sub"):
        with pytest.raises(SkyctlError, match="sub is not checked out"):
            listed(source)
    assert listed(lay(clone, {".skyignore": "vendor\n.*\n"})) == {"b"}


def test_a_sparse_checkout_must_hold_the_whole_folder(tmp_path):
    commit(lay(tmp_path, {"src/a": "", "data/b": ""}))
    git(tmp_path, "sparse-checkout", "set", "src")
    assert listed(tmp_path / "src") == {"a"}
    with pytest.raises(SkyctlError, match="sparse checkout lacks data/b"):
        listed(tmp_path)


def test_a_link_of_git_annex_arrives_as_its_content_or_is_an_error(tmp_path):
    stored = ".git/annex/objects/Xx/Yy/SHA256E-s4--ab/SHA256E-s4--ab"
    (lay(tmp_path, {stored: "real"}) / "data").symlink_to(stored)
    files = LocalFiles()
    assert b"".join(files.read(files.trees[files.take(tmp_path)]["data"].content)) == b"real"
    (tmp_path / stored).unlink()
    with pytest.raises(SkyctlError, match="data is a git-annex link"):
        listed(tmp_path)


@pytest.mark.parametrize(
    ("text", "tool"), [("/annex/objects/SHA256E-s4--ab\n", "git-annex"), ("\0GITCRYPT\0x", "git-crypt")]
)
def test_what_another_filter_left_in_a_files_place_is_an_error(tmp_path, text, tool):
    with pytest.raises(SkyctlError, match=f"data is .*{tool}"):
        listed(lay(tmp_path, {"data": text}))


def test_a_skyignore_rules_alone(tmp_path):
    lay(tmp_path, {".gitignore": "a\n", ".skyignore": "# comment\n/b\n.*ignore\n", "a": "", "b": "", "c/b": ""})
    assert listed(tmp_path, tmp_path) == {"a", "c/b"}


@pytest.mark.parametrize("rule", ["data/", "data/*", "data/**"])
def test_a_folder_that_is_named_is_taken_even_where_git_ignores_it(tmp_path, rule):
    assert listed(lay(tmp_path, {".gitignore": rule, "data/a": ""}) / "data", tmp_path) == {"a"}


@pytest.mark.parametrize(
    ("change", "differs"),
    [
        (lambda file: os.utime(file, (0, 0)), False),
        (lambda file: file.chmod(0o600), False),
        (lambda file: (file.parent / "empty").mkdir(), False),
        (lambda file: os.mkfifo(file.parent / "pipe"), False),
        (lambda file: file.chmod(0o755), True),
        (lambda file: file.write_bytes(b"x\r\n"), True),
        (lambda file: file.rename(file.with_name("b")), True),
        (lambda file: file.with_name("link").symlink_to("nowhere"), True),
    ],
)
def test_the_hash_covers_names_contents_and_the_executable_bit(tmp_path, change, differs):
    one, other = (lay(tmp_path / name, {"a": "x\n"}) for name in ("one", "other"))
    change(other / "a")
    assert (LocalFiles().take(one) != LocalFiles().take(other)) is differs


def test_a_file_that_changes_after_it_was_planned_is_not_served(tmp_path):
    files = LocalFiles()
    entry = files.trees[files.take(lay(tmp_path, {"a": "reviewed"}))]["a"]
    lay(tmp_path, {"a": "not reviewed"})
    with pytest.raises(SkyctlError, match="changed since it was planned") as caught:
        list(files.read(entry.content))
    assert "ignore it in .gitignore" in caught.value.fix


def test_a_workdir_over_the_size_limit_names_its_largest_files(tmp_path):
    os.truncate(lay(tmp_path, {"small": "x", "models/big.pt": ""}) / "models/big.pt", 1 << 40)
    with pytest.raises(SkyctlError, match=r"limit of 512 MiB.*models/big.pt \(1024.0 GiB\), small"):
        LocalFiles().take(tmp_path)


def test_a_workdir_with_too_many_files_names_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WORKDIR_FILES", 2)
    with pytest.raises(SkyctlError, match="limit of 2 files"):
        LocalFiles().take(lay(tmp_path, dict.fromkeys("abc", "")))
