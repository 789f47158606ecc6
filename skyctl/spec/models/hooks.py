"""A task's lifecycle hooks, from `config.hooks` and from their older spelling, `autostop.hook`."""

import math
from enum import StrEnum
from typing import NamedTuple

from skyctl.spec.models.config import written_hooks
from skyctl.spec.models.manifest import Job, Task


class HookEvent(StrEnum):
    STOP = "stop"
    PREEMPTION = "preemption"
    DOWN = "down"


class LifecycleHook(NamedTuple):
    run: str
    events: tuple[HookEvent, ...]
    timeout: int  # seconds


def hooks_of(task: Task) -> tuple[LifecycleHook, ...]:
    """In the order in which they run. A Job on a Cluster has none, as the nodes are not its own."""
    if isinstance(task, Job) and task.runs_on:
        return ()
    hooks = [
        LifecycleHook(hook.run, tuple(map(HookEvent, hook.events or HookEvent)), math.ceil(hook.timeout))
        for hook in written_hooks(task.config)
    ]
    if (autostop := task.resources.candidates[0].autostop) and autostop.hook:
        event = HookEvent.DOWN if autostop.down or isinstance(task, Job) else HookEvent.STOP
        hooks.append(LifecycleHook(autostop.hook, (event,), autostop.hook_timeout))
    return tuple(hooks)
