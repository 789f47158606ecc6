"""The steps of a Service's front: a gateway, and a provider's own endpoint. Each follows its owner's routes."""

from functools import partial

from skyctl.model.member import Role
from skyctl.model.observed import Present
from skyctl.model.resource import Resource, Status, Wait
from skyctl.model.traffic import Routes, Traffic
from skyctl.model.unit import EndpointUnit, Phase, Unit
from skyctl.placement.requests import Machine
from skyctl.reconcile.kinds.job import job
from skyctl.reconcile.kinds.shared import preconditions, units
from skyctl.reconcile.kinds.shared.step import Effect, Step, Verb

_LISTENS_WITHIN = 120


def sighted(step: Step, front: Resource) -> tuple[Unit | EndpointUnit, Traffic] | None:
    """A front's unit and its report, unless that is what a dead gateway left behind."""
    unit = step.world.unit_of(front.address) or step.world.find_unit(front.address, EndpointUnit)
    view = step.situation.views.get(unit.id) if unit and unit.phase is Phase.READY else None
    runs = (step.runs.get(run.id, run) for run in step.world.runs_of(front.address))
    is_up = front.role is Role.ENDPOINT or any(
        run.is_live and run.status is Status.RUNNING and not run.stop_reason for run in runs
    )
    return (unit, view.traffic) if unit and is_up and isinstance(view, Present) and view.traffic else None


def _routes(step: Step) -> Routes | None:
    if not (step.owner and (fleet := step.owner.progress.fleet)):
        return None
    return fleet.entry if step.resource.role is Role.ENDPOINT and fleet.entry else fleet.routes


def _follow_routes(step: Step, unit: Unit | EndpointUnit, traffic: Traffic) -> None:
    if (routes := _routes(step)) and routes.serial not in (0, traffic.serial):
        step.effect = Effect(Verb.ROUTE, step.units.get(unit.id, unit), routes=routes)
        step.note(wait=Wait.DRIVER)


def advance_gateway(step: Step) -> None:
    job.advance(step)
    if step.effect or step.accepted.deleting:
        return
    if found := sighted(step, step.resource):
        if found[0].generation == step.accepted.generation:
            step.note(ran=True)
        _follow_routes(step, *found)
    elif step.progress.status is Status.RUNNING and step.progress.wait is Wait.NODES:
        is_late = step.has_passed(step.progress.changed_at + _LISTENS_WITHIN)
        step.note(wait=Wait.PERSON if is_late else Wait.DRIVER, message="it does not report" if is_late else "")


def advance(step: Step) -> None:
    unit = step.world.find_unit(step.resource.address, EndpointUnit)
    is_unwanted = step.accepted.deleting or (unit and unit.generation != step.accepted.generation)
    if unit and (is_unwanted or unit.is_leaving or units.is_broken(step, unit)):
        units.release(step, unit)
        step.say_releasing()
    elif step.accepted.deleting:
        step.forget = True
    elif unit:
        step.say(Status.PENDING, Wait.DRIVER)
        if units.arrived(step, units.refreshed(step, unit)) and (found := sighted(step, step.resource)):
            step.say(Status.READY, Wait.NOTHING, units.note_on(step, unit.id))
            _follow_routes(step, *found)
    elif step.progress.outcome:
        step.say_outcome()
    elif preconditions.may_start(step, Status.PENDING) and step.accepted.member:
        units.request(step, units.capacity_request(step), Status.PENDING, partial(_new_unit, step.accepted.member.port))


def _new_unit(port: int, step: Step, machine: Machine) -> EndpointUnit:
    return EndpointUnit(**units.base_fields(step, machine), serves=port)
