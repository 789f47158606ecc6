"""Running totals over many resources, which a `World` keeps current so that an owner's step need not read them all."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable

from skyctl.model.resource import Resource


class MemberIndex(ABC):
    """The base for an owner's own summary of its members. It lasts until the owner's spec changes."""

    def __init__(self, owner: Resource, members: Iterable[Resource]) -> None:
        self.owner = owner
        for member in members:
            self.add(member)

    @abstractmethod
    def add(self, member: Resource) -> None: ...

    @abstractmethod
    def remove(self, member: Resource) -> None:
        """Undoes `add` for the same value. A member that changes is removed, and added again."""


class Demand:
    """What waiting resources ask of the Pools and Clusters that they run on. An owner asks for its members."""

    def __init__(self) -> None:
        self.slots: Counter[str] = Counter()  # by Pool
        self.wakes: Counter[str] = Counter()  # by autostopped Cluster

    def count(self, resource: Resource, sign: int) -> None:
        """`sign` is 1 to add the resource's demand, and -1 to take it away."""
        progress = resource.progress
        if not (progress.queued or progress.wakes) or resource.owner:
            return
        for cluster in progress.wakes:
            self.wakes[cluster] += sign
        if progress.queued:  # read from the JSON, as `status` builds a World and has no time to import the manifests
            self.slots[json.loads(resource.accepted.content.spec).get("runs_on", "")] += sign * progress.queued
