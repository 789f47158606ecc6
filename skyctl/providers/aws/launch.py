"""Makes a unit's instances: in one call and one zone, so all or none."""

import json
import time
from contextlib import suppress

from skyctl.model.provider import Declined, NoCapacity, ProviderError
from skyctl.model.unit import Rental, Unit
from skyctl.providers.aws import network, tags
from skyctl.providers.aws.api import GROUP_IS_LATE, AwsError, Json, ignoring, verdict
from skyctl.providers.aws.images import image_for
from skyctl.providers.aws.instance import Instance, node_for
from skyctl.providers.aws.region import Region
from skyctl.providers.aws.removal import remove
from skyctl.providers.aws.rules import declare_ports
from skyctl.providers.aws.settings import AwsSettings
from skyctl.spec.values import seconds_in
from skyctl.templates import render

# gp3's IOPS and MiB/s. It gives at most 500 IOPS for each GB, and 1 MiB/s for each 4 IOPS.
_TIERS = {"low": (3000, 125), "medium": (3000, 125), "high": (7000, 440), "ultra": (16000, 1000), "best": (16000, 1000)}
_LAG_SECONDS = 120  # for which EC2 may deny a group that it has made


def launch(region: Region, settings: AwsSettings, unit: Unit) -> None:
    # A failure to list its instances says nothing of an earlier try, so it must not pass for a refusal.
    made = region.instances({f"tag:{tags.TOKEN}": unit.marks.token})
    try:
        made = made or _run(region, settings, unit, unit.marks.token, len(unit.shares), {})
        if made and all(instance.is_ended for instance in made):
            raise _died_young(made[0], unit)
    except ProviderError as error:
        if isinstance(error, AwsError) and error.code in GROUP_IS_LATE and time.time() - unit.created_at < _LAG_SECONDS:
            return  # this is repeated until the unit is seen
        outcome = verdict(error, unit.infra) if isinstance(error, AwsError) else error
        if isinstance(outcome, NoCapacity | Declined):
            with suppress(ProviderError):  # what is left is listed, and so deleted later
                remove(region, unit)
        raise outcome from None


def _died_young(instance: Instance, unit: Unit) -> ProviderError:
    cause = f"EC2 ended its instances as they started ({instance.reason or 'it gave no reason'})"
    if instance.reason.startswith("Client.VolumeLimitExceeded"):
        return NoCapacity(cause, place=unit.region)
    return NoCapacity(cause, place=unit.infra) if instance.reason.startswith("Server.") else Declined(cause)


def launch_replacement(region: Region, settings: AwsSettings, unit: Unit, rank: int, lost: str) -> None:
    """One instance in place of `lost`. The unit's others are left alone, whatever comes of it."""
    token = f"{unit.marks.token}-{lost or rank}"
    try:
        made = _run(region, settings, unit, token, 1, {tags.RANK: str(rank)})
    except AwsError as error:
        outcome = verdict(error, unit.infra)
        raise (outcome if isinstance(outcome, NoCapacity) else error) from None
    if made and made[0].is_ended:
        outcome = _died_young(made[0], unit)
        raise outcome if isinstance(outcome, NoCapacity) else ProviderError(outcome.cause, outcome.fix)


def _run(region: Region, settings: AwsSettings, unit: Unit, token: str, count: int, more: tags.Tags) -> list[Instance]:
    if (rental := unit.rental) is None:
        raise Declined("it was given no instance type")
    subnet, image = network.subnet_for(region, settings, unit), image_for(region, rental, bool(unit.image))
    group = network.make_group(region, unit, subnet["VpcId"])
    if tags.RANK not in more:  # by then its runs have declared them
        declare_ports(region, settings, unit, group, rental.ports)
    groups = [each["GroupId"] for each in (group, *network.project_group_for(region, unit, group))]
    marked = tags.specified(tags.marking(unit) | more, "instance", *["spot-instances-request"] * rental.is_spot)
    interface = {"DeviceIndex": 0, "SubnetId": subnet["SubnetId"], "Groups": groups}
    # The mismatch means that an earlier try went through, before the settings or the latest image changed.
    with ignoring("IdempotentParameterMismatch"):
        reply = region.write(
            "ec2:RunInstances",
            ClientToken=token,
            MinCount=count,
            MaxCount=count,
            InstanceType=rental.instance_type,
            ImageId=image["ImageId"],
            UserData=_user_data(settings, unit),
            NetworkInterfaces=[
                interface | {"AssociatePublicIpAddress": not settings.use_internal_ips, "DeleteOnTermination": True}
            ],
            BlockDeviceMappings=[{"DeviceName": image["RootDeviceName"], "Ebs": _disk(settings, rental)}],
            MetadataOptions={"HttpTokens": "required", "HttpEndpoint": "enabled", "HttpPutResponseHopLimit": 1},
            TagSpecifications=marked + tags.specified(tags.plain(unit), "volume", "network-interface"),
            **_market(unit, rental),
            **_profile(settings),
        )
        return [Instance.described(found) for found in reply["Instances"]]
    return []


def encryption(settings: AwsSettings) -> Json:
    return {"Encrypted": True} | ({"KmsKeyId": settings.kms_key} if settings.kms_key else {})


def disk_speed(rental: Rental) -> Json:
    iops, throughput = _TIERS[rental.disk_tier]
    iops = max(3000, min(iops, 500 * rental.disk_size))
    return {"VolumeType": "gp3", "Iops": iops, "Throughput": min(throughput, iops // 4)}


def _disk(settings: AwsSettings, rental: Rental) -> Json:
    return {"VolumeSize": rental.disk_size, "DeleteOnTermination": True} | disk_speed(rental) | encryption(settings)


def _market(unit: Unit, rental: Rental) -> Json:
    """A spot instance can stop only if its request is persistent. Any other ends with its disk when it powers off."""
    if not rental.is_spot:
        return {"InstanceInitiatedShutdownBehavior": "stop"}
    if rental.stops_itself or unit.usage.keeps_disks:
        options = {"SpotInstanceType": "persistent", "InstanceInterruptionBehavior": "stop"}
    else:
        options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
    return {"InstanceMarketOptions": {"MarketType": "spot", "SpotOptions": options}}


def _profile(settings: AwsSettings) -> Json:
    name = settings.instance_profile
    return {"IamInstanceProfile": {"Arn" if name.startswith("arn:") else "Name": name}} if name else {}


def _user_data(settings: AwsSettings, unit: Unit) -> str:
    head = node_for(unit, 0, "", "", settings.ssh_user)
    idle_shutdown = render(
        "aws/idle_shutdown.sh",
        home=head.home,
        container=bool(unit.image),
        runs_once=unit.usage.runs_once,
        linger=max(1, seconds_in(settings.stop_after)),
    )
    return render("aws/user_data.yaml", idle_shutdown=json.dumps(idle_shutdown), user=settings.ssh_user)
