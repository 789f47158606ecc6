"""Where a Service's ingress goes, if its manifest does not say."""

from collections.abc import Sequence

from skyctl.spec.models.infra import KUBERNETES, split_infra
from skyctl.spec.models.manifest import Service


def replica_clouds(service: Service, unnamed: Sequence[str]) -> set[str]:
    named = (split_infra(candidate.infra).cloud for candidate in service.resources.candidates)
    return {cloud for each in named for cloud in ([each] if each else unnamed)}


def with_ingress_placed(service: Service, unnamed: Sequence[str]) -> Service:
    """In the cluster if its replicas are. The choice is part of the spec, so that the plan shows it."""
    gateway = service.service.gateway
    if gateway.infra or replica_clouds(service, unnamed) != {KUBERNETES}:
        return service
    placed = gateway.model_copy(update={"infra": service.resources.candidates[0].infra or KUBERNETES})
    return service.model_copy(update={"service": service.service.model_copy(update={"gateway": placed})})
