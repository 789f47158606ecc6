"""Gives a stopped unit's instances another type or a larger disk. They keep what is on their disks."""

from collections.abc import Sequence

from skyctl.model.unit import Unit
from skyctl.providers.aws import tags
from skyctl.providers.aws.api import ignoring
from skyctl.providers.aws.instance import Instance
from skyctl.providers.aws.launch import disk_speed
from skyctl.providers.aws.region import Region


def is_outdated(unit: Unit, instance: Instance) -> bool:
    """Its record is written last, so one that agrees shows that all has been done."""
    had = tags.unit_in(instance.tags)
    if not (unit.rental and isinstance(had, Unit) and had.rental):
        return False
    before = instance.type, had.rental.instance_type, had.rental.disk_size, had.hardware
    return before != (unit.rental.instance_type, unit.rental.instance_type, unit.rental.disk_size, unit.hardware)


def resize(region: Region, unit: Unit, instances: Sequence[Instance]) -> bool:
    """Whether they are ready to start. cloud-init grows the file system at boot, so the disk must grow first."""
    assert unit.rental
    kind, size = unit.rental.instance_type, unit.rental.disk_size

    def too_small() -> list[str]:
        volumes = (volume for each in instances for volume in region.volumes({"volume-id": each.root_volume}))
        return [volume["VolumeId"] for volume in volumes if volume["Size"] < size]

    for instance in instances:
        if instance.type != kind:
            region.write("ec2:ModifyInstanceAttribute", InstanceId=instance.id, InstanceType={"Value": kind})
    for volume in (growing := too_small()):
        with ignoring("IncorrectModificationState"):  # it is growing already
            region.write("ec2:ModifyVolume", VolumeId=volume, Size=size, **disk_speed(unit.rental))
    if growing and too_small():
        return False
    for group in region.listing().groups:
        if (has := tags.read(group))[tags.TOKEN] == unit.marks.token:
            region.write("ec2:CreateTags", Resources=[group["GroupId"]], Tags=tags.listed(tags.remarking(unit, has)))
    for instance in instances:
        region.write("ec2:CreateTags", Resources=[instance.id], Tags=tags.listed(tags.remarking(unit, instance.tags)))
    return True
