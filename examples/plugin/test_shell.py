import pytest
from skyctl_shell import ShellProvider

from skyctl.model.provider import ProviderError
from skyctl.testing.contract import ProviderContract, RepairableContract, StoppableContract


def shell(*command, **settings):
    return ShellProvider(ShellProvider.Settings(hosts={"box": {"command": list(command)}}, **settings), None)


class TestShell(ProviderContract, StoppableContract, RepairableContract):
    @pytest.fixture
    def provider(self, tmp_path):
        (tmp_path / "home").mkdir()
        return shell("env", f"HOME={tmp_path}/home")

    def test_a_command_that_now_leads_elsewhere_does_not_vouch_for_a_unit(self, provider, new_unit, tmp_path):
        provider.create(unit := new_unit())
        moved = shell("env", f"HOME={tmp_path}")
        assert moved.sweep().scopes.isdisjoint(unit.scopes)
        with pytest.raises(ProviderError, match="no longer leads to"):
            moved.delete(unit)


@pytest.mark.parametrize(
    ("command", "timeout", "why"),
    [
        (["sh", "-c", "echo no such box >&2; exit 1"], "1m", "no such box"),
        (["not-a-program"], "1m", "not-a-program could not be run"),
        (["true"], "1m", "an answer that is not its script's"),
        (["sh", "-c", "sleep 600"], "1s", "did not end within 1 s"),
    ],
)
def test_a_host_that_does_not_answer_is_unreachable_and_not_empty(command, timeout, why):
    sweep = shell(*command, timeout=timeout).sweep()
    assert (sweep.scopes, sweep.offers) == (frozenset(), ())
    assert why in sweep.unreachable["shell/box"]
