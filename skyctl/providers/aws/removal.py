"""Deletes a unit's instances. It does not wait: the unit is listed, and this is repeated, until its group is gone."""

from collections.abc import Sequence, Set

from skyctl.model.unit import Unit
from skyctl.providers.aws import tags
from skyctl.providers.aws.api import Json, ignoring
from skyctl.providers.aws.instance import Instance
from skyctl.providers.aws.network import groups_of, remove_project_groups
from skyctl.providers.aws.region import Region


def remove(region: Region, unit: Unit) -> bool:
    """Whether this call has deleted its group, which proves that nothing is left."""
    _terminate(region, unit)
    groups, deleted = groups_of(region, unit), 0
    for group in groups:
        with ignoring("DependencyViolation", "InvalidGroup.NotFound"):
            region.write("ec2:DeleteSecurityGroup", GroupId=group["GroupId"])
            deleted += 1
    if deleted == len(groups):
        remove_project_groups(region, unit, groups)
    return deleted > 0


def _terminate(region: Region, unit: Unit) -> None:
    instances = region.instances({f"tag:{tags.TOKEN}": unit.marks.token})
    live = [instance for instance in instances if not instance.is_ended]
    end_instances(region, live, spot_requests(region, unit), {instance.id for instance in instances})


def spot_requests(region: Region, unit: Unit) -> list[Json]:
    if not (unit.rental and unit.rental.is_spot):
        return []
    marked = {f"tag:{tags.TOKEN}": unit.marks.token}
    return list(region.pages("ec2:DescribeSpotInstanceRequests", "SpotInstanceRequests", marked))


def end_instances(region: Region, instances: Sequence[Instance], requests: Sequence[Json], listed: Set[str]) -> None:
    """A persistent request would replace its instance, so it goes first. Such a replacement may not be `listed`."""
    states = {each.request: "active" for each in instances if each.request}
    states |= {each["SpotInstanceRequestId"]: each["State"] for each in requests}
    if standing := [name for name, state in states.items() if state in ("open", "active", "disabled")]:
        region.write("ec2:CancelSpotInstanceRequests", SpotInstanceRequestIds=sorted(standing))
    live = {instance.id for instance in instances}
    for stray in {each["InstanceId"] for each in requests if each.get("InstanceId")} - listed:
        live |= {each.id for each in region.instances({"instance-id": stray}) if not each.is_ended}
    if live:
        region.write("ec2:TerminateInstances", InstanceIds=sorted(live))
