"""A Bucket is a unit with no nodes. Deleting it keeps its data, unless it was applied with `on_delete: delete`."""

from dataclasses import replace

from skyctl.model.observed import Present
from skyctl.model.resource import Accepted, Status, Wait
from skyctl.model.unit import BUCKETS, BucketSpec, BucketUnit, Marks, Phase
from skyctl.reconcile.kinds.shared import preconditions, units
from skyctl.reconcile.kinds.shared.step import Effect, Step, Verb
from skyctl.spec.models.manifest import Bucket


def advance(step: Step) -> None:
    bucket = step.accepted.content.manifest
    assert isinstance(bucket, Bucket)
    if step.accepted.deleting and not preconditions.may_delete(step):
        return
    unit = step.world.find_unit(step.resource.address, BucketUnit)
    if unit and units.awaits_approval(step, unit):
        return
    if unit and (step.accepted.deleting or unit.is_leaving or _is_outdated(unit, step.accepted)):
        _delete(step, unit, step.accepted.deleting and bucket.deletes_data)
    elif unit and units.is_broken(step, unit):
        if unit.bucket.is_borrowed:
            step.drifted("it is gone")
        _delete(step, unit, deletes=False)
    elif step.accepted.deleting:
        step.forget = True
    elif unit and unit.phase is not Phase.CREATING:
        _keep(step, unit, bucket)
    elif unit or preconditions.may_start(step, Status.PENDING):
        unit = step.put_unit(unit or unit_for(step.accepted, step.situation.marks, step.now))
        step.effect = Effect(Verb.MAKE_BUCKET, unit)
        step.set_status(Status.PENDING, Wait.DRIVER)


def spec_in(accepted: Accepted) -> BucketSpec:
    bucket = accepted.content.manifest
    assert isinstance(bucket, Bucket)
    return BucketSpec(bucket.store or "s3", bucket.name, bucket.use_existing, is_implied=bucket.is_implied)


def _is_outdated(unit: BucketUnit, accepted: Accepted) -> bool:
    """Whether the spec now means another bucket, or another ownership. The unit is then replaced, and its data kept."""
    old = unit.bucket
    return BucketSpec(old.store, old.name, old.is_borrowed, is_implied=old.is_implied) != spec_in(accepted)


def unit_for(accepted: Accepted, marks: Marks, now: float) -> BucketUnit:
    spec = spec_in(accepted)
    return BucketUnit(
        id=f"{spec.name[:30]}-{marks.token[:10]}",
        address=marks.address,
        provider=BUCKETS,
        infra=f"{spec.store}/{spec.name}",
        scopes=(),  # until the store has answered
        marks=replace(marks, spec_hash=accepted.identity),
        generation=accepted.generation,
        hardware=accepted.hardware,
        created_at=now,
        bucket=spec,
    )


def _delete(step: Step, unit: BucketUnit, deletes: bool) -> None:
    if unit.phase is Phase.DELETED and not isinstance(step.view(unit.id), Present):
        step.put_unit(replace(unit, phase=Phase.GONE))
    else:
        # Decided at each try, so that a manifest which comes back stops a delete that has not happened yet.
        phase = Phase.DELETED if unit.phase is Phase.DELETED else Phase.DELETING
        unit = step.put_unit(
            replace(unit, phase=phase, bucket=replace(unit.bucket, delete_data=deletes and unit.bucket.is_own))
        )
        step.effect = Effect(Verb.DROP_BUCKET, unit)
    step.show_unit_leaving()


def _keep(step: Step, unit: BucketUnit, bucket: Bucket) -> None:
    view = step.view(unit.id)
    assert isinstance(view, Present) and isinstance(view.storage, BucketSpec)
    spec = replace(unit.bucket, is_own=view.storage.is_own)
    unit = step.put_unit(replace(unit, bucket=spec, hardware=step.accepted.hardware))
    if bucket.source and spec.uploaded != step.accepted.generation:
        if preconditions.may_start(step, Status.PENDING):
            step.effect = Effect(Verb.UPLOAD, unit)
            step.set_status(Status.PENDING, Wait.DRIVER, "uploading")
    else:
        whose = "" if spec.is_own or spec.is_borrowed else "it is not marked as made here, so it is never deleted"
        step.set_status(Status.READY, Wait.NOTHING, whose)
