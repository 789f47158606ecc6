"""A git workdir is pinned to a commit when it is planned."""

import subprocess

import pytest


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *args):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.test", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *args], cwd=self.path, text=True).strip()

    def commit(self, text):
        (self.path / ".gitignore").write_text("*.txt\n")  # a committed file arrives all the same
        (self.path / "version.txt").write_text(text + "\n")
        self.git("add", "--force", ".")
        self.git("commit", "-m", text)
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def repository(project):
    return Repository(project.base / "source")


def write_job(project, name, ref):
    workdir = f"{{url: ../../source, ref: '{ref}'}}"
    project.write(
        f"jobs/{name}.yaml", f"kind: Job\nname: {name}\nworkdir: {workdir}\nrun: cat version.txt >> @OUT@/{name}"
    )


def test_a_saved_plan_runs_what_was_planned_and_only_a_branch_moves_on(project, repository):
    first = repository.commit("one")
    repository.git("tag", "-a", "v1", "-m", "v1")
    repository.commit("two")
    refs = {"branch": "main", "tag": "v1", "commit": first, "short": first[:8]}
    for name, ref in refs.items():
        write_job(project, name, ref)
    project.run("plan", "--out", project.out / "plan")
    repository.commit("three")

    project.run("apply", project.out / "plan")
    assert [project.lines(name) for name in refs] == [["two"], ["one"], ["one"], ["one"]]
    assert list(project.changes()) == ["job/branch"]
    project.apply()
    assert project.lines("branch") == ["two", "three"]
    assert project.changes() == {}


def test_a_wrong_ref_is_an_error_at_its_line(project, repository):
    repository.commit("one")
    write_job(project, "a", "mian")
    write_job(project, "b", "0" * 40)
    said = project.run("plan", code=1).stderr
    assert "has no branch or tag `mian`" in said
    assert "jobs/b.yaml:3: workdir:" in said
