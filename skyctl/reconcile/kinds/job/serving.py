"""Replicas and gateways run as Jobs do. This is where they differ: they hold a port, and are not meant to end."""

import hashlib
from dataclasses import replace

from skyctl.model.member import Member, Role
from skyctl.model.reason import Cause, Reason
from skyctl.model.resource import Status
from skyctl.model.unit import PORT_IN_USE, EndpointUnit, Run, Unit
from skyctl.placement.requests import CapacityRequest
from skyctl.reconcile.kinds.shared.step import Step
from skyctl.reconcile.kinds.shared.step_types import JobStep

# Below the ports that Linux lends to clients, and those that Kubernetes gives to Services.
_FREE_PORTS = range(20_000, 30_000)
_MOST_FAILED_STARTS = 10  # in a row, as each may rent a machine (P14)


def server_of(step: JobStep) -> Member | None:
    return step.accepted.member if step.resource.traits.serves else None


def free_port(step: Step) -> int:
    """A port that nothing in this state uses. The node checks that nothing else does."""
    taken = {run.port for run in (*step.world.runs.values(), *step.runs.values())}
    start = int(hashlib.sha256(step.situation.marks.token.encode()).hexdigest(), 16)
    ports = (_FREE_PORTS[(start + offset) % len(_FREE_PORTS)] for offset in range(len(_FREE_PORTS)))
    return next(port for port in ports if port not in taken)


def port_on(step: JobStep, unit: Unit) -> int:
    if (server := server_of(step)) is None:
        return 0
    return server.port if server.is_port_fixed or not unit.shares_host else free_port(step)


def placed(step: JobStep, request: CapacityRequest) -> CapacityRequest:
    if (server := server_of(step)) is None:
        return request
    endpoint = step.world.find_unit(f"{step.resource.owner}/endpoint", EndpointUnit)
    record = step.owner.replica_set if step.owner and server.role is Role.GATEWAY else None
    return replace(
        request,
        home=record.host if record else "",  # a gateway's host is part of the Service's URL
        scopes=request.scopes or (endpoint.scopes * request.nodes if endpoint else ()),
        port=server.port if server.is_port_fixed and server.role is Role.REPLICA else 0,
        apart_from=step.resource.owner if server.is_spot else "",
        turn=-1 if server.is_spot else request.turn,  # first, or on-demand fallbacks could take the whole budget
    )


def held_port(step: JobStep) -> int:
    """Replicas with a fixed port keep off a host where it is held. A gateway fails there instead, and says why."""
    server = server_of(step)
    return server.port if server and server.is_port_fixed else 0


def lost_its_port(run: Run) -> bool:
    return (run.status, run.exit_code) == (Status.FAILED_SETUP, PORT_IN_USE)


def take_result(step: JobStep, server: Member, run: Run) -> None:
    """A replica's owner replaces it. A gateway that has worked starts again by itself."""
    reason, message = _why_it_ended(run)
    is_lost = run.status in (Status.LOST, Status.UNKNOWN)
    step.progress = replace(step.progress, losses=int(is_lost and not run.is_confirmed))
    was_only_unlucky = lost_its_port(run) and not server.is_port_fixed
    restarts = was_only_unlucky or (server.role is Role.GATEWAY and (step.progress.ran or is_lost))
    never_serves = run.status is Status.FAILED_SETUP or not step.progress.ran
    if restarts and (run.is_confirmed or not never_serves or step.progress.setbacks < _MOST_FAILED_STARTS):
        step.back_off(run.created_at, message, reason)
    elif (is_lost or run.status is Status.FAILED_SETUP) and not server.fault:
        step.conclude(run.status if not is_lost else Status.FAILED if restarts else Status.LOST, message, reason)
    else:
        step.conclude(Status.FAILED, server.fault or message, Reason.UNHEALTHY if server.fault else reason)


def _why_it_ended(run: Run) -> Cause:
    if lost_its_port(run):
        return Cause(Reason.PORT_IN_USE, f"port {run.port} is in use on its host")
    if run.status is Status.UNKNOWN:  # a server has no result to lose
        return Cause(Reason.NODE_LOST, "its node was lost")
    if run.status is Status.SUCCEEDED:
        return Cause(
            Reason.SERVER_EXITED, "its `run` ended, though it must stay in the foreground for as long as it serves"
        )
    return Cause(run.reason, run.message)
