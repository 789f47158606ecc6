import pytest

from tests.harness import Project
from tests.providers.ssh.lab import Lab, require_sshd


@pytest.fixture
def lab(project, monkeypatch):
    """No hosts yet: call `up`. The user's own keys and agent stay out of it."""
    require_sshd()
    (home := project.base / "home").mkdir()
    project.env["HOME"] = str(home)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    made = Lab(project.base)
    yield made
    made.do("down")
    made.end_engines()


@pytest.fixture
def engine(project, lab):
    """One host, whose Docker engine has the image skyctl.test/base:1."""
    lab.up(1, project)
    made = lab.docker(1)
    made.load()
    return made


@pytest.fixture
def other(project, lab):
    """A second project, with its own state, as a colleague on the same account would have."""
    (base := project.base / "other").mkdir()
    made = Project(base)
    made.env["HOME"] = project.env["HOME"]
    yield made
    made.close()
