"""The variables that tell a run where its dependencies are."""

import re

from skyctl.model.kind import Kind, kind_of
from skyctl.model.resource import Resource
from skyctl.model.unit import Unit
from skyctl.model.world import World


def links_for(resource: Resource, unit: Unit, world: World) -> dict[str, str]:
    links = {}
    for address in resource.accepted.needs:
        other, prefix = world.resources.get(address), "SKYCTL_" + re.sub(r"[^A-Z0-9]", "_", address.upper())
        if other and other.replica_set and (endpoints := other.replica_set.endpoints):
            own_endpoints = world.units_of(f"{address}/endpoint")
            is_neighbour = any(endpoint.scopes[0] in unit.scopes for endpoint in own_endpoints)
            links[f"{prefix}_ENDPOINT"] = endpoints[-1 if is_neighbour else 0]
        elif kind_of(address) is Kind.CLUSTER and (addresses := _addresses(address, world)):
            links |= {f"{prefix}_IPS": "\n".join(addresses), f"{prefix}_HEAD_IP": addresses[0]}
    return links


def _addresses(cluster: str, world: World) -> list[str]:
    return [node.address for unit in world.machines_of(cluster) for node in unit.nodes]
