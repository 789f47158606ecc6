from pathlib import Path

import pytest

from skyctl.errors import SkyctlError
from skyctl.spec.settings.state_location import has_password, read_location
from skyctl.state.database import lease_seconds
from skyctl.state.store import Store
from tests.state.support import located


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgres://me:hunter2@db:5432/x\n", "postgresql://me@db:5432/x"),
        ("postgresql://me:hunter2?#:%40@[::1],b:1/x", "postgresql://me@[::1],b:1/x"),
        ("postgresql://db/x?sslmode=require&password=hunter2", "postgresql://db/x"),
        ("postgresql:///x?host=/run/db&%70assword=hunter2", "postgresql:///x?host=/run/db"),
        ("postgresql://db/x?sslpassword=hunter2", "postgresql://db/x"),
    ],
)
def test_a_url_is_shown_and_compared_without_its_password(text, shown):
    assert str(located(text)) == shown
    assert "hunter2" not in repr(located(text))
    assert located(text) == located(shown) != located("postgresql://other/x")
    assert has_password(text) and not has_password(shown)


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:a/hunter2@127.0.0.1/x",
        "postgresql://me:1/hunter2@127.0.0.1/x",
        "postgresql://me:a@hunter2@127.0.0.1/x",
        "postgresql://me:hunter2",
        "postgresql://me:hunter2%zz@127.0.0.1/x",
        "postgresql://me:hunter2%ff@127.0.0.1/x",
        "postgresql://me:hunter2@[::1/x",
        "postgresql://127.0.0.1/x&password=hunter2",
        "postgresql://127.0.0.1/x?sslmode=require?password=hunter2",
        "postgresql://127.0.0.1/x?password=a&hunter2=b",
        "postgresql:/me:hunter2@127.0.0.1/x",
        "mysql://me:hunter2@127.0.0.1/x",
        "me:hunter2@127.0.0.1/x",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_a_malformed_url_is_refused_and_not_repeated(text):
    with pytest.raises(SkyctlError, match="URL") as caught:
        Store.open(read_location(text, Path("/nowhere"), "it"), "test", "default")
    assert "hunter2" not in caught.value.cause + caught.value.fix


@pytest.mark.parametrize("text", ["soon", "0", "nan", "inf"])
def test_a_bad_lease_time_is_refused(text, monkeypatch):
    monkeypatch.setenv("SKYCTL_LEASE_SECONDS", text)
    with pytest.raises(SkyctlError, match="SKYCTL_LEASE_SECONDS"):
        lease_seconds()
