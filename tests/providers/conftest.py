import pytest

from skyctl.providers.local.provider import LocalProvider, LocalSettings


@pytest.fixture
def local(project, monkeypatch):
    monkeypatch.setenv("SKYCTL_HOME", str(project.home))
    monkeypatch.setenv("PATH", project.env["PATH"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return LocalProvider(LocalSettings(), project.root)
