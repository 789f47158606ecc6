"""One instance, as EC2 describes it, and the node that it is."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Self

from skyctl.model.observed import Halt
from skyctl.model.unit import AnyUnit, Node, Unit
from skyctl.model.usage import Usage, usage_at
from skyctl.providers.aws import tags
from skyctl.providers.aws.api import Json
from skyctl.providers.aws.settings import AwsSettings

BOOT_SECONDS = 600
_LAUNCH_FAULTS = (
    "Client.InternalError",
    "Client.InvalidSnapshot",
    "Client.VolumeLimitExceeded",
    "Client.InvalidKMSKey",
)


@dataclass(frozen=True)
class Instance:
    id: str
    state: str
    reason: str  # of its last stop or end, as `Code: text`
    type: str
    is_arm: bool
    is_spot: bool
    request: str  # for a spot instance
    public_address: str
    private_address: str
    started_at: float  # the latest time
    ended_at: float  # if EC2 says
    tags: tags.Tags
    vpc: str
    groups: tuple[str, ...]
    root_volume: str

    @classmethod
    def described(cls, found: Json) -> Self:
        ended = re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", found.get("StateTransitionReason") or "")
        disks = {disk["DeviceName"]: disk["Ebs"]["VolumeId"] for disk in found.get("BlockDeviceMappings", ())}
        return cls(
            found["InstanceId"],
            found["State"]["Name"],
            found.get("StateReason", {}).get("Message") or "",
            found["InstanceType"],
            found.get("Architecture") == "arm64",
            found.get("InstanceLifecycle") == "spot",
            found.get("SpotInstanceRequestId") or "",
            found.get("PublicIpAddress") or "",
            found.get("PrivateIpAddress") or "",
            found["LaunchTime"].timestamp(),
            datetime.fromisoformat(f"{ended[0]}Z").timestamp() if ended else 0,
            tags.read(found),
            found.get("VpcId") or "",
            tuple(group["GroupId"] for each in found.get("NetworkInterfaces", ()) for group in each.get("Groups", ())),
            disks.get(found.get("RootDeviceName"), ""),
        )

    @property
    def is_up(self) -> bool:
        return self.state in ("pending", "running")

    @property
    def is_ended(self) -> bool:
        return self.state in ("shutting-down", "terminated")

    @property
    def is_reclaimed(self) -> bool:
        return not self.is_up and self.reason.startswith("Server.SpotInstance")

    @property
    def is_lost(self) -> bool:
        """A reclaimed instance starts again if its unit keeps its disks, or if it was only being read."""
        return self.is_ended or (self.is_reclaimed and not (self.usage.keeps_disks or self.tags.get(tags.HALTED)))

    @property
    def was_taken(self) -> bool:
        """Whether EC2 stopped or ended it while it was at work, as for spot, a retirement or a fault of its own."""
        return not self.is_up and self.reason.startswith("Server.") and not self.tags.get(tags.HALTED)

    @property
    def was_restarted(self) -> bool:
        """Whether it has been stopped and started since skyctl put it to work. A reboot does not count."""
        return self.started_at > float(self.tags.get(tags.STARTED) or "inf") and not self.tags.get(tags.HALTED)

    @property
    def was_ended_from_outside(self) -> bool:
        """Whether EC2 or a person cut its work short, and not a task's own `shutdown` or `reboot`."""
        if why := self.tags.get(tags.HALTED):
            return why in (Halt.STOPPED, Halt.INTERRUPTED)
        return self.was_restarted or not (self.is_up or self.stopped_itself or self.reason.startswith(_LAUNCH_FAULTS))

    @property
    def stopped_itself(self) -> bool:
        return not self.is_up and self.reason.startswith("Client.InstanceInitiatedShutdown")

    @property
    def is_used(self) -> bool:
        return tags.HOST_KEY in self.tags

    @cached_property
    def usage(self) -> Usage:
        record = tags.unit_in(self.tags)
        return record.usage if isinstance(record, Unit) else usage_at(self.tags.get(tags.ADDRESS, ""))

    @property
    def halted(self) -> Halt:
        """Why it is not at work, if it is not."""
        if self.is_up or self.tags.get(tags.HALTED):
            return Halt.read(self.tags.get(tags.HALTED, ""))
        if self.was_ended_from_outside:
            return Halt.STOPPED if self.usage.runs_once else Halt.INTERRUPTED
        return Halt.AUTODOWN if self.tags.get(tags.AUTOSTOP, "").endswith("down") else Halt.AUTOSTOP

    @property
    def fate(self) -> str:
        """What became of it, if that was not skyctl's doing."""
        if self.is_reclaimed:
            return f"EC2 reclaimed the spot instance {self.id}"
        if self.was_taken or (self.is_ended and self.reason.startswith(_LAUNCH_FAULTS)):
            return f"EC2 {'terminated' if self.is_ended else 'stopped'} the instance {self.id} ({self.reason})"
        return f"the instance {self.id} was terminated" if self.is_ended else ""

    def address(self, settings: AwsSettings) -> str:
        """Where this machine reaches it."""
        return self.private_address if settings.use_internal_ips else self.public_address


def region_of(unit: AnyUnit) -> str:
    return unit.infra.split("/")[1]


def zone_of(unit: AnyUnit) -> str:
    return unit.infra.rpartition("/")[2]


def node_for(unit: Unit, rank: int, instance_id: str, address: str, user: str, log_key: str = "") -> Node:
    """With no `instance_id`, it stands for an instance that is not there."""
    name = f"{unit.id}-{rank}"
    host = f"{region_of(unit)}/{user}@{instance_id}"
    if unit.image:  # a space in its host is how a node in a container is known
        return Node(name, address, f"{host} {name}", f"/home/{user}/skyctl-node", log_key=log_key)
    return Node(name, address, host, f"/home/{user}", log_key=log_key)


def parts_of(node: Node) -> tuple[str, str, str]:
    """Its region, user and instance."""
    region, user, instance_id = re.split("[/@]", node.machine)
    return region, user, instance_id
