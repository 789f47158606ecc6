import logging
import re
from pathlib import Path
from unittest.mock import Mock

import pytest

from skyctl.errors import SkyctlError
from skyctl.model.capacity import Capacity
from skyctl.model.provider import NoCapacity, ProviderError
from skyctl.model.unit import Marks, Rental, Unit
from skyctl.reconcile.effects.act import carry_out
from skyctl.reconcile.kinds.shared.step import Effect, Verb
from skyctl.reconcile.observe.observe import Inventory, observe

BASE = "u", "job/a", "cloud", "cloud/east", ("1",), Marks(*"abcdef"), (Capacity(),), (Capacity(),)
UNIT = Unit(*BASE, generation=1, hardware=1, created_at=0, rental=Rental("big"))


def created(error):
    session = Mock(providers={"cloud": Mock(create=Mock(side_effect=error))})
    result = carry_out(session, Mock(), None, Effect(Verb.CREATE, UNIT))
    return result.error or str(result.shortage)


def observed(error):
    provider = Mock(sweep=Mock(side_effect=error))
    return observe("cloud", provider, Inventory("a", "b", {"u": UNIT}, ())).views["u"].reason


@pytest.mark.parametrize("call", [created, observed])
@pytest.mark.parametrize("kind", [SkyctlError, ProviderError, NoCapacity])
def test_an_errors_fix_reaches_the_user_and_its_traceback_the_debug_log(call, kind, caplog):
    with caplog.at_level(logging.DEBUG, "skyctl.providers.calls"):
        assert call(kind("it broke", "Mend it.")).endswith("it broke. Mend it.")
    assert re.search("cloud: .* failed after .*\nTraceback", caplog.text)


@pytest.mark.parametrize("call", [created, observed])
def test_an_unexpected_exception_names_the_file_with_its_traceback(call, tmp_path, monkeypatch):
    monkeypatch.setenv("SKYCTL_HOME", str(tmp_path))
    [file] = re.findall(r"unexpected KeyError: 'x' \(traceback in (.*)\)", call(KeyError("x")))
    assert "Traceback" in Path(file).read_text()
