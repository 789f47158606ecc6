"""The steps of a Service's ingress: a gateway, and a provider's own endpoint. Each follows its owner's routes."""

from dataclasses import replace
from functools import partial

from skyctl.model.member import Role
from skyctl.model.observed import Present
from skyctl.model.reason import Reason
from skyctl.model.resource import Resource, Status, Wait
from skyctl.model.traffic import Routes, Traffic
from skyctl.model.unit import EndpointUnit, Phase, Unit
from skyctl.placement.requests import Machine
from skyctl.reconcile.kinds.job import job
from skyctl.reconcile.kinds.shared import preconditions, units
from skyctl.reconcile.kinds.shared.step import Effect, Step, Verb
from skyctl.reconcile.kinds.shared.step_types import JobStep

_LISTENS_WITHIN = 120


def observed(step: Step, member: Resource) -> tuple[Unit | EndpointUnit, Traffic] | None:
    """The unit of a gateway or an endpoint, and its report, unless that is what a dead gateway left behind."""
    unit = step.world.unit_of(member.address) or step.world.find_unit(member.address, EndpointUnit)
    view = step.situation.views.get(unit.id) if unit and unit.phase is Phase.READY else None
    runs = (step.runs.get(run.id, run) for run in step.world.runs_of(member.address))
    is_up = member.role is Role.ENDPOINT or any(
        run.is_live and run.status is Status.RUNNING and not run.stop_reason for run in runs
    )
    return (unit, view.traffic) if unit and is_up and isinstance(view, Present) and view.traffic else None


def _routes(step: Step) -> Routes | None:
    if not (step.owner and (record := step.owner.replica_set)):
        return None
    return record.entry if step.resource.role is Role.ENDPOINT and record.entry else record.routes


def _follow_routes(step: Step, unit: Unit | EndpointUnit, traffic: Traffic) -> None:
    if (routes := _routes(step)) and routes.serial not in (0, traffic.serial):
        step.effect = Effect(Verb.ROUTE, step.units.get(unit.id, unit), routes=routes)
        step.set_wait(Wait.DRIVER)


def advance_gateway(step: JobStep) -> None:
    job.advance(step)
    if step.effect or step.accepted.deleting:
        return
    if found := observed(step, step.resource):
        if found[0].generation == step.accepted.generation:
            step.progress = replace(step.progress, ran=True)
        _follow_routes(step, *found)
    elif step.progress.status is Status.RUNNING and step.progress.wait is Wait.NODES:
        if step.has_passed(step.progress.changed_at + _LISTENS_WITHIN):
            step.progress = replace(
                step.progress, wait=Wait.PERSON, message="it does not report", reason=Reason.GATEWAY_SILENT
            )
        else:
            step.progress = replace(step.progress, wait=Wait.DRIVER, message="")


def advance(step: Step) -> None:
    unit = step.world.find_unit(step.resource.address, EndpointUnit)
    is_unwanted = step.accepted.deleting or (unit and unit.generation != step.accepted.generation)
    if unit and (is_unwanted or unit.is_leaving or units.is_broken(step, unit)):
        units.delete(step, unit)
        step.show_unit_leaving()
    elif step.accepted.deleting:
        step.forget = True
    elif unit:
        step.set_status(Status.PENDING, Wait.DRIVER)
        if units.arrived(step, units.refreshed(step, unit)) and (found := observed(step, step.resource)):
            step.set_status(Status.READY, Wait.NOTHING, units.note_on(step, unit.id))
            _follow_routes(step, *found)
    elif step.progress.outcome:
        step.show_outcome()
    elif preconditions.may_start(step, Status.PENDING) and step.accepted.member:
        units.request(step, units.capacity_request(step), Status.PENDING, partial(_new_unit, step.accepted.member.port))


def _new_unit(port: int, step: Step, machine: Machine) -> EndpointUnit:
    return EndpointUnit(**units.base_fields(step, machine), serves=port)
