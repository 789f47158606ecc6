"""The `shell` provider: hosts that are reached through a command of your choice, like `docker exec -i box`."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import BaseModel, Field

from skyctl.model.observed import Sweep
from skyctl.model.provider import Check, ProviderError, Runner
from skyctl.model.unit import Node, Unit
from skyctl.providers.bash import BashRunner, narrow_environment
from skyctl.providers.shared_host import Listing, SharedHost, look_at
from skyctl.providers.shared_operator import SharedOperator
from skyctl.spec.base import Model
from skyctl.spec.values import Duration, Name, Text, seconds_in


class HostSettings(Model):
    command: Annotated[list[Text], Field(min_length=1)]  # `bash -c SCRIPT` is added to it
    address: Text = "127.0.0.1"  # where its ports are reached


class ShellSettings(Model):
    hosts: Annotated[dict[Name, HostSettings], Field(min_length=1)]
    pass_env: list[Text] = Field(default=[])
    timeout: Duration = "10m"  # for each call, and so for sending a task's files


class ShellProvider:
    """A unit has all its nodes on one host, and the `infra` of that is `shell/NAME`."""

    Settings: ClassVar[type[BaseModel]] = ShellSettings
    honours: ClassVar[frozenset[str]] = frozenset({"ports"})  # nodes use their host's network as it is
    shares_hosts: ClassVar[bool] = True

    def __init__(self, settings: ShellSettings, root: Path) -> None:
        # Every command that loads the project comes here, so nothing is reached yet.
        environment, timeout = narrow_environment(["HOME", *settings.pass_env]), seconds_in(settings.timeout)
        self._hosts = {
            name: SharedHost(name, partial(BashRunner, environment, host.command, host.address, timeout), host.address)
            for name, host in settings.hosts.items()
        }
        self.operator = SharedOperator(self.runner, lambda node: self._host_named(node.host).disk)

    def sweep(self, recorded: Collection[Unit] = ()) -> Sweep:
        answers = look_at(self._hosts.values())
        seen = {name: answer for name, answer in answers.items() if isinstance(answer, Listing)}
        units = {
            unit.id: replace(unit, nodes=self._hosts[name].nodes_of(unit))
            for name, answer in seen.items()
            for unit in answer.units
            if unit.provider == "shell"  # the `ssh` provider may have some in the same home
        }
        return Sweep(
            # Naming a scope says that all its units are listed, so one that is missing will be made again.
            scopes=frozenset(answer.scope for answer in seen.values()),
            units=tuple(units.values()),
            offers=tuple(answer.offer(f"shell/{name}") for name, answer in seen.items()),
            unreachable={
                f"shell/{name}": answer.told for name, answer in answers.items() if isinstance(answer, ProviderError)
            },
        )

    def create(self, unit: Unit) -> None:
        self._host_of(unit).take(unit)

    def delete(self, unit: Unit) -> None:
        self._host_of(unit).remove(unit)

    def runner(self, node: Node) -> Runner:
        return self._host_named(node.host).connect()

    def check(self) -> Iterator[Check]:
        for name, answer in look_at(self._hosts.values()).items():
            if isinstance(answer, ProviderError):
                yield Check(
                    f"shell/{name}", False, answer.cause, "Try its `command` by hand, with `bash -c true` added."
                )
            else:
                yield from answer.checks(f"shell/{name}")

    # These two make it `Stoppable`, so that a Cluster can stop and keep its files.

    def stop(self, unit: Unit) -> None:
        self._host_of(unit).halt(unit)

    def start(self, unit: Unit) -> None:
        self._host_of(unit).take(unit, waking=True)

    # This makes it `Repairable`, so that a Cluster which loses one node keeps the disks of the others.

    def repair(self, unit: Unit) -> None:
        self._host_of(unit).repair(unit)

    # This makes it `Markable`, so that a copy of the state leaves its units alone.

    def mark(self, unit: Unit) -> None:
        self._host_of(unit).mark(unit)

    # This makes it `Caching`, as a shared host keeps the files that it was sent.

    def tidy(self, state_id: str, workspace: str) -> None:
        for host in self._hosts.values():
            host.drop_cache(state_id, workspace)

    def _host_named(self, name: str) -> SharedHost:
        if name not in self._hosts:
            raise ProviderError(f"the host {name} is no longer in skyctl.yaml", "Put it back under that name.")
        return self._hosts[name]

    def _host_of(self, unit: Unit) -> SharedHost:
        host = self._host_named(unit.infra.removeprefix("shell/"))
        if host.look().scope != unit.scopes[0]:
            raise ProviderError(f"{host.name} no longer leads to {unit.scopes[0]}", "Put its `command` back.")
        return host
