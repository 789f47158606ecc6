"""Sets a Cluster's lifecycle hooks on its nodes, and starts them. A Job's come with its bundle."""

from skyctl.model.hooks import loss_notice
from skyctl.model.provider import Busy, Provider
from skyctl.model.resource import Accepted
from skyctl.model.unit import Unit
from skyctl.node.bundle import secrets_preamble
from skyctl.node.hooks import hooks_script
from skyctl.node.operator import in_parallel, operator_of
from skyctl.reconcile.session import Session
from skyctl.spec.models.hooks import HookEvent, hooks_of
from skyctl.state.store import Store
from skyctl.templates import render


def set_hooks(session: Session, store: Store, accepted: Accepted, unit: Unit) -> None:
    provider, hooks = session.providers[unit.provider], hooks_of(accepted.content.task)
    secrets, missing = session.secrets.for_run(unit.address, accepted, store.salt)
    preamble = b"\0" if missing else secrets_preamble(secrets, ())

    def set_on(rank: int) -> None:
        node = unit.nodes[rank]
        script = hooks_script(hooks, rank, loss_notice=loss_notice(provider, unit)) if hooks else ""
        call = render("node/set_hooks.sh", node=node, has_hooks=bool(hooks))
        operator_of(provider).runner(node).run(call, [preamble, script.encode("utf-8", "surrogateescape")])

    in_parallel(set_on, range(len(unit.nodes)))


def run_hooks(provider: Provider, unit: Unit, event: HookEvent) -> None:
    """Raises Busy until the head's hooks have ended."""
    head = unit.nodes[0]
    if operator_of(provider).runner(head).run(render("node/start_hooks.sh", node=head, event=event)):
        raise Busy(f"running its {event} hooks")
