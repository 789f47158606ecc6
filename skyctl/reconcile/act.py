"""Carries out one effect. Each is safe to repeat, as a crash may come between it and its record."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from skyctl.errors import SkyctlError
from skyctl.model.provider import NoCapacity, Provider, ProviderError, Runner, Stoppable
from skyctl.model.resource import Accepted
from skyctl.model.unit import Node, Phase, Run
from skyctl.model.world import LogEnd
from skyctl.node import control
from skyctl.reconcile.kinds.step import Effect, Verb
from skyctl.reconcile.launch import bundle_for
from skyctl.reconcile.session import Session
from skyctl.state.store import Store

KEPT_LOG_BYTES = 1024 * 1024
_PARALLEL_RANKS = 32

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Result:
    effect: Effect
    error: str = ""
    phase: Phase | None = None  # the unit's, from now on
    run_changes: dict[str, Any] = field(default_factory=dict)
    logs: tuple[LogEnd, ...] = ()


def carry_out(session: Session, store: Store, accepted: Accepted | None, effect: Effect) -> Result:
    try:
        # A driver that was paused past its lease must not act on what it decided before.
        store.lease.confirm()
        provider = session.providers[effect.unit.provider]
        if effect.run and accepted:
            return _on_run(session, store, provider, accepted, effect, effect.run)
        return _on_unit(provider, accepted, effect)
    except NoCapacity:
        return Result(effect, phase=Phase.GONE if effect.verb is Verb.CREATE else Phase.STOPPED)
    except Exception as error:  # one resource's trouble must not end the driving of the others (P10)
        return Result(
            effect, f"could not {effect.verb}: {error.cause if isinstance(error, SkyctlError) else repr(error)}"
        )


def _on_unit(provider: Provider, accepted: Accepted | None, effect: Effect) -> Result:
    unit = effect.unit
    match effect.verb:
        case Verb.CREATE:
            provider.create(unit)
        case Verb.DELETE:
            provider.delete(unit)
            return Result(effect, phase=None if unit.phase is Phase.GONE else Phase.DELETED)
        case Verb.ARM if accepted:
            autostop = accepted.content.manifest.resources.candidates[0].autostop
            control.arm(provider.runner(unit.nodes[0]), unit.nodes, autostop)
        case Verb.WAKE if isinstance(provider, Stoppable):
            provider.start(unit)
        case Verb.HALT if isinstance(provider, Stoppable):
            provider.stop(unit)
            return Result(effect, phase=Phase.STOPPED)
        case _:
            raise ProviderError(f"{unit.provider} cannot do that")
    return Result(effect)


def _on_run(session: Session, store: Store, provider: Provider, accepted: Accepted, effect: Effect, run: Run) -> Result:
    def each_rank(call: Callable[[Runner, Node, int], T]) -> list[T]:
        nodes = [effect.unit.nodes[index] for index in run.ranks]
        with ThreadPoolExecutor(_PARALLEL_RANKS) as pool:
            return list(pool.map(call, map(provider.runner, nodes), nodes, range(len(nodes))))

    def log_end(runner: Runner, node: Node, rank: int) -> LogEnd:
        try:
            return LogEnd(run.id, rank, *control.read_log(runner, node, run.id, 0, KEPT_LOG_BYTES, from_end=True))
        except ProviderError as error:  # waiting for a log that may never come would hold the nodes
            return LogEnd(run.id, rank, 0, f"skyctl: this log could not be read: {error.cause}\n".encode())

    match effect.verb:
        case Verb.DELIVER:
            bundle = bundle_for(session, store.blobs, accepted, effect.unit, run)
            each_rank(lambda runner, _, rank: control.start(runner, bundle, rank))
            return Result(effect, run_changes={"delivered": True})
        case Verb.RELEASE:
            each_rank(lambda runner, node, _: control.release(runner, node, run.id))
        case Verb.END:
            each_rank(lambda runner, node, _: control.stop(runner, node, run.id, run.delivered))
        case Verb.COLLECT:
            return Result(effect, run_changes={"collected": True}, logs=tuple(each_rank(log_end)))
    return Result(effect)
