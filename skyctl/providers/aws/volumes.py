"""Volumes as EBS volumes. One that skyctl makes carries the unit's record. A borrowed one is only ever attached."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from skyctl.model.observed import Details
from skyctl.model.provider import Declined, ProviderError
from skyctl.model.unit import Phase, Unit, VolumeUnit
from skyctl.providers.aws import tags
from skyctl.providers.aws.api import AwsError, Json, ignoring, verdict
from skyctl.providers.aws.instance import zone_of
from skyctl.providers.aws.launch import encryption
from skyctl.providers.aws.region import Listing, Region
from skyctl.providers.aws.settings import AwsSettings
from skyctl.providers.aws.survey import UNSEEN_SECONDS

_DEVICES = [f"/dev/sd{letter}" for letter in "fghijklmnop"]


class Disk(NamedTuple):
    id: str
    device: str


def _name_of(volume: Json) -> set[str]:
    return {volume["VolumeId"], tags.read(volume).get("Name", "")}


def _own(region: Region, unit: VolumeUnit) -> list[Json]:
    return region.volumes({f"tag:{tags.TOKEN}": unit.marks.token})


def _keeper(unit: VolumeUnit) -> str:
    return f"{unit.marks.project}/{unit.marks.workspace}/{unit.marks.address}"


def volume_units(listing: Listing, recorded: Collection[VolumeUnit]) -> Iterator[tuple[VolumeUnit, Details]]:
    known = {unit.marks.token: unit for unit in recorded}
    for volume in listing.volumes:
        marks = tags.read(volume)
        ours = known.pop(marks[tags.TOKEN], None)
        if isinstance(unit := tags.unit_in(marks) or ours, VolumeUnit):
            # EBS cannot shrink, so a smaller size is as met as it can be. The note gives the real one.
            spec = replace(unit.volume, claim=volume["VolumeId"], size=min(unit.volume.size or 0, volume["Size"]))
            note = f"{volume['VolumeId']} in {volume['AvailabilityZone']}, {volume['Size']} GB"
            yield replace(unit, volume=spec, scopes=(listing.scope,)), Details(note)
    for unit in known.values():
        is_late = time.time() - unit.created_at < UNSEEN_SECONDS and not unit.volume.is_borrowed
        if unit.volume.is_borrowed and not unit.is_leaving:
            found = (volume for volume in listing.borrowed if volume["AvailabilityZone"] == zone_of(unit))
            yield from [(unit, Details())] if any(unit.volume.claim in _name_of(volume) for volume in found) else ()
        elif is_late and (not unit.volume.claim if unit.is_leaving else unit.phase is not Phase.CREATING):
            yield unit, Details()


def apply_volume(region: Region, others: Sequence[Region], settings: AwsSettings, unit: VolumeUnit) -> None:
    if unit.volume.is_borrowed:
        found = region.named_volumes(unit.volume.claim)
        if len(found) != 1:
            cause = f"{len(found) or 'no'} volumes in {region.name} are named `{unit.volume.claim}`"
            raise Declined(cause, "Give the Volume its id or `Name` tag as `name`, and its zone as `infra`.")
        return _require_zone(unit, region, found[0], "it")
    if not (found := _own(region, unit)):
        for place in (region, *others):
            found = place.volumes({f"tag:{tags.KEPT}": _keeper(unit)})
            if found:
                _require_zone(unit, place, found[0], "the volume that was kept")
                break
    try:
        _change(region, unit, found[0]) if found else _make(region, settings, unit)
    except AwsError as error:
        raise (error if found else verdict(error, unit.infra)) from None


def _require_zone(unit: VolumeUnit, region: Region, volume: Json, what: str) -> None:
    if (zone := volume["AvailabilityZone"]) != zone_of(unit):
        raise Declined(f"{what}, {volume['VolumeId']}, is in {zone}: set `infra: aws/{region.name}/{zone}`")


def _make(region: Region, settings: AwsSettings, unit: VolumeUnit) -> None:
    with ignoring("IdempotentParameterMismatch"):  # it was made, and is changed once it is listed
        region.write(
            "ec2:CreateVolume",
            ClientToken=unit.marks.token,
            AvailabilityZone=zone_of(unit),
            Size=unit.volume.size,
            VolumeType="gp3",
            TagSpecifications=tags.specified(tags.marking(unit), "volume"),
            **encryption(settings),
        )


def _change(region: Region, unit: VolumeUnit, volume: Json) -> None:
    """It keeps its data. Only its labels can change, and its size upward."""
    name, has, wanted = volume["VolumeId"], tags.read(volume), tags.marking(unit)
    before = tags.unit_in(has)
    labels = before.volume.labels if isinstance(before, VolumeUnit) else {}
    if (unit.volume.size or 0) > volume["Size"]:
        with ignoring("IncorrectModificationState"):  # it is growing already
            region.write("ec2:ModifyVolume", VolumeId=name, Size=unit.volume.size)
    region.write("ec2:CreateTags", Resources=[name], Tags=tags.listed(wanted))
    _untag(region, name, [key for key in has.keys() - wanted if tags.is_mark(key) or key in (tags.KEPT, *labels)])


def _untag(region: Region, name: str, keys: Sequence[str]) -> None:
    if keys:  # with none, EC2 would delete them all
        region.write("ec2:DeleteTags", Resources=[name], Tags=[{"Key": key} for key in keys])


def remove_volume(region: Region, unit: VolumeUnit) -> None:
    for volume in [] if unit.volume.is_borrowed else _own(region, unit):
        if unit.volume.delete_data:
            with ignoring("InvalidVolume.NotFound"):
                region.write("ec2:DeleteVolume", VolumeId=volume["VolumeId"])
        else:
            region.write("ec2:CreateTags", Resources=[volume["VolumeId"]], Tags=tags.listed({tags.KEPT: _keeper(unit)}))
            _untag(region, volume["VolumeId"], list(filter(tags.is_mark, tags.read(volume))))


def attach(region: Region, unit: Unit, claim: str, instance_id: str) -> Disk | None:
    """None until it is attached."""
    found = [volume for volume in region.named_volumes(claim) if volume["AvailabilityZone"] == zone_of(unit)]
    if len(found) != 1:
        raise ProviderError(f"the volume {claim} is not in {zone_of(unit)}")
    [volume] = found
    for use in volume.get("Attachments", ()):
        if use["InstanceId"] == instance_id:
            return Disk(volume["VolumeId"], use["Device"]) if use["State"] == "attached" else None
        holder = region.listing().instances.get(use["InstanceId"])
        if use["State"] == "attached" and not (holder and (holder.is_ended or holder.usage.runs_once)):
            raise ProviderError(f"the volume {claim} is in use by {use['InstanceId']}, and EBS serves one at a time")
    if volume["State"] == "available":
        others = region.volumes({"attachment.instance-id": instance_id})
        taken = {use["Device"] for other in others for use in other["Attachments"]}
        if not (free := [device for device in _DEVICES if device not in taken]):
            raise ProviderError(f"a node takes at most {len(_DEVICES)} volumes")
        with ignoring("VolumeInUse"):
            region.write("ec2:AttachVolume", VolumeId=volume["VolumeId"], InstanceId=instance_id, Device=free[0])
    return None
