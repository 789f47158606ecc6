"""Rewrites the marks in a unit's tags."""

from dataclasses import replace

from skyctl.model.unit import AnyUnit, VolumeUnit
from skyctl.providers.aws import tags
from skyctl.providers.aws.region import Region


def mark(region: Region, unit: AnyUnit) -> None:
    own = {f"tag:{tags.TOKEN}": unit.marks.token}
    if isinstance(unit, VolumeUnit):
        things = {volume["VolumeId"]: tags.read(volume) for volume in region.volumes(own)}
    else:
        things = {group["GroupId"]: tags.read(group) for group in region.groups(own)}
        things |= {instance.id: dict(instance.tags) for instance in region.instances(own) if not instance.is_ended}
    if record := next(filter(None, map(tags.unit_in, things.values())), None):
        has = {key: value for held in things.values() for key, value in held.items()}
        new = tags.remarking(replace(record, marks=unit.marks), has)
        marks = {key: value for key, value in new.items() if tags.is_mark(key)}
        region.write("ec2:CreateTags", Resources=list(things), Tags=tags.listed(marks))
