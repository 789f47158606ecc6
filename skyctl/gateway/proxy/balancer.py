"""The routes in force, and which replica gets the next request."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from .client import Client
from .replica import Probe, Replica

_LOADS: dict[str, Callable[[Replica], float]] = {
    "round_robin": lambda replica: 0,
    "least_load": lambda replica: replica.in_flight,
    "instance_aware_least_load": lambda replica: replica.in_flight / replica.weight,
}


class Balancer:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.serial, self.idle_timeout, self.hold = 0, 120.0, 10.0
        self.replicas: dict[str, Replica] = {}  # by backend id. A removed replica stays until its requests have ended
        self.held = 0
        self.on_change: Callable[[], None] = lambda: None
        self._load = _LOADS["least_load"]
        self._canary_percent = self._canary_credit = 0
        # In each list the replica that was chosen longest ago comes first, so ties rotate.
        self._stable: list[Replica] = []
        self._canaries: list[Replica] = []
        self._has_usable = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return self.held + sum(replica.in_flight for replica in self.replicas.values())

    def apply(self, routes: Mapping[str, Any], probes: Mapping[str, Probe], were_ready: Collection[str]) -> None:
        self.serial, self.idle_timeout, self.hold = routes["serial"], routes["idle_timeout"], routes["hold"]
        self._load, self._canary_percent = _LOADS[routes["policy"]], routes["canary_percent"]
        backends = {backend["id"]: backend for backend in routes["backends"]}
        for name in self.replicas.keys() - backends:
            self.replicas[name].remove()
        for name, backend in backends.items():
            address, port, probe = backend["address"], backend["port"], probes.get(backend["probe"])
            if replica := self.replicas.get(name):
                replica.retarget(address, port, probe)
            else:
                replica = Replica(self._client, address, port, probe, name in were_ready, self._refresh)
                self.replicas[name] = replica
            replica.weight, replica.is_canary = backend["weight"], backend["is_canary"]
        self._refresh()

    def forget_drained(self) -> None:
        for name in [name for name, replica in self.replicas.items() if replica.is_removed and not replica.in_flight]:
            self._client.forget(self.replicas.pop(name).authority)

    def _refresh(self) -> None:
        known = dict.fromkeys([*self._stable, *self._canaries, *self.replicas.values()])
        usable = [replica for replica in known if replica.is_ready and replica.weight > 0]
        self._stable = [replica for replica in usable if not replica.is_canary]
        self._canaries = [replica for replica in usable if replica.is_canary]
        if usable:
            self._has_usable.set()
        else:
            self._has_usable.clear()
        self.on_change()

    def choose(self, tried: Collection[Replica]) -> Replica | None:
        sides = self._stable, self._canaries
        if self._stable and self._canaries and not tried:
            self._canary_credit += self._canary_percent
            if self._canary_credit >= 100:
                self._canary_credit -= 100
                sides = self._canaries, self._stable
        for side in sides:
            if candidates := [replica for replica in side if replica not in tried] if tried else side:
                chosen = min(candidates, key=self._load)
                side.remove(chosen)
                side.append(chosen)
                return chosen
        return None

    async def wait(self, seconds: float) -> Replica | None:
        """Holds a request until there is a replica for it."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        self.held += 1
        try:
            while not (replica := self.choose(())) and loop.time() < deadline:
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._has_usable.wait(), deadline - loop.time())
            return replica
        finally:
            self.held -= 1
