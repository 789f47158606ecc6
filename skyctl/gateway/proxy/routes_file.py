"""Routes come as a file in a private folder, and a byte down a named pipe says when. So there is no admin port."""

import asyncio
import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from .balancer import Balancer
from .files import replace
from .replica import Probe


class RoutesFile:
    def __init__(self, folder: Path, balancer: Balancer) -> None:
        self._folder, self._balancer = folder, balancer
        self._probes = self._read("probes")  # by key. A probe keeps the secrets that it first came with

    def open(self, were_ready: Collection[str]) -> None:
        with suppress(FileExistsError):
            os.mkfifo(self._folder / "wake", 0o600)
        # Held for writing too, or it would read as ended whenever nobody else has it open.
        pipe = os.open(self._folder / "wake", os.O_RDWR | os.O_NONBLOCK)
        asyncio.get_running_loop().add_reader(pipe, self._on_wake, pipe)
        self._load(were_ready)

    def _on_wake(self, pipe: int) -> None:
        os.read(pipe, 4096)
        self._load(())

    def _load(self, were_ready: Collection[str]) -> None:
        if not (routes := self._read("routes")):
            return
        probes = {key: self._probes.get(key, probe) for key, probe in routes["probes"].items()}
        if probes != self._probes:
            self._probes = probes
            with suppress(OSError):  # only a restart needs this file
                replace(self._folder / "probes", json.dumps(probes), 0o600)
        self._balancer.apply(routes, {key: Probe(**probe) for key, probe in probes.items()}, were_ready)

    def _read(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self._folder / name).read_bytes()))
        except (FileNotFoundError, ValueError):  # a power cut can leave it empty
            return {}
