"""Who can reach the ports of what a plan makes or changes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from skyctl.model.change import Change, Exposure
from skyctl.model.provider import Exposing, Firewalled
from skyctl.model.resource import Accepted
from skyctl.model.world import World
from skyctl.reconcile.kinds.shared.specs import DEFAULT_PORT
from skyctl.reconcile.session import Session
from skyctl.spec.models.infra import split_infra
from skyctl.spec.models.manifest import Job, Service, Task


def with_ports(session: Session, changes: Sequence[Change]) -> list[Change]:
    return [
        replace(change, ports=ports) if (ports := tuple(_exposures(session, change.after))) else change
        for change in changes
    ]


def _exposures(session: Session, accepted: Accepted) -> Iterator[Exposure]:
    for cloud, ports, role, gateway in _listeners(session, accepted):
        if isinstance(provider := session.providers.get(cloud), Exposing):
            yield Exposure(cloud, ports, role, provider.who_reaches(gateway))


def clouds_of(session: Session, infra: str | None) -> Sequence[str]:
    return [cloud] if (cloud := split_infra(infra).cloud) else session.providers.unnamed


def _listeners(session: Session, accepted: Accepted) -> list[tuple[str, str, str, str]]:
    """Each as its provider, its ports, its role, and for a serving port the provider of its gateway."""
    task = accepted.content.manifest
    if accepted.deleting or not isinstance(task, Task) or (isinstance(task, Job) and task.runs_on):
        return []
    found, serves = [], ""
    if isinstance(task, Service):
        gateway, serves = task.service.gateway, str(task.declared_port or DEFAULT_PORT)
        found.append((gateway.cloud, str(gateway.port or ""), "endpoint", ""))
    for candidate in task.resources.candidates:
        for cloud in clouds_of(session, candidate.infra):
            found += [(cloud, serves, "replica", gateway.cloud)] if serves else ()
            found += ((cloud, ports, "task", "") for ports in candidate.ports or () if ports != serves)
    return list(dict.fromkeys(found))


def closed_to_dependents(session: Session, changes: Sequence[Change], world: World) -> Iterator[str]:
    """A firewall knows the project's units only on its own provider."""
    if not (firewalls := {name: each for name, each in session.providers.items() if isinstance(each, Firewalled)}):
        return
    accepted: Mapping[str, Accepted] = {address: resource.accepted for address, resource in world.tops.items()} | {
        change.address: change.after for change in changes
    }
    changed = {change.address for change in changes}
    for address, item in sorted(accepted.items()):
        needs = [need for need in item.needs if need in accepted and not changed.isdisjoint((address, need))]
        task = item.content.manifest if needs and not item.deleting else None
        if not isinstance(task, Task) or (isinstance(task, Job) and task.runs_on):
            continue
        own = {cloud for candidate in task.resources.candidates for cloud in clouds_of(session, candidate.infra)}
        for need in needs:
            theirs = {cloud for cloud, _, role, _ in _listeners(session, accepted[need]) if role != "replica"}
            for cloud in sorted(theirs & firewalls.keys()):
                if shut_out := [each for each in sorted(own) if firewalls[cloud].closed_ports(each)]:
                    yield (
                        f"{address} cannot reach the ports of {need} from {shut_out[0]}. "
                        f"Run it on {cloud} too, or add its address to `providers.{cloud}.ports_from`."
                    )
