"""Who is admitted to the units' ports: the project's own units, `ports_from`, and to a replica only its gateway."""

import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from skyctl.model.provider import ProviderError, ServingPort
from skyctl.model.unit import AnyUnit, Unit
from skyctl.providers.aws import tags
from skyctl.providers.aws.api import Json
from skyctl.providers.aws.instance import Instance, region_of
from skyctl.providers.aws.network import groups_of
from skyctl.providers.aws.region import Listing, Region
from skyctl.providers.aws.rules import Rule, change_rules, port_rules, rules_for, rules_in
from skyctl.providers.aws.settings import ANYWHERE, AwsSettings

OWN_UNITS = "this project's units on aws"
PORT_FORWARD = "skyctl port-forward"
_RETRY_SECONDS = 15
_LINK = re.compile(r"SKYCTL_(CLUSTER_\w+_(IPS|HEAD_IP)|SERVICE_\w+_ENDPOINT)")


def in_words(settings: AwsSettings, ranges: Iterable[str]) -> list[str]:
    anyone = "any address that has a route to it" if settings.use_internal_ips else "the internet"
    return [f"{anyone} ({text})" if text == ANYWHERE else text for text in sorted(ranges)]


def gateway_sources(settings: AwsSettings, gateway: Unit | None) -> list[str]:
    """A gateway here is known by its address: a rule that named its group would not cover public addresses."""
    if gateway is None:
        return []
    if gateway.provider != "aws":
        return settings.outside_gateways
    return [f"{node.address}/32" for node in gateway.nodes if node.address and not gateway.is_leaving]


def with_private_links(envs: Mapping[str, str], own: Instance, region: Region) -> dict[str, str]:
    """A rule that names the project's group admits its members only at private addresses, so links must give those."""
    if not any(map(_LINK.fullmatch, envs)):
        return dict(envs)
    listing = region.listing()
    is_member = any(group["GroupId"] in own.groups for group in listing.project_groups)
    near = (each for each in listing.instances.values() if is_member and each.vpc == own.vpc)
    private = {each.public_address: each.private_address for each in near}
    return {
        name: re.sub(r"[\d.]{7,}", lambda found: private.get(found[0], found[0]), value)
        if _LINK.fullmatch(name)
        else value
        for name, value in envs.items()
    }


class Peers:
    """The project's units, as the sources of rules."""

    def __init__(self, settings: AwsSettings, listings: Mapping[str, Listing], units: Collection[Unit]) -> None:
        tokens = {unit.marks.token for unit in units}
        marks = (tags.read(group) for listing in listings.values() for group in listing.groups)
        keys = {each.get(tags.PEERS) for each in marks if each[tags.TOKEN] in tokens}
        self._groups = {
            group["GroupId"]: group["VpcId"]
            for listing in listings.values()
            for group in listing.project_groups
            if tags.read(group)[tags.PEERS] in keys
        }
        self._members = {
            f"{address}/32": each.groups
            for listing in listings.values()
            for each in listing.instances.values()
            if each.tags[tags.TOKEN] in tokens and not each.is_ended and (address := each.address(settings))
        }
        unseen = (node for unit in units if region_of(unit) not in listings for node in unit.nodes)
        self._members |= {f"{node.address}/32": () for node in unseen if node.address}
        self._sources: dict[str, list[str]] = {}

    def __contains__(self, source: str) -> bool:
        return source in self._members

    def sources_in(self, vpc: str) -> list[str]:
        """Those outside the VPC's project group, as in another region, are known by their addresses."""
        if vpc not in self._sources:
            near = {name for name, theirs in self._groups.items() if theirs == vpc}
            self._sources[vpc] = [*near, *(key for key, groups in self._members.items() if near.isdisjoint(groups))]
        return self._sources[vpc]


def outside_ranges(settings: AwsSettings, rules: Iterable[Rule], peers: Peers) -> set[str]:
    """Whom these admit beside the project's units."""
    ranges = {rule.source for rule in rules if not rule.names_a_group}
    return {text for text in ranges if text not in peers or text in (settings.ports_from or ())}


def pending_changes(settings: AwsSettings, unit: Unit, group: Json, peers: Peers) -> Iterator[str]:
    """What the next driver does to a unit's ports, though its manifest has not changed."""
    if unit.is_leaving or not (rules := port_rules(settings, group)):
        return
    has, wanted = outside_ranges(settings, rules, peers), set(settings.ports_from or ())
    if unit.usage.is_behind_gateway:  # its gateway may be admitted by these
        wanted = has & {*wanted, *settings.outside_gateways}
    if closing := ", ".join(in_words(settings, has - wanted)):
        yield (
            f"{unit.address} has ports open to {closing}, and the next `apply` or `watch` closes them. "
            "`providers.aws.ports_from` says who may reach them."
        )
    if opening := ", ".join(in_words(settings, wanted - has)):
        yield f"{unit.address} will have its ports opened to {opening}, as `providers.aws.ports_from` says."


def _wanted(settings: AwsSettings, peers: Peers, serving: ServingPort | None, group: Json) -> set[Rule]:
    served = {(serving.port, serving.port)} if serving else set()
    spans = {rule.span for rule in port_rules(settings, group)} - served
    wanted = rules_for(settings, group, spans, peers.sources_in(group["VpcId"]) if spans else ())
    return wanted | _serving_rules(settings, serving) if serving else wanted


def _serving_rules(settings: AwsSettings, serving: ServingPort) -> set[Rule]:
    return {Rule(serving.port, serving.port, source) for source in gateway_sources(settings, serving.gateway)}


def _correct(region: Region, unit: Unit, wanted: Callable[[Json], set[Rule]]) -> bool:
    """Whether its group is listed. That is read again, as a run that has just started may have changed its ports."""
    with region.changing_groups:
        for group in (groups := groups_of(region, unit)):
            change_rules(region, group, wanted(group))
    return bool(groups)


class _Try(NamedTuple):
    at: float
    rules: set[Rule]
    warning: str


class Firewall:
    def __init__(self, settings: AwsSettings, region: Callable[[str], Region]) -> None:
        self._settings = settings
        self._region = region
        self._admitted: dict[str, set[Rule]] = {}  # by replica
        self._tries: dict[str, _Try] = {}  # by unit, for as long as its rules are not as wanted

    @property
    def warnings(self) -> list[str]:
        return [each.warning for each in self._tries.values() if each.warning]

    def guard(
        self, listings: Mapping[str, Listing], units: Collection[Unit], serving: Mapping[str, ServingPort]
    ) -> bool:
        peers, tries, has_tried = Peers(self._settings, listings, units), {}, False
        groups = {tags.read(group)[tags.TOKEN]: group for listing in listings.values() for group in listing.groups}
        for unit in units:
            group, wanted = groups.get(unit.marks.token), partial(_wanted, self._settings, peers, serving.get(unit.id))
            # Only a replica's run tells its serving port from its others.
            if not group or unit.is_leaving or (unit.usage.is_behind_gateway and unit.id not in serving):
                continue
            if rules_in(group) == (rules := wanted(group)):
                continue
            # A try may succeed and change nothing, as when a person has made the same rule.
            last = self._tries.get(unit.id)
            if not (last and last.rules == rules and time.monotonic() - last.at < _RETRY_SECONDS):
                last, has_tried = _Try(time.monotonic(), rules, self._try(unit, wanted)), True
            tries[unit.id] = last
        self._tries = tries
        return has_tried

    def _try(self, unit: Unit, wanted: Callable[[Json], set[Rule]]) -> str:
        try:
            _correct(self._region(region_of(unit)), unit, wanted)
        except ProviderError as error:
            return f"the firewall of {unit.address} could not be changed: {error.told}"
        return ""

    def admit(self, region: Callable[[], Region], replica: Unit, serving: ServingPort) -> None:
        """Opens the port to this gateway, and closes it to any before."""
        own, span = _serving_rules(self._settings, serving), (serving.port, serving.port)
        if self._admitted.get(replica.id) == own:
            return
        if not _correct(region(), replica, lambda group: own | {r for r in rules_in(group) if r.span != span}):
            raise ProviderError(f"EC2 does not list the security group of {replica.address}")
        self._admitted[replica.id] = own

    def forget(self, unit: AnyUnit) -> None:
        self._admitted.pop(unit.id, None)
