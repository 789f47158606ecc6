"""`/metrics`, for one workspace. No label holds an address, so the number of series stays small."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from aiohttp import web
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from skyctl.reconcile.loop.meter import BOUNDS, Meter
from skyctl.reconcile.session import Session
from skyctl.server.core.context import context_of
from skyctl.server.core.spend import spend_of

routes = web.RouteTableDef()


@dataclass
class _Collected(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


@routes.get("/metrics", allow_head=False)
async def metrics(request: web.Request) -> web.Response:
    context = context_of(request)
    site = context.site

    def read(session: Session) -> bytes:
        own = _of_process(site.meter, context.workspace) if context.is_own_workspace else ()
        streams = GaugeMetricFamily("skyctl_open_streams", "Logs and actions being followed here.", site.streams)
        return generate_latest(_Collected([*chain(_of_state(session), own), streams]))

    body = await context.shared("metrics", read)
    return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


def _of_state(session: Session) -> Iterator[Metric]:
    store, world = session.writer(), session.world()

    def gauge(name: str, text: str, values: Mapping[Any, float] | float | None, *labels: str) -> Metric:
        family = GaugeMetricFamily(f"skyctl_{name}", text, labels=["workspace", *labels])
        for key, value in values.items() if isinstance(values, Mapping) else [] if values is None else [((), values)]:
            family.add_metric([store.workspace, *key], value)
        return family

    statuses = Counter((item.kind, item.status.value) for item in world.tops.values())
    yield gauge("resources", "Resources, without their members.", statuses, "kind", "status")
    units = world.costing_units
    gpus = Counter((unit.provider, gpu.name) for unit in units for share in unit.shares for gpu in share.gpus)
    yield gauge("gpus", "GPUs that are held.", gpus, "provider", "accelerator")
    spend = spend_of(world, session.project.budget)
    yield gauge("hourly_cost_dollars", "What the units with a price cost.", spend.hourly)
    yield gauge("unpriced_units", "Units that the hourly cost leaves out.", spend.unpriced)
    yield gauge("budget_hourly_cost_dollars", "budget.max_hourly_cost.", spend.budget.max_hourly_cost)
    yield gauge("budget_gpus", "budget.max_gpus.", spend.budget.max_gpus)
    yield gauge("driven", "1 if some skyctl holds the lease.", store.lease.holder() is not None)
    yield gauge("suspended", "1 if the workspace is suspended.", bool(world.suspended_at))
    yield gauge("observed_timestamp_seconds", "When a driver last observed the providers.", store.observed_at())
    if sync := store.sync():
        yield gauge("sync_failing", "1 if the last revision was refused, or could not be read.", bool(sync.error))
        yield gauge("sync_timestamp_seconds", "When a new revision was last looked for.", sync.checked_at)
        held = sync.still_held(world)
        yield gauge("held_deletes", "Resources with no manifest, kept for lack of --prune.", len(held))
        yield gauge("held_losses", "Changes that lose data, and wait for approval.", len(sync.losses_held(world)))
        yield gauge("held_changes", "Changes that wait for a resume.", len(sync.held_changes))


def _of_process(meter: Meter, workspace: str) -> Iterator[Metric]:
    loop = HistogramMetricFamily("skyctl_loop_seconds", "The driver's passes, without waits.", labels=["workspace"])
    loop.add_metric([workspace], list(zip((*map(str, BOUNDS), "+Inf"), meter.passes, strict=True)), meter.seconds)
    yield loop
    labels = ["workspace", "provider", "call"]
    errors = CounterMetricFamily("skyctl_provider_errors", "Observations and effects that failed.", labels=labels)
    for key, count in meter.errors.items():
        errors.add_metric([workspace, *key], count)
    yield errors
    drift = CounterMetricFamily("skyctl_drift", "Times that the driver found drift.", labels=["workspace"])
    drift.add_metric([workspace], meter.drifts)
    yield drift
