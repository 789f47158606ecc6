"""One host: its hardware, and the units that this account has on it."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from skyctl.model.capacity import Capacity
from skyctl.model.codec import decode, encode
from skyctl.model.provider import NoCapacity, ProviderError
from skyctl.model.unit import Node, Phase, Unit
from skyctl.providers import nvidia
from skyctl.providers.ssh.target import Unreachable, resolve
from skyctl.templates import render

if TYPE_CHECKING:
    from skyctl.providers.ssh.link import Link

_LOOK_SECONDS = 15
_FACTS_SECONDS = 60  # a driver or Docker may be repaired while we watch
# Between tries. A host that refuses us is asked less often, as it may ban those who keep failing.
_FIRST_PAUSE, _PAUSE_IF_UNREACHABLE, _PAUSE_IF_REFUSED = 0.25, 4, 60


@dataclass(frozen=True)
class Facts:
    scope: str
    folder: str
    address: str
    total: Capacity
    gpu_error: str
    has_docker: bool


@dataclass(frozen=True)
class Listing:
    facts: Facts
    units: list[Unit]
    held: list[tuple[str, Capacity]]  # by unit id: the nodes that are not halted, and claims

    def free(self, apart_from: str = "") -> Capacity:
        return self.facts.total.without(share for key, share in self.held if key != apart_from)


class Host:
    def __init__(self, name: str, config: Path | None) -> None:
        self.name = name
        self._config = config
        self.scope = ""  # as last seen
        self._facts: Facts | None = None
        self._facts_from: object = None
        self._facts_until = 0.0
        self._pause = _FIRST_PAUSE
        self._error: ProviderError | None = None
        self._redialling = threading.Lock()

    @cached_property
    def link(self) -> "Link":
        from skyctl.providers.ssh.link import Link  # fabric is slow to import

        return Link(resolve(self.name, self._config))

    @property
    def facts(self) -> Facts:
        """As the last look found them."""
        return self._facts or self._fresh_facts()

    def _fresh_facts(self) -> Facts:
        connection = self.link.transport()  # behind a new one, there may be another machine
        if self._facts is None or connection is not self._facts_from or time.monotonic() > self._facts_until:
            reply = self.link.run(render("ssh/facts.sh", query=nvidia.QUERY), silence=3 * _LOOK_SECONDS)
            answers = reply.decode(errors="replace").split("\n", 7)
            self.scope, folder, address, cpus, kilobytes, docker, gpu_error, gpus = answers
            total = Capacity(float(cpus or 0), float(kilobytes or 0) / 1024**2, nvidia.read_gpus(gpus))
            address = address or self.link.target.hostname
            self._facts = Facts(self.scope, folder, address, total, gpu_error, docker == "yes")
            self._facts_from, self._facts_until = connection, time.monotonic() + _FACTS_SECONDS
        return self._facts

    def look(self) -> Listing:
        """A host that failed is tried again in the background, so that it does not slow each look at the others."""
        if error := self._error:
            if self._redialling.acquire(blocking=False):
                threading.Thread(target=self._redial, daemon=True).start()
            raise error
        try:
            return self._listing()
        except ProviderError as failure:
            self._error = failure
            raise

    def _redial(self) -> None:
        try:
            time.sleep(self._pause)
            self._listing()
            self._error, self._pause = None, _FIRST_PAUSE
        except ProviderError as error:
            longest = _PAUSE_IF_UNREACHABLE if isinstance(error, Unreachable) else _PAUSE_IF_REFUSED
            self._error, self._pause = error, min(2 * self._pause, longest)
        finally:
            self._redialling.release()

    def _listing(self, before: str = "", stdin: Iterable[bytes] = ()) -> Listing:
        facts = self._fresh_facts()
        reply = self.link.run(before + render("ssh/list.sh", folder=facts.folder), stdin, silence=_LOOK_SECONDS)
        units, held = [], []
        for line in reply.splitlines():
            file, active, record = line.split(b" ", 2)
            key, _, ending = file.decode().rpartition(".")
            try:
                unit = replace(decode(Unit, record), id=key, phase=Phase.READY)
            except ValueError:
                raise ProviderError(
                    f"{facts.folder}/{file.decode()} on {self.name} is damaged", "Remove it if that unit is gone."
                ) from None
            units += [unit] if ending == "json" else []
            for rank in self.ranks_of(unit):
                if ending == "claim" or str(rank).encode() in active.split(b","):
                    held.append((key, unit.shares[rank]))
        return Listing(facts, units, held)

    def ranks_of(self, unit: Unit) -> list[int]:
        scope = self.facts.scope
        return [rank for rank, theirs in enumerate(unit.scopes) if theirs == scope]

    def node(self, unit: Unit, rank: int) -> Node:
        folder, marks = self.facts.folder, unit.marks
        return Node(
            id=f"{unit.id}-{rank}",
            address=self.facts.address,
            host=f"{self.name} {unit.id}-{rank}" if unit.image else self.name,  # a container is a host of its own
            home=f"{folder}/{unit.id}/node-{rank}",
            cache="" if unit.image else f"{folder}/cache-{marks.state_id}-{marks.workspace}",
        )

    def is_ours(self, unit: Unit) -> bool:
        return all(found.marks == unit.marks for found in self._listing().units if found.id == unit.id)

    def take(self, unit: Unit, waking: bool = False) -> None:
        """Claims first and counts after. Of two who want one GPU at least one sees the other, so no lock is needed."""
        folder, record = self.facts.folder, encode(replace(unit, nodes=())).encode() + b"\n"
        listing = self._listing(render("ssh/claim.sh", folder=folder, unit=unit.id), [record])
        found = next((other for other in listing.units if other.id == unit.id), None)
        ranks, free, fits = self.ranks_of(unit), listing.free(apart_from=unit.id), True
        for rank in ranks:
            fits &= free.holds(unit.shares[rank])
            free = free.without([unit.shares[rank]])
        is_needed = (found is not None and found.marks == unit.marks) if waking else found is None
        self.link.run(
            render("ssh/settle.sh", folder=folder, unit=unit.id, ranks=ranks, keep=fits and is_needed, waking=waking)
        )
        if is_needed and not fits:
            raise NoCapacity(f"another task took the room on {self.name} first")

    def remove(self, unit: Unit) -> None:
        self.link.run(render("ssh/remove.sh", folder=self.facts.folder, unit=unit.id))

    def drop_cache(self, state_id: str, workspace: str) -> None:
        with suppress(ProviderError):  # it is only a cache
            self.link.run(render("ssh/tidy.sh", folder=self.facts.folder, cache=f"cache-{state_id}-{workspace}"))
