"""Whether a candidate fits some hardware, and which share of it the candidate takes."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from skyctl.model.capacity import Capacity, Gpu, Offer
from skyctl.spec.accelerators import BY_MEMORY
from skyctl.spec.infra import split_infra
from skyctl.spec.resources import Candidate
from skyctl.spec.values import number_text

# Drivers report a little less memory than the box says.
_MEMORY_SLACK = 0.9


def gpu_matches(wanted: str, gpu: Gpu) -> bool:
    """`A100-80GB` matches `NVIDIA A100-SXM4-80GB`, and `RTX4090` matches `GeForce RTX 4090`; `A10` is no `A100`."""
    if by_memory := BY_MEMORY.fullmatch(wanted):
        maker, size, _, at_least = by_memory.groups()
        if gpu.memory is None or (maker or "nvidia") != "nvidia":
            return False
        return gpu.memory >= float(size) * _MEMORY_SLACK and bool(at_least or gpu.memory <= float(size) * 1.02)
    words = re.findall(r"[a-z0-9]+", gpu.name.lower())
    spellings = {"".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1)}
    spellings |= {"sxm" for word in words if word.startswith(("sxm", "hbm3"))}
    parts = re.findall(r"[a-z0-9]+", wanted.lower())
    return bool(parts) and spellings.issuperset(parts)


def _least(amount: str | None) -> float:
    return float(amount.rstrip("+x")) if amount else 0


def gpus_wanted(candidate: Candidate) -> tuple[str, int]:
    name, count = next(iter((candidate.accelerators or {"": 0}).items()))
    return name, math.ceil(count)


def share_of(candidate: Candidate, room: Capacity) -> Capacity | None:
    """What one node takes out of `room`. A candidate that states nothing takes nothing, so it always fits."""
    cpus, memory = _least(candidate.cpus), _least(candidate.memory)
    if candidate.memory and candidate.memory.endswith("x"):
        memory *= cpus or 1
    name, count = gpus_wanted(candidate)
    gpus = tuple(gpu for gpu in room.gpus if gpu_matches(name, gpu))[:count] if count else ()
    share = Capacity(cpus, memory, gpus)
    return share if len(gpus) == count and room.holds(share) else None


def on_machine(candidate: Candidate, nodes: int, room: Capacity) -> tuple[Capacity, ...] | None:
    """A share for each node, all out of one machine."""
    shares = []
    for _ in range(nodes):
        if (share := share_of(candidate, room)) is None:
            return None
        shares.append(share)
        room = room.without([share])
    return tuple(shares)


def on_nodes(candidate: Candidate, nodes: int, rooms: Sequence[Capacity]) -> dict[int, Capacity] | None:
    """A share on each of the first `nodes` nodes of a unit that have room."""
    shares = [(index, share) for index, room in enumerate(rooms) if (share := share_of(candidate, room))]
    return dict(shares[:nodes]) if len(shares) >= nodes else None


def room_for_jobs(shares: Sequence[Capacity], offer: Offer) -> tuple[Capacity, ...]:
    """Where a Cluster states no CPUs or memory, its Jobs share the machine's."""
    total = offer.total
    return tuple(Capacity(share.cpus or total.cpus, share.memory or total.memory, share.gpus) for share in shares)


def may_use(candidate: Candidate, offer: Offer, unnamed: Sequence[str]) -> bool:
    wanted = split_infra(candidate.infra)
    return bool(wanted.cloud or offer.provider in unnamed) and wanted.covers(split_infra(offer.infra))


def describe_need(candidate: Candidate, nodes: int) -> str:
    name, count = gpus_wanted(candidate)
    parts = [f"{name}:{count}"] if count else []
    if candidate.cpus:
        parts.append(_cpus_text(candidate.cpus))
    if candidate.memory:
        per_cpu = candidate.memory.endswith("x")
        parts.append(f"{candidate.memory.rstrip('x')} GB of memory" + (" for each CPU" if per_cpu else ""))
    if nodes > 1:
        return f"{nodes} nodes" + (f", each with {', '.join(parts)}" if parts else "")
    return ", ".join(parts) or "a node"


def describe_capacity(capacity: Capacity) -> str:
    gpus = [f"{count} of {name}" for name, count in Counter(gpu.name for gpu in capacity.gpus).items()]
    cpus, memory = number_text(round(capacity.cpus, 2)), number_text(round(capacity.memory, 1))
    return f"{_cpus_text(cpus)}, {memory} GB of memory and {' and '.join(gpus) or 'no GPU'}"


def _cpus_text(count: str) -> str:
    return f"{count} CPU" + ("" if count == "1" else "s")
