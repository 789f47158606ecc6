"""The rules of a unit's security group.

Each range of a task's ports has a rule that names the group itself. It admits nobody new, and records the range.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from skyctl.model.unit import Unit
from skyctl.providers.aws.api import AwsError, Json, ignoring
from skyctl.providers.aws.network import groups_of
from skyctl.providers.aws.region import Region
from skyctl.providers.aws.settings import AwsSettings

_OURS = "skyctl"  # the description of the rules that we may take away again

Span = tuple[int, int]


class Rule(NamedTuple):
    first: int  # -1 for every port and protocol
    last: int
    source: str  # a range of addresses, or a group

    @property
    def span(self) -> Span:
        return self.first, self.last

    @property
    def names_a_group(self) -> bool:
        return self.source.startswith("sg-")

    def as_json(self) -> Json:
        ports = {"IpProtocol": "tcp", "FromPort": self.first, "ToPort": self.last}
        kind, key = ("UserIdGroupPairs", "GroupId") if self.names_a_group else ("IpRanges", "CidrIp")
        return (ports if self.first >= 0 else {"IpProtocol": "-1"}) | {kind: [{key: self.source, "Description": _OURS}]}


def rules_in(group: Json) -> set[Rule]:
    rules = set()
    for entry in group.get("IpPermissions", ()):
        first, last = (-1, -1) if entry["IpProtocol"] == "-1" else (entry.get("FromPort", 0), entry.get("ToPort", 0))
        for source in (*entry.get("IpRanges", ()), *entry.get("UserIdGroupPairs", ())):
            if source.get("Description") == _OURS:
                rules.add(Rule(first, last, source.get("CidrIp") or source["GroupId"]))
    return rules


def port_rules(settings: AwsSettings, group: Json) -> set[Rule]:
    return {rule for rule in rules_in(group) if rule.span not in ((-1, -1), (settings.ssh_port,) * 2)}


def rules_for(settings: AwsSettings, group: Json, spans: Collection[Span], peers: Iterable[str] = ()) -> set[Rule]:
    """Its own nodes, SSH, and these ports for `ports_from` and for the project's other units."""
    own, ssh = group["GroupId"], settings.ssh_port
    sources = (own, *(settings.ports_from or ()), *peers)
    return {
        Rule(-1, -1, own),
        *(Rule(ssh, ssh, source) for source in settings.ssh_from),
        *(Rule(*span, source) for span in spans for source in sources if span != (ssh, ssh)),
    }


def _spans(ports: Iterable[str], apart_from: int) -> Iterator[Span]:
    for text in ports:
        first, last = int(text.partition("-")[0]), int(text.rpartition("-")[2])
        below, above = (first, min(last, apart_from - 1)), (max(first, apart_from + 1), last)
        yield from (span for span in (below, above) if span[0] <= span[1])


def declare_ports(
    region: Region, settings: AwsSettings, unit: Unit, group: Json, ports: Iterable[str], serves: int = 0
) -> None:
    """Makes these the unit's ports, and closes those that it had before. `Firewall` admits the project's units.

    The port that a replica `serves` on is left to that too. Until its run says which that is, none is opened.
    """
    if unit.usage.is_behind_gateway:
        spans = set(_spans(ports, apart_from=serves) if serves else ())
    else:
        spans = {*_spans(ports, apart_from=0), *([(serves, serves)] if serves else ())}
    kept = {rule for rule in port_rules(settings, group) if rule.span in (*spans, (serves, serves))}
    change_rules(region, group, rules_for(settings, group, spans) | kept)


def redeclare_ports(region: Region, settings: AwsSettings, unit: Unit, ports: Iterable[str], serves: int) -> None:
    with region.changing_groups:
        for group in groups_of(region, unit):
            declare_ports(region, settings, unit, group, ports, serves)


def change_rules(region: Region, group: Json, wanted: set[Rule]) -> None:
    """New rules come first, so that no allowed connection is cut."""
    name, has = group["GroupId"], rules_in(group)
    single = {rule for rule in wanted if rule.source.endswith("/32")}
    _authorize(region, name, sorted(wanted - has - single))
    try:
        _authorize(region, name, sorted(single - has))
    finally:  # more addresses than a group can hold must not keep a port open
        for rule in sorted(has - wanted):
            with ignoring("InvalidPermission.NotFound"):
                region.write("ec2:RevokeSecurityGroupIngress", GroupId=name, IpPermissions=[rule.as_json()])


def _authorize(region: Region, name: str, rules: list[Rule]) -> None:
    try:
        if rules:
            permissions = [rule.as_json() for rule in rules]
            region.write("ec2:AuthorizeSecurityGroupIngress", GroupId=name, IpPermissions=permissions)
    except AwsError as error:
        if error.code != "InvalidPermission.Duplicate":
            raise
        for rule in rules if len(rules) > 1 else ():  # one rule that is there already fails them all
            _authorize(region, name, [rule])
