"""A mount with `persistent: false` implies a Bucket, so that the plan shows both its making and its deletion. Pure."""

from collections.abc import Collection
from dataclasses import replace

from skyctl.model.resource import Resource
from skyctl.model.world import World
from skyctl.reconcile.plan.checks.buckets import NEW_NAME
from skyctl.spec.loading.draft import Declared
from skyctl.spec.loading.loader import Revision
from skyctl.spec.models.manifest import Bucket, Task
from skyctl.spec.models.mounts import BucketMount
from skyctl.spec.values import is_name


def with_implied_buckets(revision: Revision, world: World, one_off: bool) -> Revision:
    users: dict[str, list[tuple[Declared, BucketMount]]] = {}
    for item in revision.declared.values():
        if isinstance(item.manifest, Task) and item.manifest.file_mounts:
            for mount in item.manifest.bucket_mounts.values():
                users.setdefault(mount.bucket, []).append((item, mount))
    implied = {}
    for name, mounts in users.items():
        address = f"bucket/{name}"
        asking = [(item, mount) for item, mount in mounts if mount.name and not mount.persistent]
        if address in revision.declared or not (is_name(name) and NEW_NAME.fullmatch(name)):
            continue
        if (old := world.resources.get(address)) and not old.accepted.deleting:
            is_wanted = _is_implied(old) and old.accepted.one_off == one_off
        else:  # a task that has the bucket already was accepted on the terms that nothing deletes it
            is_wanted = bool(asking) and all(user.accepted.deleting for user in world.dependents_of(address))
        if is_wanted:
            item, mount = (asking or mounts)[0]
            fields = {"name": name, "store": mount.store, "lifecycle": {"on_delete": "delete" if asking else "keep"}}
            bucket = Bucket.model_validate({"kind": "Bucket", "is_implied": True, **fields})
            implied[address] = Declared(bucket, item.layers, {})
    return replace(revision, declared=revision.declared | implied) if implied else revision


def implied_only_by(world: World, leaving: Collection[str]) -> list[str]:
    """The buckets that go with these one-offs."""
    needs = {need for address in leaving for need in world.resources[address].accepted.needs}
    return sorted(
        need
        for need in needs
        if (bucket := world.resources.get(need)) and _is_implied(bucket) and bucket.accepted.one_off
        if all(user.address in leaving or user.accepted.deleting for user in world.dependents_of(need))
    )


def _is_implied(resource: Resource) -> bool:
    return isinstance(bucket := resource.accepted.content.manifest, Bucket) and bucket.is_implied
