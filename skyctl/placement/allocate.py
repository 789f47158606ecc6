"""Steps ask for capacity, and this one function grants it, so that no two are given the same."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, product

from skyctl.model.capacity import Capacity, count_gpus
from skyctl.placement.fit import describe_need, on_nodes, states_nothing
from skyctl.placement.machines import take_machines
from skyctl.placement.requests import Answer, Ask, Host, Impossible, Machine, Queued, Seats, Supply
from skyctl.spec.models.resources import Candidate


def allocate(asks: Iterable[Ask], supply: Supply) -> dict[str, Answer]:
    """Highest priority first, then oldest. An ask that must wait does not hold up a smaller one behind it."""
    answers: dict[str, Answer] = {}
    supply = supply.copy()
    by_group = groupby(sorted(asks, key=_batch_key), key=_batch_key)
    batches = [list(members) for _, members in by_group]
    for batch in sorted(batches, key=lambda batch: min(map(_urgency, batch))):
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
    idle = supply.idle()
    if not supply.errors and any(isinstance(take(ask, idle), Queued) for ask in group):
        return f"the Jobs of the group {group[0].group} must start together, and there is not room for them all"
    return ""


def _urgency(ask: Ask) -> tuple[int, int, int]:
    return -ask.candidates[0].priority, ask.age, ask.turn


def _batch_key(ask: Ask) -> str:
    return ask.group if ask.group_size > 1 else ask.address


def take(ask: Ask, supply: Supply) -> Answer:
    """Answers one ask, and takes what it grants out of `supply`."""
    return _take_seats(ask, supply) if ask.hosts else take_machines(ask, supply)


def _take_seats(ask: Ask, supply: Supply) -> Answer:
    def seats(candidate: Candidate, host: Host, rooms: Sequence[Capacity]) -> dict[int, Capacity] | None:
        if ask.pool and states_nothing(candidate):  # it may use all of a worker, so it gets one to itself
            is_idle = all(room.holds(whole) for room, whole in zip(rooms, host.total, strict=True))
            return dict(enumerate(host.total[: ask.nodes])) if is_idle and len(rooms) >= ask.nodes else None
        return on_nodes(candidate, ask.nodes, rooms)

    # The fullest first, so that others stay free for larger Jobs, or can be removed.
    hosts = sorted(((key, supply.hosts[key]) for key in ask.hosts), key=lambda item: _room_left(item[1]))
    for candidate, (key, host) in product(ask.candidates, hosts):
        if shares := seats(candidate, host, host.free):
            free = tuple(room.without([shares.get(index, Capacity())]) for index, room in enumerate(host.free))
            supply.hosts[key] = replace(host, free=free)
            return Seats(key, shares)
    for candidate, (_, host) in product(ask.candidates, hosts):
        if seats(candidate, host, host.total):
            need = "a worker" if ask.pool and states_nothing(candidate) else describe_need(candidate, ask.nodes)
            return Queued(f"waiting for {need} to be free on {ask.pool or host.name}")
    host = hosts[0][1]
    has = f"{len(host.total)} node{'s, each' if len(host.total) > 1 else ''} with {host.total[0]}"
    where = f"a worker of {ask.pool}" if ask.pool else host.name
    return Impossible(f"it needs {describe_need(ask.candidates[0], ask.nodes)}, but {where} has {has}")


def _room_left(host: Host) -> tuple[int, float]:
    return count_gpus(host.free), sum(room.cpus for room in host.free)
