"""Replaces the instances that a unit has lost, and leaves its others their disks."""

import time

from skyctl.model.unit import Unit
from skyctl.providers.aws import tags
from skyctl.providers.aws.api import Json
from skyctl.providers.aws.instance import parts_of
from skyctl.providers.aws.launch import launch_replacement
from skyctl.providers.aws.region import Region
from skyctl.providers.aws.removal import end_instances, spot_requests
from skyctl.providers.aws.settings import AwsSettings
from skyctl.providers.aws.survey import YOUNG_SECONDS, ranked


def repair(region: Region, settings: AwsSettings, unit: Unit) -> None:
    instances = region.instances({f"tag:{tags.TOKEN}": unit.marks.token})
    ids = ranked(instances, len(unit.shares), [parts_of(node)[2] for node in unit.nodes])
    sound = {instance.id for instance in instances if not instance.is_lost}
    spent = {instance.request for instance in instances if instance.is_lost and instance.request}

    def is_of_a_lost_node(request: Json) -> bool:
        if request["SpotInstanceRequestId"] in spent:
            return True
        # EC2 forgets a terminated instance after an hour, and lists a new one late.
        is_foreign = request.get("InstanceId") not in {*ids, *sound}
        return is_foreign and time.time() - request["CreateTime"].timestamp() > YOUNG_SECONDS

    unwanted = [each for each in instances if each.request in spent and not each.is_ended]
    requests = list(filter(is_of_a_lost_node, spot_requests(region, unit)))
    end_instances(region, unwanted, requests, {instance.id for instance in instances})
    for rank, key in enumerate(ids):
        if key not in sound:
            launch_replacement(region, settings, unit, rank, key)
