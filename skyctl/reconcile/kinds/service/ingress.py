"""A Service's ingress: the members that take its requests, the routes that they get, and the URLs of the Service.

The ingress is a gateway, a provider's own endpoint, or an endpoint that leads to a gateway. Routes are numbered, and
replicas are judged only by a report on the latest, so none is ended before requests have left it.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from skyctl.model.digest import json_digest
from skyctl.model.member import Member, Role
from skyctl.model.old_reasons import found_port_in_use
from skyctl.model.resource import Accepted, Content, Resource, Status, Wait
from skyctl.model.traffic import Backend, Load, Routes, Traffic
from skyctl.model.unit import EndpointUnit, Unit
from skyctl.reconcile.kinds.job import serving
from skyctl.reconcile.kinds.service.endpoint import observed
from skyctl.reconcile.kinds.shared import members, specs
from skyctl.reconcile.kinds.shared.replica_set import ReplicaSet
from skyctl.spec.models.scaling import ServiceSettings
from skyctl.spec.values import seconds_in

_HOLD_SECONDS = 10
# The outcome of a Service whose new ingress did not start, as FAILED is that of one whose new replicas did not.
_BROKEN = Status.FAILED_SETUP


class Ingress:
    def __init__(self, replica_set: ReplicaSet) -> None:
        self._replica_set = replica_set
        self._step = step = replica_set.step
        self._round = f"{step.accepted.generation}.{step.resource.actions.retries}"
        self._take_failures()
        is_admitted = step.record.admitted == step.accepted.version and step.progress.outcome is not _BROKEN
        self._basis = step.accepted if is_admitted else step.record.stable
        if self._basis:
            self._keep(self._basis)

    @property
    def settings(self) -> ServiceSettings:
        return _settings(self._basis or self._step.accepted)

    @property
    def _parts(self) -> list[Resource]:
        found = (members.named(self._step, role) for role in (Role.ENDPOINT, Role.GATEWAY))
        return [part for part in found if part]

    def _take_failures(self) -> None:
        step = self._step
        for part in self._parts:
            member, message = part.accepted.member, part.progress.outcome_message
            if not (part.outcome and member and member.round == self._round) or part.accepted.deleting:
                continue
            is_ours_to_choose = not (self._step.record.endpoints or _settings(step.accepted).gateway.port)
            if found_port_in_use(part.progress) and member.port == step.record.port and is_ours_to_choose:
                step.record = replace(step.record, port=serving.free_port(step))
            else:
                self._replica_set.fail(members.about(part, message), part.progress.outcome_reason, _BROKEN)

    def _keep(self, basis: Accepted) -> None:
        step, settings = self._step, _settings(basis)
        content, gateway = specs.ingress_content(basis.content), members.named(step, Role.GATEWAY)
        if settings.is_in_cluster:
            self._want(*endpoint_for(basis.content))
        elif part := members.named(step, Role.ENDPOINT):
            members.remove(step, part)
        if kind := settings.gateway_kind:
            port = specs.DEFAULT_PORT
            if not settings.is_in_cluster:
                recovered = gateway.accepted.member.port if gateway and gateway.accepted.member else 0
                kept = self._last_served_port if step.progress.outcome is _BROKEN else 0
                port = settings.gateway.port or kept or step.record.port or recovered or serving.free_port(step)
                units = step.world.units_of(gateway.address) if gateway else ()
                step.record = replace(step.record, port=port, host=units[0].scopes[0] if units else step.record.host)
            version = _version([*specs.ingress_facts(basis.content), port])
            self._want(Member(Role.GATEWAY, port=port, is_port_fixed=True, gateway=kind), content, version)
        elif gateway and step.record.bypassed_at and (traffic := self.traffic):
            is_overdue = step.has_passed(step.record.bypassed_at + seconds_in(settings.update.drain))
            if is_overdue or not traffic.loads.get(Role.GATEWAY, Load()).in_flight:
                members.remove(step, gateway)

    @property
    def _last_served_port(self) -> int:
        """Callers still look for it there, after a move to another has failed."""
        return next((int(endpoint.rpartition(":")[2]) for endpoint in self._step.record.endpoints), 0)

    def _want(self, member: Member, content: Content, version: str) -> None:
        step, old = self._step, members.named(self._step, member.role)
        if member.role is Role.GATEWAY and self.settings.is_in_cluster and not self._has_endpoint:
            return  # the gateway is placed beside the endpoint, so it waits for that
        if old and old.accepted.deleting:
            return
        may_retry = old and old.outcome and old.accepted.member and old.accepted.member.round != self._round
        # A secret whose digest state has only now learnt has not been rotated.
        digests, before = members.digests_for(step.accepted, content), old.accepted.secret_digests if old else {}
        is_rotated = any(before.get(name, digest) != digest for name, digest in digests.items())
        if old is None or old.accepted.version != version or may_retry or is_rotated:
            members.make(step, member.role, replace(member, round=self._round), content, version)
        else:
            members.amend(step, old, replace(old.accepted, secret_digests=before | digests))

    @property
    def _has_endpoint(self) -> bool:
        return self._observed(Role.ENDPOINT) is not None

    @property
    def _endpoint_port(self) -> int:
        return _port_in_cluster((self._basis or self._step.accepted).content)

    def _observed(self, role: Role) -> tuple[Unit | EndpointUnit, Traffic] | None:
        part = members.named(self._step, role)
        return observed(self._step, part) if part and part.is_current and not part.accepted.deleting else None

    @property
    def _balancer(self) -> tuple[Unit | EndpointUnit, Traffic] | None:
        """The part that shares requests out among the replicas."""
        return self._observed(Role.GATEWAY if self.settings.gateway_kind else Role.ENDPOINT)

    @property
    def traffic(self) -> Traffic | None:
        """Only a report on the latest routes is one to act on."""
        found = self._balancer
        return found[1] if found and found[1].serial == self._step.record.routes.serial else None

    def publish(self, backends: Sequence[Backend], canary_percent: int) -> None:
        step, settings = self._step, self.settings
        if not (step.record.routes.serial or self._balancer):
            return  # an ingress that state had lost keeps its routes until it and the replicas have been seen again
        policy = settings.replica_policy
        starts_from_zero = policy.autoscales and not (policy.min_replicas or policy.num_overprovision)
        gateway = self._observed(Role.GATEWAY)
        # A gateway that is no longer needed is drained as a replica is.
        is_bypassed = not settings.gateway_kind and members.named(step, Role.GATEWAY) is not None
        step.record = replace(step.record, bypassed_at=(step.record.bypassed_at or step.now) if is_bypassed else 0)
        if is_bypassed and gateway:
            backends = [*backends, _as_backend(gateway[0], weight=0)]
        routes = Routes(
            0,
            tuple(backends),
            settings.load_balancing_policy,
            canary_percent,
            settings.load_balancer.stream_timeout_seconds,
            settings.readiness_probe.initial_delay_seconds if starts_from_zero else _HOLD_SECONDS,
            self._endpoint_port if settings.is_in_cluster else 0,
        )
        step.record = replace(step.record, routes=self._numbered(routes, step.record.routes))
        if not (settings.is_in_cluster and settings.gateway_kind):
            step.record = replace(step.record, entry=None)
        elif gateway and gateway[1].serial:  # it has routes, if only those of a state that was lost
            backend = _as_backend(gateway[0], weight=1)
            step.record = replace(
                step.record, entry=self._numbered(Routes(0, (backend,), port=routes.port), step.record.entry)
            )
        self._note_endpoints()

    def _numbered(self, routes: Routes, old: Routes | None) -> Routes:
        record = self._step.record
        if old and old.serial and replace(routes, serial=old.serial) == old:
            return old
        # One count for both, as an endpoint may be given either. An ingress that state has lost may be further on.
        seen = [found[1].serial for role in (Role.ENDPOINT, Role.GATEWAY) if (found := self._observed(role))]
        return replace(routes, serial=max(record.routes.serial, record.entry.serial if record.entry else 0, *seen) + 1)

    def _note_endpoints(self) -> None:
        settings = self.settings
        if found := self._observed(Role.ENDPOINT if settings.is_in_cluster else Role.GATEWAY):
            unit, listen = found[0], settings.gateway.listen
            host = listen if listen not in (None, "0.0.0.0") else _head_address(unit)
            places = unit.endpoints if settings.is_in_cluster else [f"{host}:{self._step.record.port}"]
            scheme = "https" if settings.tls else "http"
            self._step.record = replace(self._step.record, endpoints=tuple(f"{scheme}://{place}" for place in places))

    def amend_status(self) -> None:
        """Whatever the replicas do, the Service is not at rest until its ingress is."""
        step, progress = self._step, self._step.progress
        parts = [part for part in self._parts if not part.outcome or part.wait is not Wait.NOTHING]
        if not parts or (progress.outcome and not step.record.stable):
            return
        troubled = next((part for part in parts if part.wait is Wait.QUEUE), None)
        status = Status.DEGRADED if step.record.stable else progress.status
        if members.show_blocked_member(step, parts, status):
            return
        if troubled:
            step.set_status(
                status, Wait.QUEUE, members.about(troubled, troubled.progress.message), troubled.progress.reason
            )
        elif not (self.traffic and self._is_open) or any(part.wait is Wait.DRIVER for part in parts):
            is_down = self._balancer is None
            if is_down and not progress.outcome:
                is_meant = step.resource.progress.status is Status.UPDATING or not step.resource.is_current
                status = (
                    Status.STARTING if not step.record.endpoints else Status.UPDATING if is_meant else Status.DEGRADED
                )
                step.set_status(
                    status, Wait.DRIVER, "starting its " + ("gateway" if self.settings.gateway_kind else "endpoint")
                )
            elif progress.status is Status.READY and step.resource.progress.status is Status.UPDATING:
                step.set_status(Status.UPDATING, Wait.DRIVER, step.resource.progress.message)
            step.set_wait(Wait.DRIVER)
        elif step.record.bypassed_at:
            step.set_wait(Wait.DRIVER)

    @property
    def _is_open(self) -> bool:
        """Whether the provider's endpoint leads to the gateway, where there are both."""
        if not (self.settings.is_in_cluster and self.settings.gateway_kind):
            return True
        entry, found = self._step.record.entry, self._observed(Role.ENDPOINT)
        return bool(
            entry and found and found[1].serial == entry.serial and any(x.is_ready for x in found[1].loads.values())
        )


def endpoint_for(service: Content) -> tuple[Member, Content, str]:
    """The provider's own endpoint, with its version."""
    content = specs.ingress_content(service)
    return (
        Member(Role.ENDPOINT, port=_port_in_cluster(service)),
        replace(content, spec=_without_secrets(content.spec)),
        _version([specs.service_in(service).service.gateway.infra]),
    )


def _port_in_cluster(content: Content) -> int:
    service = specs.service_in(content)
    return service.service.gateway.port or service.declared_port or specs.DEFAULT_PORT


def _version(facts: Sequence[object]) -> str:
    return json_digest(facts, 10)


def _head_address(unit: Unit | EndpointUnit) -> str:
    return unit.nodes[0].address if isinstance(unit, Unit) else ""


def _as_backend(gateway: Unit | EndpointUnit, weight: float) -> Backend:
    return Backend(Role.GATEWAY.value, gateway.id, _head_address(gateway), specs.DEFAULT_PORT, None, weight)


def _settings(accepted: Accepted) -> ServiceSettings:
    return specs.service_in(accepted.content).service


def _without_secrets(spec: str) -> str:
    return json.dumps(json.loads(spec) | {"secrets": {}}, sort_keys=True)
