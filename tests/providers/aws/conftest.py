import json
import secrets
import time
from functools import cache

import pytest

from skyctl.model.capacity import Capacity
from skyctl.model.unit import Marks, Rental, Unit, VolumeUnit
from skyctl.providers.aws import AwsProvider


@cache
def _loader():
    from botocore.loaders import create_loader

    return create_loader()


@pytest.fixture
def connect(project, cloud, monkeypatch):
    """Makes a provider that knows nothing yet, as a new command's does."""
    monkeypatch.setattr("botocore.session.create_loader", lambda *_: _loader())  # EC2's model is slow to read
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    cloud.serve(project)
    return lambda **changes: AwsProvider(AwsProvider.Settings(**cloud.settings(**changes)), project.root)


@pytest.fixture
def provider(connect):
    return connect()


@pytest.fixture
def unit_for(cloud):
    def unit_for(address="cluster/c", nodes=1, zone="us-east-1a", rental=None, **changes):
        token, shares = secrets.token_hex(16), (Capacity(8, 32),) * nodes
        scopes = (f"{cloud.account}/{zone[:-1]}",) * max(nodes, 1)
        marks = Marks("test", "default", "state", address, "hash", token)
        base = f"c-{token[:10]}", address, "aws", f"aws/{zone[:-1]}/{zone}", scopes, marks
        changes = {"generation": 1, "hardware": 1, "created_at": time.time()} | changes
        if "volume" in changes:
            return VolumeUnit(*base, **changes)
        rental = Rental(**{"instance_type": "m6i.2xlarge"} | (rental or {}))
        return Unit(*base, shares, shares, rental=rental, **changes)

    return unit_for


@pytest.fixture
def skyctl(project, connect, monkeypatch, capfd):
    """Runs a command in this process, which spares it the imports. Gives its output, parsed after `-o json`."""
    from skyctl.cli import main

    monkeypatch.delenv("CI", raising=False)

    def skyctl(*args, code=0):
        monkeypatch.setattr("sys.argv", ["skyctl", "-C", str(project.root), *args])
        capfd.readouterr()
        found, (out, err) = main._run(), capfd.readouterr()
        assert code in (None, found), out + err
        return json.loads(out) if "json" in args else out + err

    return skyctl
