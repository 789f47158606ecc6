"""Steps ask for capacity, and this one function grants it, so that no two are given the same."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from skyctl.model.capacity import Capacity, Offer
from skyctl.placement.fit import describe_capacity, describe_need, may_use, on_machine, on_nodes
from skyctl.spec.resources import Candidate


@dataclass(frozen=True, slots=True)
class Ask:
    address: str
    candidates: Sequence[Candidate]
    nodes: int
    age: int = 0  # lower is older
    host: str | None = None  # a unit to take seats on, instead of a new unit
    scope: str | None = None  # where a stopped unit's disk is
    group: str = ""
    group_size: int = 1  # how many of the group must be granted at once


@dataclass(frozen=True, slots=True)
class Machine:
    offer: Offer
    shares: tuple[Capacity, ...]


@dataclass(frozen=True, slots=True)
class Seats:
    shares: dict[int, Capacity]  # by node


@dataclass(frozen=True, slots=True)
class Queued:
    message: str
    on_group: bool = False


@dataclass(frozen=True, slots=True)
class Impossible:
    message: str


@dataclass(frozen=True, slots=True)
class Unsure:
    message: str


Answer = Machine | Seats | Queued | Impossible | Unsure


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    total: tuple[Capacity, ...]
    free: tuple[Capacity, ...]


@dataclass
class Supply:
    offers: list[Offer]
    unnamed: Sequence[str]  # the providers for a candidate that names none
    hosts: dict[str, Host] = field(default_factory=dict)
    errors: Mapping[str, str] = field(default_factory=dict)  # by provider that could not be read

    def copy(self) -> "Supply":
        return replace(self, offers=list(self.offers), hosts=dict(self.hosts))


def allocate(asks: Iterable[Ask], supply: Supply) -> dict[str, Answer]:
    """Highest priority first, then oldest. An ask that must wait does not hold up a smaller one behind it."""
    answers: dict[str, Answer] = {}
    supply = supply.copy()
    by_group = groupby(sorted(asks, key=_batch_key), key=_batch_key)
    batches = [list(members) for _, members in by_group]
    for batch in sorted(batches, key=lambda batch: min((-ask.candidates[0].priority, ask.age) for ask in batch)):
        if len(batch) == 1 == batch[0].group_size:
            answers[batch[0].address] = take(batch[0], supply)
            continue
        trial = supply.copy()
        tried = {ask.address: take(ask, trial) for ask in batch}
        granted = [address for address, answer in tried.items() if isinstance(answer, Machine | Seats)]
        if len(granted) >= max(ask.group_size for ask in batch):
            supply = trial
        elif why := never_together(batch, supply):
            tried = dict.fromkeys(tried, Impossible(why))
        else:
            tried |= dict.fromkeys(granted, Queued(f"waiting for the rest of the group {batch[0].group}", True))
        answers |= tried
    return answers


def never_together(group: Sequence[Ask], supply: Supply) -> str:
    """Why asks that each fit would not all fit, even with nothing else running."""
    offers = [replace(offer, free=offer.total) for offer in supply.offers]
    hosts = {key: replace(host, free=host.total) for key, host in supply.hosts.items()}
    idle = replace(supply, offers=offers, hosts=hosts)
    if not supply.errors and any(isinstance(take(ask, idle), Queued) for ask in group):
        return f"the Jobs of the group {group[0].group} must start together, and there is not room for them all"
    return ""


def _batch_key(ask: Ask) -> str:
    return ask.group if ask.group_size > 1 else ask.address


def take(ask: Ask, supply: Supply) -> Answer:
    """Answers one ask, and takes what it grants out of `supply`."""
    return _take_seats(ask, ask.host, supply) if ask.host else _take_machine(ask, supply)


def _take_machine(ask: Ask, supply: Supply) -> Answer:
    usable = [
        (candidate, index, offer)
        for candidate in ask.candidates
        for index, offer in enumerate(supply.offers)
        if may_use(candidate, offer, supply.unnamed) and ask.scope in (None, offer.scope)
    ]
    for candidate, index, offer in usable:
        if shares := on_machine(candidate, ask.nodes, offer.free):
            supply.offers[index] = offer.without(shares)
            return Machine(offer, shares)
    for candidate, _, offer in usable:
        if on_machine(candidate, ask.nodes, offer.total):
            return Queued(f"waiting for {describe_need(candidate, ask.nodes)} to be free on {offer.infra}")
    doubts = [*supply.errors.values(), *(offer.gpu_error for c, _, offer in usable if c.accelerators)]
    if doubt := next(filter(None, doubts), None):
        return Unsure(doubt)
    if not usable:
        places = " or ".join(sorted({candidate.infra or "any provider" for candidate in ask.candidates}))
        return Impossible(f"nothing is on offer in {places}")
    candidate, _, offer = usable[0]
    return Impossible(
        f"it needs {describe_need(candidate, ask.nodes)}, but {offer.infra} has {describe_capacity(offer.total)}"
    )


def _take_seats(ask: Ask, unit: str, supply: Supply) -> Answer:
    host = supply.hosts[unit]
    for candidate in ask.candidates:
        if shares := on_nodes(candidate, ask.nodes, host.free):
            free = tuple(room.without([shares.get(index, Capacity())]) for index, room in enumerate(host.free))
            supply.hosts[unit] = replace(host, free=free)
            return Seats(shares)
    for candidate in ask.candidates:
        if on_nodes(candidate, ask.nodes, host.total):
            return Queued(f"waiting for {describe_need(candidate, ask.nodes)} to be free on {host.name}")
    has = f"{len(host.total)} node{'s, each' if len(host.total) > 1 else ''} with {describe_capacity(host.total[0])}"
    return Impossible(f"it needs {describe_need(ask.candidates[0], ask.nodes)}, but {host.name} has {has}")
