import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import paramiko
import pytest

from skyctl.model.capacity import Capacity
from skyctl.model.provider import NoCapacity, ProviderError
from skyctl.model.unit import Node
from skyctl.node.bundle import Bundle, Mount
from skyctl.providers.ssh import SshProvider
from skyctl.providers.ssh.link import Link
from skyctl.providers.ssh.target import Unreachable, resolve
from skyctl.reconcile.files.snapshot import LocalFiles
from skyctl.testing.contract import ProviderContract, RepairableContract, StoppableContract, log_of, run_to_end
from tests.harness import wait_until


def provider_for(lab, **settings):
    return SshProvider(SshProvider.Settings.model_validate(lab.group(**settings)), lab.folder)


class TestSsh(ProviderContract, StoppableContract, RepairableContract):
    @pytest.fixture
    def provider(self, lab):
        lab.up(1)
        lab.fake_gpus(1, 1)
        (lab.home(1) / ".bashrc").write_text("echo Welcome; printf 'no line end'; echo 'module: not found' >&2\n")
        return provider_for(lab)

    def test_a_unit_of_another_provider_in_the_same_home_is_not_listed(self, provider, new_unit):
        provider.create(replace(new_unit(), provider="shell"))
        assert provider.sweep().units == ()

    def test_of_many_who_want_one_gpu_at_once_no_two_get_it(self, lab, provider, new_unit):
        share = (Capacity(gpus=provider.sweep().offers[0].total.gpus),)
        rivals = [provider_for(lab) for _ in range(4)]

        def gets(rival, unit):
            try:
                rival.create(unit)
            except NoCapacity:
                return False
            return True

        for _ in range(5):
            units = [replace(new_unit(), shares=share) for _ in rivals]
            with ThreadPoolExecutor() as pool:
                assert sum(pool.map(gets, rivals, units)) == len(lab.units()) <= 1
            for unit in provider.sweep().units:
                provider.delete(unit)
        first, second = units[:2]
        provider.create(first)
        provider.stop(first)
        provider.create(second)
        with pytest.raises(NoCapacity):
            provider.start(first)

    def test_unchanged_files_are_not_sent_again(self, provider, launch, tmp_path, monkeypatch):
        (source := tmp_path / "source").mkdir()
        (source / "big").write_bytes(os.urandom(5 << 20))
        sent, run = [], Link.run

        def counting(link, script, stdin=(), **options):
            return run(link, script, (sent.append(len(piece)) or piece for piece in stdin), **options)

        monkeypatch.setattr(Link, "run", counting)
        for text, is_sent in (("one", True), ("two", False)):
            (source / "small").write_text(text)
            files, unit = LocalFiles(), launch()
            mount = Mount("w", files.trees[files.take(source)], files)
            sent.clear()
            run_to_end(provider, unit, Bundle("r", unit.nodes, "w", (mount,), run="cat small; wc -c <big; : >big"))
            assert log_of(provider, unit.nodes[0], "r") == f"{text}{5 << 20}\n".encode()
            assert (sum(sent) > 1 << 20) == is_sent

    def test_many_calls_share_one_connection_and_a_silent_host_ends_them(self, lab, provider, launch):
        link = provider.runner(launch().nodes[0])
        with ThreadPoolExecutor(30) as pool:
            assert set(pool.map(link.run, ["sleep 0.1; echo ok"] * 30)) == {b"ok\n"}
        assert link.run("for i in {1..20}; do printf .; sleep 0.2; done", silence=3) == b"." * 20
        assert lab.logins(1) == 1
        with ThreadPoolExecutor() as pool:
            call = pool.submit(link.run, ": >/tmp/reading; cat >/dev/null", iter(lambda: bytes(1 << 16), None), 2)
            wait_until((lab.tmp(1) / "reading").exists)
            lab.do("freeze", 1)
            assert isinstance(call.exception(60), Unreachable)
        lab.do("listen", 1)
        assert link.run("echo back") == b"back\n"

    def test_grace_covers_a_unit_whose_host_went_before_it_was_made(self, lab, new_unit):
        unit = new_unit()
        lab.up(2)
        provider = provider_for(lab, grace="7s")
        provider.sweep()
        lab.do("mute", 1)
        sweep = provider.sweep([unit])
        assert (sweep.grace, sweep.may_move) == ({unit.id: 7}, {unit.id})
        sweep = provider_for(lab).sweep([replace(unit, nodes=(Node("n", "", "host1", ""),))])
        assert (sweep.grace, sweep.may_move) == ({unit.id: 300}, set())
        lab.do("mute", 2)
        assert provider.sweep([unit]).grace == {}
        lab.do("listen", 1)

    def test_a_damaged_record_hides_the_host_rather_than_the_unit(self, lab, provider, launch):
        unit = launch()
        [record] = lab.home(1).glob(f".skyctl-nodes/*/{unit.id}.json")
        whole = record.read_bytes()
        record.write_bytes(whole[:20])
        sweep = provider_for(lab).sweep([unit])
        record.write_bytes(whole)
        assert "damaged" in sweep.unreachable["ssh/lab/host1"]
        assert not (sweep.scopes or sweep.offers or sweep.grace)


def test_a_command_that_ends_before_its_input_does_not_cost_the_connection(lab, monkeypatch):
    send = paramiko.Transport._send_user_message

    def with_late_eof(transport, message):
        time.sleep(0.5 if message.asbytes()[0] == paramiko.common.MSG_CHANNEL_EOF else 0)
        send(transport, message)

    monkeypatch.setattr(paramiko.Transport, "_send_user_message", with_late_eof)
    lab.up(1)
    link = Link(resolve("host1", lab.config))
    assert [link.run(f"echo {number}") for number in range(3)] == [b"0\n", b"1\n", b"2\n"]
    assert lab.logins(1) == 1


def test_calls_take_turns_on_a_host_that_allows_few_sessions(lab, monkeypatch):
    lab.up(1)
    lab.do("listen", 1, "MaxSessions=2")
    link = Link(resolve("host1", lab.config))
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(link.run, ["sleep 0.1; echo once >>/tmp/calls; echo ok"] * 12)) == [b"ok\n"] * 12
    assert (len(lab.lines("calls")), lab.logins(1)) == (12, 1)

    lab.do("listen", 1, "MaxSessions=0")
    monkeypatch.setattr("skyctl.providers.ssh.link.CONNECT_SECONDS", 2)
    with pytest.raises(ProviderError, match="host1 refused a session"):
        Link(resolve("host1", lab.config)).run("true")
