"""Finds what fits on an idle machine, but not as often as it is wanted, or not beside what stays up there. Pure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from skyctl.errors import Problem
from skyctl.model.resource import Content
from skyctl.model.words import counted
from skyctl.placement.allocate import take
from skyctl.placement.requests import Ask, Machine, Queued, Supply
from skyctl.placement.sizes import size_range
from skyctl.reconcile.kinds.shared.specs import front_content, has_fixed_port
from skyctl.reconcile.request.request import Desired
from skyctl.spec.loading.draft import Declared
from skyctl.spec.models.manifest import Cluster, Job, Pool, Service, Task
from skyctl.spec.models.resources import NO_RESOURCES


def _ask(task: Task, content: Content | None = None) -> Ask:
    port = task.declared_port if isinstance(task, Service) and content and has_fixed_port(content) else 0
    return replace(Ask.of(task), port=port) if port else Ask.of(task)


def _holds(task: Task, content: Content) -> list[Ask]:
    """What it keeps from others for as long as it is up."""
    ask, asks = _ask(task, content), []
    if isinstance(task, Service) and task.service.gateway.port:
        asks.append(replace(_ask(front_content(content).task), port=task.service.gateway.port))
    return asks + [ask] * size_range(task)[0] if ask.port or task.resources is not NO_RESOURCES else asks


def _room_for(ask: Ask, count: int, supply: Supply) -> int:
    """How many of `count` need not wait. One that could never run has a refusal of its own."""
    left, fitted = supply.copy(), 0
    while fitted < count and isinstance(answer := take(ask, left), Machine) and not answer.offers[0].schedules_itself:
        fitted += 1
    return fitted if fitted < count and isinstance(answer, Queued) else count


def crowded_out(
    starting: Iterable[Declared], declared: Mapping[str, Declared], desired: Mapping[str, Desired], supply: Supply
) -> Iterator[tuple[Problem, bool]]:
    """Each with whether it is certain: nothing that is stopped or ends could help."""
    if supply.errors:
        return
    idle = replace(supply.idle(), budget=None, ports=set())
    stayers = {
        key: item.manifest for key, item in declared.items() if isinstance(item.manifest, Cluster | Service | Pool)
    }
    held = {key: asks for key, task in stayers.items() if (asks := _holds(task, desired[key].content))}
    standing = [key for key in held if _stays_up(stayers[key])]

    @cache
    def beside(others: Sequence[str]) -> Supply:
        left = idle.copy()
        for ask in (ask for key in others for ask in held[key]):
            take(ask, left)
        return left

    for item in starting if stayers else ():
        task = item.manifest
        if not isinstance(task, Task) or (isinstance(task, Job) and task.runs_on):
            continue
        ask = _ask(task, desired[task.address].content)
        if task.resources is NO_RESOURCES and not ask.port:
            continue
        if isinstance(task, Service | Pool):
            yield from (own := list(_too_many(item, task, idle)))
            if any(is_certain for _, is_certain in own):
                continue
        count = max(size_range(task)[0], 1)
        needed = tuple(key for key in task.needs if key in held)
        for others, is_certain in ((needed, True), (tuple(key for key in standing if key != task.address), False)):
            if others and _room_for(ask, count, beside(others)) < _room_for(ask, count, idle):
                yield _kept_out(item, ask, others, is_certain), is_certain
                break


def _stays_up(task: Task) -> bool:
    return not (isinstance(task, Cluster) and (task.stopped or task.resources.candidates[0].autostop))


def _kept_out(item: Declared, ask: Ask, others: Sequence[str], is_certain: bool) -> Problem:
    fate = "can never run" if is_certain else "will wait"
    cause = f"{ask.address} {fate}: there is no room beside {' and '.join(others[:3])}"
    if ask.port:
        fix = f"A host has one port {ask.port}. Have it listen on $SKYCTL_PORT, or ask for less."
    elif isinstance(item.manifest, Job) and not others[0].startswith("service/"):
        fix = f"To share its nodes, use `runs_on: {others[0]}`."
    else:
        fix = "Ask for less."
    return item.problem(("resources",), cause, fix)


def _too_many(item: Declared, task: Service | Pool, idle: Supply) -> Iterator[tuple[Problem, bool]]:
    (least, most), noun = size_range(task), "replica" if isinstance(task, Service) else "worker"
    spare = 0
    if isinstance(task, Service):
        update = task.service.update
        spare = (
            least if update.strategy == "blue_green" else int(update.strategy == "canary" or not update.max_unavailable)
        )
    room = _room_for(_ask(task), max(most, least + spare), idle)
    fact = f"{task.address}: there is room for {counted(room, noun)}"
    if room < least:
        yield item.problem(("resources",), f"{fact}, and it needs {least}", "Ask for fewer, or for smaller ones."), True
    elif room < most:
        yield item.problem(("resources",), f"{fact}, so it cannot grow to {most}", "Lower its greatest size."), False
    elif room < least + spare:
        fix = "Ask for fewer, or update it with `strategy: rolling` and `max_unavailable: 1` under `service.update`."
        yield item.problem(("resources",), f"{fact}, so an update has no room to start the new ones", fix), False
