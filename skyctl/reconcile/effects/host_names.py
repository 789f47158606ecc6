"""Gives a run's nodes the host names of its group."""

from collections.abc import Mapping

from skyctl.model.provider import Provider
from skyctl.model.unit import Node, Run, Unit
from skyctl.node.operator import in_parallel, operator_of
from skyctl.templates import render


def name_hosts(provider: Provider, unit: Unit, run: Run, hosts: Mapping[str, Node]) -> None:
    operator = operator_of(provider)
    addresses = dict(zip(hosts, operator.addresses_of(hosts.values()), strict=True))
    owns_etc = bool(unit.image) or not provider.shares_hosts

    def send(index: int) -> None:
        node = unit.nodes[index]
        operator.runner(node).run(render("gang/hosts.sh", node=node, run_id=run.id, hosts=addresses, owns_etc=owns_etc))

    in_parallel(send, run.ranks)
