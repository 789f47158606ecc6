"""A machine on which units are packed, each as a folder in the account's home. It needs only a `Runner`."""

import shlex
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from skyctl.model.capacity import Capacity, Offer
from skyctl.model.codec import decode, encode
from skyctl.model.observed import NodeReport, Unknown
from skyctl.model.provider import Check, NoCapacity, ProviderError, Runner
from skyctl.model.unit import Node, Phase, Unit
from skyctl.node import control
from skyctl.node.operator import in_parallel
from skyctl.node.probe import Finding, probe
from skyctl.providers import nvidia
from skyctl.providers.disk import FIX, PROBE_BYTES, Disk, Space
from skyctl.providers.naming import NamingRunner
from skyctl.templates import render

_FACTS_SECONDS = 60  # a driver or Docker may be repaired while we watch


@dataclass(frozen=True)
class Facts:
    account: str  # USER@MACHINE
    folder: str
    ssh_address: str  # that this connection came in on, if it is one of SSH's
    total: Capacity
    gpu_error: str
    has_docker: bool
    gpu_rows: str = ""  # as nvidia-smi gave them
    has_fuse: bool = False


@dataclass(frozen=True)
class Listing:
    scope: str
    facts: Facts
    units: list[Unit]  # with no nodes, as one may span hosts
    held: list[tuple[str, Capacity]]  # by unit id: the nodes that are not halted, and claims
    disk: Disk
    gpus_in_use: frozenset[str] = frozenset()  # by processes that are no node's

    def free(self, apart_from: str = "") -> Capacity:
        return self.facts.total.without(share for key, share in self.held if key != apart_from)

    def offer(self, infra: str) -> Offer:
        provider, facts, free = infra.partition("/")[0], self.facts, nvidia.without(self.free(), self.gpus_in_use)
        offer = Offer(provider, infra, self.scope, facts.total, free, facts.gpu_error)
        return self.disk.limit(replace(offer, load=len(self.held), resizes=True, has_fuse=facts.has_fuse))

    def checks(self, infra: str, remark: str = "") -> Iterator[Check]:
        yield from [*self.disk.checks(infra)] or [Check(infra, True, f"{self.facts.total}{remark}")]
        if self.facts.gpu_error:
            yield Check(infra, False, self.facts.gpu_error, "Repair the NVIDIA driver there.")
        yield from nvidia.checks(infra, self.gpus_in_use)


class SharedHost:
    """Each change is safe to repeat, and leaves alone a unit that has other marks."""

    def __init__(self, name: str, connect: Callable[[], Runner], address: str = "") -> None:
        """`connect` is called for each script. `address` is where other nodes reach this host."""
        self.name = name
        self.disk = Disk(name, lambda: _read_space(self._ask(self._disk_script()).decode(errors="replace")))
        self._connect = connect
        self._address = address
        self._facts: Facts | None = None
        self._facts_until = 0.0
        self._gpus_in_use: frozenset[str] = frozenset()
        self._stranded: set[str] = set()  # units that never ran, and that a read-only disk keeps from being removed

    def connect(self) -> Runner:
        return NamingRunner(self.name, self._connect())

    @property
    def facts(self) -> Facts:
        """As the last listing found them."""
        return self._facts or self._fresh_facts()

    @property
    def scope(self) -> str:
        """With another home, none of its units would be found, and that must not pass for their being gone (P4)."""
        return f"{self.facts.account}:{self.facts.folder}"

    @property
    def address(self) -> str:
        return self._address

    def _ask(self, script: str, stdin: Iterable[bytes] = (), is_slow: bool = False) -> bytes:
        """Runs one of the scripts that a listing is made of."""
        return self.connect().run(script, stdin)

    def _fresh_facts(self) -> Facts:
        if self._facts is None or time.monotonic() > self._facts_until:
            reply = self._ask(render("host/facts.sh", query=nvidia.QUERY), is_slow=True).decode(errors="replace")
            try:
                account, folder, address, cpus, kilobytes, docker, fuse, gpu_error, gpus = reply.split("\n", 8)
                total = Capacity(float(cpus or 0), float(kilobytes or 0) / 1024**2, nvidia.read_gpus(gpus))
            except ValueError:
                raise ProviderError(f"{self.name} gave an answer that is not its script's: {reply[:80]!r}") from None
            self._facts = Facts(account, folder, address, total, gpu_error, docker == "yes", gpus, fuse == "yes")
            self._facts_until = time.monotonic() + _FACTS_SECONDS
        return self._facts

    def look(self) -> Listing:
        """Lists the host's hardware and units."""
        return self._listing()

    def _listing(self, before: str = "", stdin: Iterable[bytes] = (), only: str = "") -> Listing:
        """`only` is the id of the one unit to list, so that deleting many does not list them all for each."""
        facts = self._fresh_facts()
        units, held, gpu_rows = [], [], []
        # What changes slowly, or is slow to ask, comes with only some listings.
        if is_thorough := self.disk.is_stale and not only:
            before += self._disk_script() + (render("host/gpu_use.sh", query=nvidia.USE_QUERY) * bool(facts.total.gpus))
        script = before + render("host/list.sh", folder=facts.folder, only=only)
        for line in self._ask(script, stdin, is_thorough).splitlines():
            file, _, rest = line.decode(errors="replace").partition(" ")
            (key, _, ending), (active, _, record) = file.rpartition("."), rest.partition(" ")
            if file == "disk":
                self.disk.note(_read_space(f"disk {rest}"))
            elif file == "gpu":
                gpu_rows.append(rest)
            if not key or (key in self._stranded and self.disk.error):
                continue
            try:
                unit = replace(decode(Unit, record), id=key, phase=Phase.READY)
            except ValueError:
                raise damaged(f"{facts.folder}/{file} on {self.name}") from None
            units += [unit] if ending == "json" else []
            for rank in self._ranks_of(unit):
                if ending == "claim" or str(rank) in active.split(","):
                    held.append((key, unit.shares[rank]))
        if is_thorough:
            ours = {gpu.id for _, share in held for gpu in share.gpus}
            self._gpus_in_use = nvidia.read_in_use(gpu_rows, facts.gpu_rows) - ours
        return Listing(self.scope, facts, units, held, self.disk, self._gpus_in_use)

    def _disk_script(self) -> str:
        return render("host/disk.sh", folder=self.facts.folder, probe_bytes=PROBE_BYTES)

    def _ranks_of(self, unit: Unit) -> list[int]:
        scope = self.scope
        return [rank for rank, theirs in enumerate(unit.scopes) if theirs == scope]

    def node(self, unit: Unit, rank: int) -> Node:
        folder, marks = self.facts.folder, unit.marks
        return Node(
            id=f"{unit.id}-{rank}",
            address=self.address,
            host=f"{self.name} {unit.id}-{rank}" if unit.image else self.name,  # a container is a host of its own
            home=f"{folder}/{unit.id}/node-{rank}",
            cache="" if unit.image else f"{folder}/cache-{marks.state_id}-{marks.workspace}",
        )

    def nodes_of(self, unit: Unit) -> tuple[Node, ...]:
        """Those that belong on this host."""
        return tuple(self.node(unit, rank) for rank in self._ranks_of(unit))

    def _is_ours(self, unit: Unit) -> bool:
        return all(found.marks == unit.marks for found in self._listing(only=unit.id).units)

    def take(self, unit: Unit, waking: bool = False) -> None:
        """Makes its nodes here, or with `waking` starts them again with the shares that it now has.

        Raises NoCapacity if they do not fit, or the disk has no room for new ones.
        """
        try:
            if waking:
                self._claim(unit, lambda found: found is not None and found.marks == unit.marks, waking=True)
            else:
                self._claim(unit, lambda found: found is None)
        except NoCapacity:
            raise
        except ProviderError as failure:
            if not (why := self.disk.shortage(failure=failure)):
                raise
            exists = self.connect().run(render("host/withdraw.sh", folder=self.facts.folder, unit=unit.id))
            if waking:
                raise ProviderError(why, FIX) from None
            if not exists:
                self.disk.refuse(unit.address)
                raise NoCapacity(why, FIX) from None

    def repair(self, unit: Unit, end: Callable[[Node], None] | None = None) -> None:
        """Makes again its nodes here whose homes are gone, once `end` has ended what they left running."""
        findings = probe(self.connect(), dict.fromkeys(self.nodes_of(unit), ()))
        if unknown := next((found for found in findings.values() if isinstance(found, Unknown)), None):
            raise ProviderError(unknown.reason)
        if (gone := [node for node, found in findings.items() if _is_gone(found)]) and self._is_ours(unit):
            in_parallel(end or self._halt_node, gone)
            self._claim(unit, lambda found: found is None or found.marks == unit.marks)

    def _claim(self, unit: Unit, is_needed: Callable[[Unit | None], bool], waking: bool = False) -> None:
        """Records the unit and makes its folders, if `is_needed` says so of the record that is here now.

        It claims first and counts after. Of two who want one GPU at least one sees the other, so no lock is needed.
        """
        folder, record = self.facts.folder, encode(replace(unit, nodes=())).encode() + b"\n"
        listing = self._listing(render("host/claim.sh", folder=folder, unit=unit.id), [record])
        needed = is_needed(next((other for other in listing.units if other.id == unit.id), None))
        ranks = self._ranks_of(unit)
        fits = listing.free(apart_from=unit.id).holds_all([unit.shares[rank] for rank in ranks])
        marks = control.STOP_MARKS if waking else ()
        self.connect().run(
            render("host/settle.sh", folder=folder, unit=unit.id, ranks=ranks, keep=fits and needed, marks=marks)
        )
        if needed and not fits:
            raise NoCapacity(f"another task took the room on {self.name} first")

    def _halt_node(self, node: Node) -> None:
        control.halt(self.connect(), node)

    def halt(self, unit: Unit, end: Callable[[Node], None] | None = None) -> bool:
        """Ends its processes here, which frees its room. Gives whether it was ours to halt."""
        if not self._is_ours(unit):
            return False
        in_parallel(end or self._halt_node, self.nodes_of(unit))
        return True

    def remove(self, unit: Unit, end: Callable[[Node], None] | None = None) -> None:
        """`end` stands in for halting each node."""
        try:
            if self.halt(unit, end):
                self.connect().run(render("host/remove.sh", folder=self.facts.folder, unit=unit.id))
        except ProviderError as failure:
            # A Job that this disk turned away must not wait for it. Its unit is listed again once it can be deleted.
            if not (unit.address in self.disk.refused() and self.disk.shortage(failure=failure) and self.disk.error):
                raise
            self._stranded.add(unit.id)

    def mark(self, unit: Unit) -> None:
        file = f"{self.facts.folder}/{unit.id}.json"
        old = self.connect().run(f"[[ ! -e {shlex.quote(file)} ]] || cat {shlex.quote(file)}")
        try:
            found = decode(Unit, old) if old else None
        except ValueError:
            raise damaged(f"{file} on {self.name}") from None
        if found and found.marks == unit.marks:
            new = encode(replace(found, marks=unit.marks)).encode() + b"\n"
            self.connect().run(render("host/mark.sh", file=file), [old + new])

    def drop_cache(self, state_id: str, workspace: str) -> None:
        with suppress(ProviderError):  # it is only a cache
            self.connect().run(render("host/tidy.sh", folder=self.facts.folder, cache=f"cache-{state_id}-{workspace}"))


def _read_space(line: str) -> Space:
    kilobytes, _, error = line.strip().removeprefix("disk ").partition(" ")
    return Space(int(kilobytes) * 1024 if kilobytes.isdigit() else float("inf"), error)


def _is_gone(found: Finding) -> bool:
    return found is None or (isinstance(found, NodeReport) and found.is_gone)


def damaged(record: str) -> ProviderError:
    return ProviderError(f"{record} is damaged", "Restore it, or remove it if that unit is gone.")


def look_at(hosts: Iterable[SharedHost]) -> dict[str, Listing | ProviderError]:
    """Lists the hosts in parallel. Gives each one's listing, or its error, by its name."""

    def ask(host: SharedHost) -> tuple[str, Listing | ProviderError]:
        try:
            return host.name, host.look()
        except ProviderError as error:
            return host.name, error

    return dict(in_parallel(ask, hosts))
