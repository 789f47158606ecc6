"""What a provider must do. tests/providers/contract.py checks each promise made here."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Protocol, runtime_checkable

from pydantic import BaseModel

from skyctl.errors import SkyctlError
from skyctl.model.capacity import Offer
from skyctl.model.observed import Sweep
from skyctl.model.unit import Node, Unit


class ProviderError(SkyctlError):
    """A call failed, and may or may not have had its effect."""


class NoCapacity(ProviderError):
    """A call was refused for want of room, and certainly had no effect."""


class Runner(Protocol):
    """Runs bash on one host."""

    def run(self, script: str, stdin: Iterable[bytes] = ()) -> bytes:
        """The script's output. Raises ProviderError unless it exits 0. Others may see `script`, but not `stdin`."""

    def attach(self, script: str) -> int:
        """Runs on the caller's own streams, and gives the exit code."""


class Provider(Protocol):
    Settings: ClassVar[type[BaseModel]]
    # The keys of `resources` that it acts on, beside those that placement does. The plan names any other (P11).
    honours: ClassVar[frozenset[str]]
    # Whether nodes share a machine with others, so that nothing may be mounted outside a node's home.
    shares_hosts: ClassVar[bool]

    def offers(self) -> Sequence[Offer]:
        """What it has, whether free or not. Changes nothing."""

    def sweep(self) -> Sweep:
        """A complete list, or ProviderError: never a part of one. Changes nothing."""

    def create(self, unit: Unit) -> None:
        """Safe to repeat: one id makes one unit."""

    def delete(self, unit: Unit) -> None:
        """Ends all that runs on it. Safe to repeat. Leaves alone a unit that has other marks."""

    def runner(self, node: Node) -> Runner: ...


@runtime_checkable
class Stoppable(Protocol):
    """A provider whose units can give up their hardware and keep their disks."""

    def stop(self, unit: Unit) -> None: ...

    def start(self, unit: Unit) -> None: ...
