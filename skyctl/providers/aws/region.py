"""One region, and a listing of skyctl's things there that is read again only as often as they are likely to change."""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from skyctl.model.provider import ProviderError
from skyctl.model.unit import AnyUnit
from skyctl.providers.aws import tags
from skyctl.providers.aws.api import Api, Json, where
from skyctl.providers.aws.instance import Instance

# A listing is kept for a fifth of the time for which nothing has changed, within these bounds.
_SHORTEST_KEEP, _LONGEST_KEEP, _KEEP_IF_CHANGING = 0.5, 15, 4
_KEEP_FACTS = 60
_TAG_LAG = 60  # for which our own writes are trusted over what is read


@dataclass(frozen=True)
class Listing:
    scope: str
    instances: dict[str, Instance]  # with those that ended in about the last hour
    groups: list[Json]  # the units'
    project_groups: list[Json]
    volumes: list[Json]
    borrowed: list[Json]  # volumes that have no marks, and were asked for by name


class Region:
    def __init__(self, api: Api, name: str) -> None:
        self.api = api
        self.name = name
        self.changing_groups = threading.Lock()  # held from reading a group to writing it
        self._reading = threading.Lock()
        self._last: Listing | ProviderError | None = None
        self._read_at = self._changed_at = self._written_at = self._doubted_at = time.monotonic()
        self._finished_at = self._read_at
        self._touched: dict[str, float] = {}  # when each instance was last written to
        self._facts: dict[str, tuple[float, Json]] = {}
        self._borrowed: frozenset[str] = frozenset()
        self._tagged: dict[tuple[str, str], tuple[float, str]] = {}

    @property
    def scope(self) -> str:
        return f"{self.api.caller(self.name)['Account']}/{self.name}"

    def require(self, unit: AnyUnit) -> None:
        """In another account, nothing of the unit would be found, and that must not pass for its being gone."""
        if unit.scopes[0] != self.scope:
            raise other_account(self.scope, unit.scopes[0], f"{unit.address} is")

    def read(self, action: str, /, **arguments: Any) -> Json:
        return self.api.call(action, self.name, **arguments)

    def write(self, action: str, /, **arguments: Any) -> Json:
        try:
            return self.read(action, **arguments)
        finally:
            self._written_at = self._changed_at = now = time.monotonic()
            names = [arguments["InstanceId"]] if "InstanceId" in arguments else arguments.get("InstanceIds", ())
            self._touched.update(dict.fromkeys(names, now))

    def look_up(self, action: str, /, **arguments: Any) -> Json:
        """For what seldom changes, and every launch needs."""
        key, now = f"{action} {arguments}", time.monotonic()
        if key not in self._facts or now - self._facts[key][0] > _KEEP_FACTS:
            self._facts[key] = now, self.read(action, **arguments)
        return self._facts[key][1]

    def pages(self, action: str, key: str, filters: dict[str, str], size: int = 1000) -> Iterator[Json]:
        """Only the lack of a token ends a list: a page in the middle may be empty."""
        more: Json = {}
        while True:
            page = self.read(action, Filters=where(filters), MaxResults=size, **more)
            yield from page.get(key, ())
            if not page.get("NextToken"):
                return
            more = {"NextToken": page["NextToken"]}

    def instances(self, filters: dict[str, str]) -> list[Instance]:
        batches = self.pages("ec2:DescribeInstances", "Reservations", filters)
        return [self._with_our_tags(Instance.described(found)) for batch in batches for found in batch["Instances"]]

    def groups(self, filters: dict[str, str]) -> list[Json]:
        return list(self.pages("ec2:DescribeSecurityGroups", "SecurityGroups", filters))

    def volumes(self, filters: dict[str, str]) -> list[Json]:
        found = self.pages("ec2:DescribeVolumes", "Volumes", filters, size=500)
        return [volume for volume in found if volume["State"] not in ("deleting", "deleted")]

    def tag(self, ids: Sequence[str], values: tags.Tags) -> None:
        self.write("ec2:CreateTags", Resources=list(ids), Tags=tags.listed(values))
        with self._reading:
            now = self._written_at = time.monotonic()
            self._touched.update(dict.fromkeys(ids, now))
            fresh = {name: written for name, written in self._tagged.items() if now - written[0] < _TAG_LAG}
            self._tagged = fresh | {(each, key): (now, value) for each in ids for key, value in values.items()}

    def _with_our_tags(self, instance: Instance) -> Instance:
        keys = (tags.HOST_KEY, tags.HALTED, tags.AUTOSTOP, tags.STARTED)
        written = {key: self._tagged.get((instance.id, key)) for key in keys}
        ours = {key: last[1] for key, last in written.items() if last and time.monotonic() - last[0] < _TAG_LAG}
        return replace(instance, tags=instance.tags | ours) if ours else instance

    def admit(self, instance_id: str, user: str, key: Path) -> None:
        public = key.with_suffix(".pub").read_text().strip()
        self.read(
            "ec2-instance-connect:SendSSHPublicKey", InstanceId=instance_id, InstanceOSUser=user, SSHPublicKey=public
        )

    def named_volumes(self, name: str) -> list[Json]:
        return self.volumes({"volume-id" if name.startswith("vol-") else "tag:Name": name})

    def also_list(self, volumes: frozenset[str]) -> None:
        if not volumes <= self._borrowed:
            self._written_at = time.monotonic()
        self._borrowed = volumes

    def doubt(self) -> None:
        """Something suggests that the listing is out of date."""
        self._doubted_at = time.monotonic()

    def listing(self) -> Listing:
        """Always one that was begun after this process's last write."""
        return self._listing(self._written_at)

    def instance(self, name: str, however_old: bool = False) -> Instance | None:
        """Writes to other things do not call for a new listing, or making many nodes would need one for each."""
        found = self._listing(self._touched.get(name, 0), however_old).instances.get(name)
        return found or (None if however_old else self.listing().instances.get(name))

    def _listing(self, after: float, however_old: bool = False) -> Listing:
        with self._reading:
            if self._last is None or after >= self._read_at or (self._is_old() and not however_old):
                began, before = time.monotonic(), self._last
                try:
                    self._last = self._list()
                except ProviderError as error:
                    self._last = error
                self._read_at, self._finished_at = began, time.monotonic()
                if type(before) is not type(self._last) or (isinstance(before, Listing) and before != self._last):
                    self._changed_at = began
            if isinstance(self._last, ProviderError):
                raise self._last.with_traceback(None)
            return self._last

    def _is_old(self) -> bool:
        instances = self._last.instances.values() if isinstance(self._last, Listing) else ()
        is_changing = any(instance.state in ("pending", "stopping", "shutting-down") for instance in instances)
        longest = _KEEP_IF_CHANGING if is_changing or self._doubted_at > self._read_at else _LONGEST_KEEP
        keep = max((self._read_at - self._changed_at) / 5, 2 * (self._finished_at - self._read_at), _SHORTEST_KEEP)
        return time.monotonic() - self._finished_at > min(keep, longest)

    def _list(self) -> Listing:
        scope, marked = self.scope, {"tag-key": tags.TOKEN}
        instances = {instance.id: instance for instance in self.instances(marked)}
        borrowed = [volume for name in sorted(self._borrowed) for volume in self.named_volumes(name)]
        groups = [(group, tags.read(group)) for group in self.groups({"tag-key": tags.PROJECT})]
        of_units = [group for group, marks in groups if tags.TOKEN in marks]
        of_projects = [group for group, marks in groups if tags.PEERS in marks and tags.TOKEN not in marks]
        listing = Listing(scope, instances, of_units, of_projects, self.volumes(marked), borrowed)
        if self.scope != scope:
            raise ProviderError("the AWS credentials changed while it was being read")
        return listing


def other_account(have: str, need: str, what: str) -> ProviderError:
    ours, theirs = have.partition("/")[0], need.partition("/")[0]
    return ProviderError(
        f"the AWS credentials are for the account {ours}, but {what} in {theirs}",
        "Use that account's credentials, or set `providers.aws.profile`.",
    )
