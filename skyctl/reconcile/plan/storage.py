"""What a change means for the data of a Volume or a Bucket (P13). Pure."""

from collections.abc import Mapping
from dataclasses import replace

from skyctl.errors import SkyctlError
from skyctl.model.change import Action, Change
from skyctl.model.observed import View
from skyctl.model.resource import Resource
from skyctl.model.unit import BucketUnit
from skyctl.model.world import World
from skyctl.reconcile.kinds.shared.units import is_vanished
from skyctl.reconcile.plan.compare import Comparison, Impact
from skyctl.spec.models.manifest import Bucket, Volume


def with_fate_of_data(
    change: Change, old: Resource, result: Comparison, world: World, views: Mapping[str, View]
) -> Change:
    """The change, approving an empty one if the old has vanished. Raises SkyctlError if it would lose data itself."""
    manifest, units = old.accepted.content.manifest, world.units_of(old.address)
    if isinstance(manifest, Volume) and result.impact >= Impact.RERUN:
        cause = f"{change.address} cannot be changed that way without losing its data ({'; '.join(result.reasons)})"
        raise SkyctlError(cause, "A Volume can only grow. Add one under another name, and copy the data.")
    if any(diff.path == "store" for diff in result.diff) and any(unit.scopes for unit in units):
        raise SkyctlError(f"{change.address} cannot move to another store", "Add one there, and copy the data.")
    if not any(is_vanished(unit, views.get(unit.id)) and unit.hardware == change.after.hardware for unit in units):
        return change
    after = replace(change.after, hardware=change.after.hardware + 1)
    return replace(change, after=after, disruption="what uses it finds it empty", loses_data=True)


def as_removal(change: Change, old: Resource, world: World, user: str | None) -> Change:
    """A delete that keeps the data only forgets it. `user` is a resource that still needs it, if there is one."""
    manifest = old.accepted.content.manifest
    if isinstance(manifest, Volume):
        if user:
            raise SkyctlError(f"{user} mounts {old.address}, which has no manifest", "Put it back, or unmount it.")
        deletes_data = manifest.lifecycle.on_delete == "delete" and not manifest.use_existing
    else:
        is_own = any(isinstance(unit, BucketUnit) and unit.bucket.is_own for unit in world.units_of(old.address))
        deletes_data = is_own and isinstance(manifest, Bucket) and manifest.deletes_data
        if deletes_data and user:
            raise SkyctlError(f"{user} mounts {old.address}, which would be deleted", "Put it back, or unmount it.")
    if deletes_data:
        return replace(change, disruption="its data is deleted")
    return replace(change, action=Action.FORGET, disruption="")
