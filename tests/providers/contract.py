"""What every provider must do. Subclass `ProviderContract`, with a `provider` fixture."""

import secrets
import time
from dataclasses import replace

import pytest

from skyctl.model.capacity import Capacity
from skyctl.model.observed import Ending, Stage
from skyctl.model.provider import ProviderError, Stoppable
from skyctl.model.unit import Marks, Unit
from skyctl.node import control
from skyctl.node.bundle import Bundle
from skyctl.node.probe import probe
from tests.harness import wait_until


def seen(provider, unit):
    return [found for found in provider.sweep().units if found.id == unit.id]


def rank_of(provider, node, run_id):
    return probe(provider.runner(node), {node: [run_id]})[node].ranks[run_id]


def log_of(provider, node, run_id):
    return control.read_log(provider.runner(node), node, run_id, 0, 1 << 24, from_end=False)[1]


def run_to_end(provider, bundle):
    for rank, node in enumerate(bundle.nodes):
        control.start(provider.runner(node), bundle, rank)
    for node in bundle.nodes:
        wait_until(
            lambda node=node: (
                rank_of(provider, node, bundle.run_id).stage >= Stage.READY
                or rank_of(provider, node, bundle.run_id).ending
            )
        )
    for node in bundle.nodes:
        control.release(provider.runner(node), node, bundle.run_id)
    return [
        wait_until(lambda node=node: (rank := rank_of(provider, node, bundle.run_id)).over and rank)
        for node in bundle.nodes
    ]


class ProviderContract:
    @pytest.fixture
    def new_unit(self, provider):
        made = []

        def new_unit(nodes=1):
            offer, token = provider.offers()[0], secrets.token_hex(16)
            marks = Marks("contract", "default", "state", "cluster/c", "hash", token)
            shares = (Capacity(),) * nodes
            made.append(
                Unit(
                    f"c-{token[:10]}",
                    "cluster/c",
                    offer.provider,
                    offer.infra,
                    offer.scope,
                    marks,
                    shares,
                    shares,
                    1,
                    1,
                    time.time(),
                )
            )
            return made[-1]

        yield new_unit
        for unit in made:
            provider.delete(unit)

    @pytest.fixture
    def launch(self, provider, new_unit):
        def launch(nodes=1):
            provider.create(unit := new_unit(nodes))
            return wait_until(lambda: [found for found in seen(provider, unit) if found.nodes])[0]

        return launch

    def test_a_sweep_covers_the_scope_of_each_offer(self, provider):
        assert {offer.scope for offer in provider.offers()} <= provider.sweep().scopes

    def test_a_created_unit_is_listed_with_its_marks_and_distinct_nodes(self, provider, new_unit):
        provider.create(unit := new_unit(nodes=2))
        [found] = wait_until(lambda: [found for found in seen(provider, unit) if found.nodes])
        assert found.marks == unit.marks
        assert len({(node.host, node.home) for node in found.nodes}) == 2

    def test_a_repeated_create_makes_one_unit_and_keeps_its_disk(self, provider, launch):
        unit = launch()
        runner = provider.runner(node := unit.nodes[0])
        runner.run(f"echo kept >{node.home}/file")
        provider.create(unit)
        assert len(seen(provider, unit)) == 1
        assert runner.run(f"cat {node.home}/file") == b"kept\n"

    def test_delete_is_confirmed_by_a_sweep_and_safe_to_repeat(self, provider, launch, new_unit):
        unit, neighbour = launch(), launch()
        provider.delete(unit)
        wait_until(lambda: not seen(provider, unit))
        provider.delete(unit)
        provider.delete(new_unit())
        assert seen(provider, neighbour)

    def test_delete_leaves_a_unit_with_other_marks(self, provider, launch):
        unit = launch()
        provider.delete(replace(unit, marks=replace(unit.marks, token="another")))
        assert [found.marks for found in seen(provider, unit)] == [unit.marks]

    def test_a_runner_passes_bytes_and_reports_failure(self, provider, launch):
        runner, data = provider.runner(launch().nodes[0]), bytes(range(256)) * 4096
        assert runner.run("cat", [data[:7], data[7:]]) == data
        with pytest.raises(ProviderError, match="it broke"):
            runner.run("echo it broke >&2; exit 3")

    def test_values_arrive_byte_for_byte(self, provider, launch):
        value = "a 'b' \"c\" $HOME `id` \\n \n\ttail é 模型 %s {{ x }}\n"
        nodes = launch().nodes
        script = 'printf %s "$PLAIN"; printf %s "$HIDDEN" >~/hidden'
        bundle = Bundle(
            "r-1", nodes, "sky_workdir", run=script, envs=({"PLAIN": value},), secrets={"HIDDEN": "x'y\"$z\\\né"}
        )
        assert [rank.ending for rank in run_to_end(provider, bundle)] == [Ending.OK]
        assert log_of(provider, nodes[0], "r-1") == value.encode()
        assert provider.runner(nodes[0]).run(f"cat {nodes[0].home}/hidden") == "x'y\"$z\\\né".encode()

    def test_a_run_that_is_started_twice_runs_once(self, provider, launch):
        nodes = launch().nodes
        bundle = Bundle("r-1", nodes, "sky_workdir", run="echo ran; exit 7")
        for _ in range(2):
            [rank] = run_to_end(provider, bundle)
        assert (rank.ending, rank.exit_code) == (Ending.FAILED, 7)
        assert log_of(provider, nodes[0], "r-1") == b"ran\n"

    def test_a_run_that_was_stopped_first_never_starts(self, provider, launch):
        nodes = launch().nodes
        control.stop(provider.runner(nodes[0]), nodes[0], "r-1", was_delivered=False)
        [rank] = run_to_end(provider, Bundle("r-1", nodes, "sky_workdir", run="echo ran"))
        assert rank.ending is Ending.STOPPED
        assert log_of(provider, nodes[0], "r-1") == b""

    def test_stop_and_start_keep_the_disk(self, provider, launch):
        if not isinstance(provider, Stoppable):
            pytest.skip("its units cannot be stopped")
        unit = launch()
        runner = provider.runner(node := unit.nodes[0])
        control.start(runner, Bundle("r-1", unit.nodes, "sky_workdir", run="echo kept >~/file; sleep 600"), 0)
        wait_until(lambda: runner.run(f"cat {node.home}/file || true"))
        provider.stop(unit)
        assert probe(runner, {node: []})[node].halted
        assert rank_of(provider, node, "r-1").ending
        provider.start(unit)
        assert not probe(runner, {node: []})[node].halted
        assert runner.run(f"cat {node.home}/file") == b"kept\n"
