"""Hardware: what a place has, and what is handed out of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class Gpu:
    id: str  # as CUDA_VISIBLE_DEVICES takes it
    name: str
    memory: float | None = None  # GB


@dataclass(frozen=True, slots=True)
class Capacity:
    cpus: float = 0
    memory: float = 0  # GB
    gpus: tuple[Gpu, ...] = ()

    def holds(self, share: "Capacity") -> bool:
        rounding = 1e-9
        return (
            share.cpus <= self.cpus + rounding
            and share.memory <= self.memory + rounding
            and {gpu.id for gpu in share.gpus} <= {gpu.id for gpu in self.gpus}
        )

    def without(self, shares: Iterable["Capacity"]) -> "Capacity":
        shares = list(shares)
        taken = {gpu.id for share in shares for gpu in share.gpus}
        return Capacity(
            max(0, self.cpus - sum(share.cpus for share in shares)),
            max(0, self.memory - sum(share.memory for share in shares)),
            tuple(gpu for gpu in self.gpus if gpu.id not in taken),
        )


@dataclass(frozen=True, slots=True)
class Offer:
    """A machine that a provider can put nodes on."""

    provider: str
    infra: str
    scope: str
    total: Capacity
    free: Capacity
    gpu_error: str = ""  # why its GPUs could not be listed
    hourly_cost: float | None = None  # for each node

    def without(self, shares: Iterable[Capacity]) -> "Offer":
        return replace(self, free=self.free.without(shares))
