import os
import subprocess

import pytest

from skyctl.errors import SkyctlError
from skyctl.reconcile.snapshot import LocalFiles
from skyctl.spec import limits


def lay(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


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


def test_a_skyignore_rules_alone(tmp_path):
    lay(tmp_path, {".gitignore": "a\n", ".skyignore": "# comment\n/b\n.*ignore\n", "a": "", "b": "", "c/b": ""})
    assert listed(tmp_path, tmp_path) == {"a", "c/b"}


def test_a_folder_that_is_named_is_taken_even_where_git_ignores_it(tmp_path):
    assert listed(lay(tmp_path, {".gitignore": "data/\n", "data/a": ""}) / "data", tmp_path) == {"a"}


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
    with pytest.raises(SkyctlError, match="changed since it was planned"):
        list(files.read(entry.content))


def test_a_workdir_over_the_size_limit_names_its_largest_files(tmp_path):
    os.truncate(lay(tmp_path, {"small": "x", "models/big.pt": ""}) / "models/big.pt", 1 << 40)
    with pytest.raises(SkyctlError, match=r"limit of 512 MiB.*models/big.pt \(1024.0 GiB\), small"):
        LocalFiles().take(tmp_path)


def test_a_workdir_with_too_many_files_names_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WORKDIR_FILES", 2)
    with pytest.raises(SkyctlError, match="limit of 2 files"):
        LocalFiles().take(lay(tmp_path, dict.fromkeys("abc", "")))
