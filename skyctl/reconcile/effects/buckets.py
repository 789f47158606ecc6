"""What the driver does to buckets: a Bucket's own effects, and getting a task's buckets ready for a run."""

from collections.abc import Mapping
from dataclasses import replace

from skyctl.model.provider import CannotStart
from skyctl.model.resource import Accepted
from skyctl.model.tree import read_tree
from skyctl.model.unit import BucketSpec, BucketUnit, Phase, Unit
from skyctl.node.buckets import BucketUse, mount_flags
from skyctl.reconcile.credentials.bucket_keys import with_login
from skyctl.reconcile.effects.downloads import download_use
from skyctl.reconcile.kinds.shared.step import Verb
from skyctl.reconcile.session import Session
from skyctl.spec.models.mounts import place_on_node
from skyctl.state.store import Store
from skyctl.state.writer import Writer


def on_bucket(
    session: Session, store: Writer, accepted: Accepted | None, verb: Verb, unit: BucketUnit
) -> tuple[Phase | None, BucketUnit | None]:
    """Gives the unit's new phase, and the unit with its new `bucket` and `scopes`. None is for no change."""
    spec, provider = unit.bucket, session.buckets
    if verb is Verb.MAKE_BUCKET:
        spec = replace(spec, is_own=provider.claim(unit))
        return Phase.READY, replace(unit, bucket=spec, scopes=(provider.scope_of(spec),))
    if verb is Verb.UPLOAD and accepted:
        provider.upload(spec.store, spec.name, read_tree(store.blobs, accepted.content.files["source"]), store.blobs)
        return None, replace(unit, bucket=replace(spec, uploaded=accepted.generation))
    provider.delete(unit)
    if spec.delete_data and store.value(note := _used_note(session, spec.store, spec.name), bool):
        store.put_value(note, False)
    return (Phase.GONE if unit.is_buried else Phase.DELETED), None


def prepare_buckets(session: Session, store: Writer, accepted: Accepted, unit: Unit) -> None:
    """Makes those that a task names with no manifest, and uploads its `source`s. Safe to repeat."""
    for target, mount in accepted.content.task.bucket_mounts.items():
        if mount.name and mount.store:
            _ensure(session, store, accepted, unit, mount.store, mount.name)
            if tree := accepted.content.files.get(f"file_mounts.{target}"):
                session.buckets.upload(mount.store, mount.name, read_tree(store.blobs, tree), store.blobs)


def _ensure(session: Session, store: Writer, accepted: Accepted, unit: Unit, store_name: str, name: str) -> None:
    """A bucket is made only once. An empty one would pass for the data that earlier runs have left in it."""
    note = _used_note(session, store_name, name)
    was_used = store.value(note, bool)
    if store.accepted(f"bucket/{name}") is None:
        if not (was_used or (was_used is None and _has_run(store, accepted))):
            session.buckets.ensure(store_name, name, unit.marks)
        elif not session.buckets.exists(store_name, name):
            fix = f"Restore it, or to start again with an empty one, apply `{{kind: Bucket, name: {name}}}`"
            raise CannotStart(f"the bucket {name} is gone, with what earlier runs left in it. {fix}")
    if not was_used:
        store.put_value(note, True)


def _has_run(store: Store, accepted: Accepted) -> bool:
    """For a state of an earlier version, which did not note the buckets that were used."""
    address = accepted.content.task.address
    runs = () if accepted.member else store.runs(address)
    return any(run.delivered and (run.address, run.generation) == (address, accepted.generation) for run in runs)


def _used_note(session: Session, store_name: str, name: str) -> str:
    return f"used bucket {session.buckets.scope_of(BucketSpec(store_name, name))}"


def bucket_uses(
    session: Session,
    store: Store,
    accepted: Accepted,
    unit: Unit,
    workdir: str,
    task_secrets: Mapping[str, str],
) -> tuple[tuple[BucketUse, ...], dict[str, str]]:
    """What the nodes are to mount and copy, outer ones first, and the secrets for that."""
    uses, secrets = [], dict[str, str]()
    task = accepted.content.task
    for target, mount in task.bucket_mounts.items():
        path = place_on_node(target, workdir)
        if mount.is_download:
            use, own = download_use(path, mount.url, {**task.envs, **task_secrets})
        else:
            bare = BucketUse(path, mount.store or "s3", mount.remote, mount_flags(mount), ())
            use, own = with_login(session, store.salt, unit, bare)
        uses.append(use)
        secrets |= own
    return tuple(sorted(uses, key=lambda use: len(use.path))), secrets
