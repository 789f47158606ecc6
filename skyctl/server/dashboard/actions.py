"""Which buttons apply. The rules that the commands use decide, so a page cannot disagree with them."""

from dataclasses import dataclass

from skyctl.errors import SkyctlError
from skyctl.model.resource import ManualActions, Resource, Status
from skyctl.model.world import World
from skyctl.reconcile.ops import operate
from skyctl.reconcile.session import Session


@dataclass(frozen=True)
class Button:
    verb: str
    label: str
    question: str = ""  # asked before an action that loses work
    is_main: bool = False


def for_workspace(world: World) -> Button:
    if world.suspended_at:
        return Button("resume", "Resume workspace", is_main=True)
    question = (
        "Suspend the workspace? What runs goes on, but nothing is synced, recovered or scaled until it is resumed."
    )
    return Button("suspend", "Suspend workspace", question)


def for_resource(resource: Resource, world: World, session: Session) -> list[Button]:
    address, actions, status = resource.address, resource.actions, resource.status
    is_scheduled = resource.calendar is not None

    def stop(resource: Resource, world: World) -> dict[str, ManualActions]:
        return operate.stop(resource, world, force=True, providers=session.providers)

    cancelling = f"Cancel {address}? All its processes are ended."
    stopping = f"Stop {address}? Its processes are ended, and its disk is kept."
    offered: list[tuple[Button, operate.Rule, bool]] = [
        (Button("retry", "Run now" if is_scheduled else "Retry", is_main=True), operate.retry, True),
        (Button("start", "Start", is_main=True), operate.start, status is Status.STOPPED),
        (Button("resume", "Resume", is_main=True), operate.resume, True),
        (Button("cancel", "Cancel job", cancelling), operate.cancel, not actions.cancelled),
        (Button("stop", "Stop", stopping), stop, status in (Status.INIT, Status.UP) and not actions.stopped),
        (Button("suspend", "Suspend"), operate.suspend, not world.is_suspended(resource)),
    ]
    return [button for button, rule, is_timely in offered if is_timely and _would_act(rule, resource, world)]


def _would_act(rule: operate.Rule, resource: Resource, world: World) -> bool:
    try:
        return not resource.accepted.deleting and bool(rule(resource, world))
    except SkyctlError:
        return False
