"""Finds what fits on an idle machine, but not as often as it is wanted, or not beside what stays up there. Pure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from skyctl.errors import Problem
from skyctl.model.kind import Kind, kind_of
from skyctl.model.resource import Content
from skyctl.model.words import counted
from skyctl.placement.allocate import take
from skyctl.placement.requests import CapacityRequest, FreeCapacity, Machine, Queued
from skyctl.placement.sizes import size_range
from skyctl.reconcile.kinds.shared.specs import has_fixed_port, ingress_content
from skyctl.reconcile.request.request import Desired
from skyctl.spec.loading.draft import Declared
from skyctl.spec.models.manifest import Cluster, Job, Pool, Service, Task
from skyctl.spec.models.resources import NO_RESOURCES


def _request_for(task: Task, content: Content | None = None) -> CapacityRequest:
    port = task.declared_port if isinstance(task, Service) and content and has_fixed_port(content) else 0
    return replace(CapacityRequest.of(task), port=port) if port else CapacityRequest.of(task)


def _holds(task: Task, content: Content) -> list[CapacityRequest]:
    """What it keeps from others for as long as it is up."""
    request, requests = _request_for(task, content), []
    if isinstance(task, Service) and task.service.gateway.port:
        requests.append(replace(_request_for(ingress_content(content).task), port=task.service.gateway.port))
    return (
        requests + [request] * size_range(task)[0] if request.port or task.resources is not NO_RESOURCES else requests
    )


def _room_for(request: CapacityRequest, count: int, capacity: FreeCapacity) -> int:
    """How many of `count` need not wait. One that could never run has a refusal of its own."""
    left, fitted = capacity.copy(), 0
    while (
        fitted < count and isinstance(answer := take(request, left), Machine) and not answer.offers[0].schedules_itself
    ):
        fitted += 1
    return fitted if fitted < count and isinstance(answer, Queued) else count


def crowded_out(
    starting: Iterable[Declared],
    declared: Mapping[str, Declared],
    desired: Mapping[str, Desired],
    capacity: FreeCapacity,
) -> Iterator[tuple[Problem, bool]]:
    """Each with whether it is certain: nothing that is stopped or ends could help."""
    if capacity.errors:
        return
    idle = replace(capacity.idle(), budget=None, ports=set())
    stayers = {
        key: item.manifest for key, item in declared.items() if isinstance(item.manifest, Cluster | Service | Pool)
    }
    held = {key: requests for key, task in stayers.items() if (requests := _holds(task, desired[key].content))}
    standing = [key for key in held if _stays_up(stayers[key])]

    @cache
    def beside(others: Sequence[str]) -> FreeCapacity:
        left = idle.copy()
        for request in (request for key in others for request in held[key]):
            take(request, left)
        return left

    for item in starting if stayers else ():
        task = item.manifest
        if not isinstance(task, Task) or (isinstance(task, Job) and task.runs_on):
            continue
        request = _request_for(task, desired[task.address].content)
        if task.resources is NO_RESOURCES and not request.port:
            continue
        if isinstance(task, Service | Pool):
            yield from (own := list(_too_many(item, task, idle)))
            if any(is_certain for _, is_certain in own):
                continue
        count = max(size_range(task)[0], 1)
        needed = tuple(key for key in task.needs if key in held)
        for others, is_certain in ((needed, True), (tuple(key for key in standing if key != task.address), False)):
            if others and _room_for(request, count, beside(others)) < _room_for(request, count, idle):
                yield _kept_out(item, request, others, is_certain), is_certain
                break


def _stays_up(task: Task) -> bool:
    return not (isinstance(task, Cluster) and (task.stopped or task.resources.candidates[0].autostop))


def _kept_out(item: Declared, request: CapacityRequest, others: Sequence[str], is_certain: bool) -> Problem:
    fate = "can never run" if is_certain else "will wait"
    cause = f"{request.address} {fate}: there is no room beside {' and '.join(others[:3])}"
    if request.port:
        fix = f"A host has one port {request.port}. Have it listen on $SKYCTL_PORT, or ask for less."
    elif isinstance(item.manifest, Job) and kind_of(others[0]) is not Kind.SERVICE:
        fix = f"To share its nodes, use `runs_on: {others[0]}`."
    else:
        fix = "Ask for less."
    return item.problem(("resources",), cause, fix)


def _too_many(item: Declared, task: Service | Pool, idle: FreeCapacity) -> Iterator[tuple[Problem, bool]]:
    (least, most), noun = size_range(task), "replica" if isinstance(task, Service) else "worker"
    spare = 0
    if isinstance(task, Service):
        update = task.service.update
        spare = (
            least if update.strategy == "blue_green" else int(update.strategy == "canary" or not update.max_unavailable)
        )
    room = _room_for(_request_for(task), max(most, least + spare), idle)
    fact = f"{task.address}: there is room for {counted(room, noun)}"
    if room < least:
        yield item.problem(("resources",), f"{fact}, and it needs {least}", "Ask for fewer, or for smaller ones."), True
    elif room < most:
        yield item.problem(("resources",), f"{fact}, so it cannot grow to {most}", "Lower its greatest size."), False
    elif room < least + spare:
        fix = "Ask for fewer, or update it with `strategy: rolling` and `max_unavailable: 1` under `service.update`."
        yield item.problem(("resources",), f"{fact}, so an update has no room to start the new ones", fix), False
