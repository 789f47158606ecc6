"""Whether a syncing `watch` will take back what a person is about to apply."""

from skyctl.model.change import Action
from skyctl.model.sync import Sync
from skyctl.reconcile.files.git.commits import source_of
from skyctl.reconcile.plan.planning import Proposal
from skyctl.reconcile.session import Session


def undoing(session: Session, proposal: Proposal) -> str:
    world, request, store = proposal.world, proposal.request, session.store()
    exposed = [
        change.address
        for change in proposal.plan.changes
        if not (change.action is Action.REPAIR or change.after.one_off or change.address in request.replace)
        and not (change.address in world.resources and world.is_suspended(world.resources[change.address]))
    ]
    holder = store.lease.holder() if store and exposed and not world.suspended_at else None
    if not (store and holder and holder.syncs):
        return ""
    sync = store.sync() or Sync()
    exposed = [address for address in exposed if address not in sync.held_deletes]
    here = source_of(session.project.root)
    is_in_force = sync.in_force is not None and here.commit == sync.in_force.commit and not here.is_edited
    is_same = holder.syncs == str(session.project.root) or (here.commit and is_in_force)
    if not exposed or (is_same and not request.destroy):
        return ""
    only = f" {exposed[0]}" if len(exposed) == 1 and exposed[0] in world.resources else ""
    return (
        f"a `watch` follows {holder.syncs}, and will undo this wherever that differs. "
        f"Put the change there, or first run `skyctl suspend{only}`."
    )
