"""The `local` provider."""

import os
import shutil
import socket
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, Field

from skyctl.home import skyctl_home
from skyctl.locks import locked
from skyctl.model.capacity import Capacity, Offer
from skyctl.model.observed import Sweep
from skyctl.model.provider import Check, NoCapacity, NodeSystem, ProviderError, Runner
from skyctl.model.unit import Node, Unit
from skyctl.node import control
from skyctl.node.operator import in_parallel
from skyctl.providers import nvidia
from skyctl.providers.disk import FIX, Disk
from skyctl.providers.local import hardware
from skyctl.providers.local.operator import LocalOperator
from skyctl.providers.local.records import Records
from skyctl.providers.local.runner import LocalRunner
from skyctl.runtime.tools import STORE
from skyctl.spec.base import Model
from skyctl.spec.models.resources import Candidate


class LocalSettings(Model):
    pass_env: list[str] = Field(default=[])


class LocalProvider:
    Settings: ClassVar[type[BaseModel]] = LocalSettings
    honours: ClassVar[frozenset[str]] = frozenset({"ports"})  # nodes use this machine's network as it is
    shares_hosts: ClassVar[bool] = True

    def __init__(self, settings: LocalSettings, root: Path) -> None:
        self._folder = skyctl_home() / "local"
        self._runner = LocalRunner(settings.pass_env)
        self._disk = Disk("this machine", lambda: hardware.space(self._folder))
        self.operator = LocalOperator(self.runner, self._disk)
        self._records = Records(self._folder)
        self._gpu_rows = ""
        self._gpus_in_use: frozenset[str] = frozenset()  # by processes that are no node's

    @cached_property
    def _machine(self) -> Offer:
        gpu_error = ""
        try:
            self._gpu_rows = hardware.gpu_rows()
        except ProviderError as error:
            gpu_error = error.cause
        total = Capacity(hardware.cpus(), hardware.memory(), hardware.gpus(self._gpu_rows))
        scope = f"{_machine_name()}:{self._folder}"
        return Offer("local", "local", scope, total, total, gpu_error, resizes=True, has_fuse=hardware.has_fuse())

    def check(self) -> Iterator[Check]:
        missing = [tool for tool in ("bash", "tar") if not shutil.which(tool)]
        if missing:
            yield Check("local", False, f"{missing[0]} is not installed", "Install it.")
        else:
            total = self.sweep().offers[0].total
            yield from [*self._disk.checks("local")] or [Check("local", True, str(total))]
        if self._machine.gpu_error:
            yield Check("local", False, self._machine.gpu_error, "Repair the NVIDIA driver.")
        yield from nvidia.checks("local", self._gpus_in_use)

    def sweep(self, recorded: Collection[Unit] = ()) -> Sweep:
        with self._explained("read"):
            units = self._records.units()
            free = self._free(units)
        if self._disk.is_stale:
            self._disk.refresh()
            in_use = hardware.gpus_in_use(self._gpu_rows) if free.gpus else frozenset()
            self._gpus_in_use = in_use & {gpu.id for gpu in free.gpus}
        offer = self._disk.limit(replace(self._machine, free=nvidia.without(free, self._gpus_in_use)))
        return Sweep(frozenset({offer.scope}), tuple(units), (offer,))

    def create(self, unit: Unit) -> None:
        try:
            with self._locked():
                if self._records.read(unit.id) is None:
                    self._make(unit)
        except NoCapacity:
            raise
        except ProviderError as failure:
            if not (why := self._disk.shortage(failure=failure)) or self._records.read(unit.id):
                raise
            with suppress(OSError):
                self._records.remove(unit)
            self._disk.refuse(unit.address)
            raise NoCapacity(why, FIX) from None

    def repair(self, unit: Unit) -> None:
        with self._explained("read"):
            nodes = self._records.nodes(unit) if self._records.is_ours(unit) else ()
            gone = [node for node in nodes if not Path(node.home, ".skyctl").exists()]
        if gone:
            self._halt(gone)  # a node's processes may have outlived its folder
            with self._locked():
                self._make(unit)

    def _make(self, unit: Unit) -> None:
        self._check_room(unit)
        for node in self._records.nodes(unit):
            Path(node.home, ".skyctl").mkdir(parents=True, exist_ok=True)
        self._records.write(unit)

    def start(self, unit: Unit) -> None:
        with self._locked():
            if self._records.is_ours(unit) and self._records.read(unit.id):
                self._check_room(unit)
                self._records.write(unit)
                for node in self._records.nodes(unit):
                    for mark in control.STOP_MARKS:
                        Path(node.home, ".skyctl", mark).unlink(missing_ok=True)

    def stop(self, unit: Unit) -> None:
        with self._explained("read"):
            self._halt(self._records.nodes(unit) if self._records.is_ours(unit) else ())

    def _halt(self, nodes: Iterable[Node]) -> None:
        in_parallel(lambda node: control.halt(self._runner, node), nodes)

    def delete(self, unit: Unit) -> None:
        self.stop(unit)
        with self._explained("change"):
            if self._records.is_ours(unit):
                self._records.remove(unit)

    def mark(self, unit: Unit) -> None:
        with self._locked():
            if (found := self._records.read(unit.id)) and found.marks == unit.marks:
                self._records.write(replace(found, marks=unit.marks))

    def runner(self, node: Node) -> Runner:
        return self._runner

    def systems(self, candidate: Candidate) -> list[NodeSystem]:
        return [NodeSystem("this machine", self._runner, str(self._folder / STORE), is_local=True)]

    def _free(self, units: Iterable[Unit]) -> Capacity:
        return self._machine.total.without(
            share
            for unit in units
            for node, share in zip(unit.nodes, unit.shares, strict=True)
            if share != Capacity() and not os.path.exists(f"{node.home}/.skyctl/halted") and os.path.exists(node.home)
        )

    def _check_room(self, unit: Unit) -> None:
        if any(share != Capacity() for share in unit.shares):
            free = self._free(other for other in self._records.units() if other.id != unit.id)
            if not free.holds_all(unit.shares):
                raise NoCapacity("another task took the room on this machine first")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Every project on this machine shares its hardware, so one at a time checks for room and takes it."""
        with self._explained("change"):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with locked(self._folder):
                yield

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ProviderError(f"cannot {verb} {error.filename or self._folder}: {error.strerror}") from None


def _machine_name() -> str:
    with suppress(OSError):
        if name := Path("/etc/machine-id").read_text().strip():
            return name[:12]
    return socket.gethostname()
