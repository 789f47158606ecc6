"""Where a unit's instances are plugged in: a subnet of its zone, a security group of its own, and the project's.

Its own group is made first and deleted last. EC2 will not delete it while an instance uses it, nor launch into it once
it is gone, so its end proves that no instance is left, even one that is not listed yet.

The project's group has no rules. Other groups' rules name it, and so admit its members, also those made later.
"""

from collections.abc import Iterable

from skyctl.model.digest import json_digest
from skyctl.model.provider import NoCapacity
from skyctl.model.unit import Unit
from skyctl.providers.aws import tags
from skyctl.providers.aws.api import Json, ignoring
from skyctl.providers.aws.instance import zone_of
from skyctl.providers.aws.region import Region
from skyctl.providers.aws.settings import AwsSettings


def usable_subnets(region: Region, settings: AwsSettings) -> list[Json]:
    def is_named(thing: Json, key: str, names: Iterable[str]) -> bool:
        return not {thing[key], tags.read(thing).get("Name")}.isdisjoint(names)

    subnets = list(region.pages("ec2:DescribeSubnets", "Subnets", {"state": "available"}))
    if settings.vpc:
        vpcs = region.pages("ec2:DescribeVpcs", "Vpcs", {"state": "available"})
        ids = {vpc["VpcId"] for vpc in vpcs if is_named(vpc, "VpcId", [settings.vpc])}
        subnets = [subnet for subnet in subnets if subnet["VpcId"] in ids]
    if settings.subnets:
        return [subnet for subnet in subnets if is_named(subnet, "SubnetId", settings.subnets)]
    if settings.vpc:  # its subnets that give out public addresses are taken to be the ones with a way in
        return [subnet for subnet in subnets if bool(subnet.get("MapPublicIpOnLaunch")) != settings.use_internal_ips]
    return [subnet for subnet in subnets if subnet.get("DefaultForAz")]


def subnet_for(region: Region, settings: AwsSettings, unit: Unit) -> Json:
    subnets = [subnet for subnet in usable_subnets(region, settings) if subnet["AvailabilityZone"] == zone_of(unit)]
    if not subnets:
        fix = "Name one in `providers.aws.subnets`."
        raise NoCapacity(f"{zone_of(unit)} has no subnet to use", fix, place=unit.infra)
    return min(subnets, key=lambda subnet: subnet["SubnetId"])  # the same one, if the create is repeated


def groups_of(region: Region, unit: Unit) -> list[Json]:
    return region.groups({f"tag:{tags.TOKEN}": unit.marks.token})


def make_group(region: Region, unit: Unit, vpc: str) -> Json:
    if found := [group for group in groups_of(region, unit) if group["VpcId"] == vpc]:
        return found[0]
    marks = tags.marking(unit) | {tags.PEERS: _peers_key(unit)}
    return _create(region, vpc, f"skyctl-{unit.id}", f"skyctl: {unit.marks.address}", marks)


def _peers_key(unit: Unit) -> str:
    """Equal for the units of one workspace of one state."""
    return json_digest([unit.marks.project, unit.marks.workspace, unit.marks.state_id], 16)


def project_group_for(region: Region, unit: Unit, own: Json) -> list[Json]:
    """Nothing for a unit whose `own` group an earlier release made: its instances are known by their addresses."""
    if not (key := tags.read(own).get(tags.PEERS)):
        return []
    with region.changing_groups:
        for group in region.groups({f"tag:{tags.PEERS}": key}):
            if group["VpcId"] == own["VpcId"] and tags.TOKEN not in tags.read(group):
                return [group]
        marks = {tags.PROJECT: unit.marks.project, tags.WORKSPACE: unit.marks.workspace, tags.PEERS: key}
        return [_create(region, own["VpcId"], f"skyctl-project-{key}", "skyctl: the units of one project", marks)]


def remove_project_groups(region: Region, unit: Unit, own: Iterable[Json]) -> None:
    """Those of its state and workspace that no other unit uses."""
    owner = {f"tag:{tags.PROJECT}": unit.marks.project, f"tag:{tags.WORKSPACE}": unit.marks.workspace}
    keys = {_peers_key(unit), *(tags.read(group).get(tags.PEERS, "") for group in own)}
    with region.changing_groups:
        found = [(group, tags.read(group)) for group in region.groups(owner)]
        others = (each for each in found if each[1].get(tags.TOKEN) not in (None, unit.marks.token))
        in_use = {(group["VpcId"], marks.get(tags.PEERS)) for group, marks in others}
        for group, marks in found:
            key = marks.get(tags.PEERS)
            if key in keys and tags.TOKEN not in marks and (group["VpcId"], key) not in in_use:
                with ignoring("DependencyViolation", "InvalidGroup.NotFound"):
                    region.write("ec2:DeleteSecurityGroup", GroupId=group["GroupId"])


def _create(region: Region, vpc: str, name: str, description: str, marks: tags.Tags) -> Json:
    made = region.write(
        "ec2:CreateSecurityGroup",
        GroupName=name,
        Description=description,
        VpcId=vpc,
        TagSpecifications=tags.specified(marks, "security-group"),
    )
    return {"GroupId": made["GroupId"], "VpcId": vpc, "Tags": tags.listed(marks)}
