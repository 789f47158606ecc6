"""The planner: desired, accepted and observed go in, and changes come out. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter

from skyctl.errors import SkyctlError
from skyctl.model.change import Action, Change
from skyctl.model.member import top_of
from skyctl.model.observed import View
from skyctl.model.resource import Accepted, Resource
from skyctl.model.unit import Unit
from skyctl.model.world import World
from skyctl.placement.allocate import take
from skyctl.placement.fit import may_go_to
from skyctl.placement.requests import FreeCapacity, Impossible
from skyctl.placement.resize import resize_request
from skyctl.reconcile.kinds.shared.specs import has_members, is_scheduled, version_of
from skyctl.reconcile.kinds.shared.units import is_vanished
from skyctl.reconcile.plan.compare import (
    Comparison,
    Impact,
    changes_only_resources,
    compare,
    hardware_digest,
    identity_of,
)
from skyctl.reconcile.plan.diff import ReadTree, stated_fields
from skyctl.reconcile.plan.disruption import (
    disruption_of,
    disruption_of_members,
    disruption_of_repair,
    disruption_of_resize,
    may_queue_without_nodes,
    new_trials,
)
from skyctl.reconcile.plan.drift import drift_of
from skyctl.reconcile.request.request import Desired, Request
from skyctl.reconcile.request.targets import selected


def plan_changes(
    request: Request,
    world: World,
    views: Mapping[str, View],
    read_tree: ReadTree,
    now: float,
    capacity: FreeCapacity | None = None,
) -> list[Change]:
    """In the order that they take effect. Raises SkyctlError for what must not be done without a further word."""
    planner = _Planner(request, world, views, read_tree, now, capacity or FreeCapacity([], ()))
    chosen = selected(request, world)
    changes = []
    if spared := set(request.spared):
        spared |= {key for key, item in request.desired.items() if item.renamed_from in spared}
        chosen = (chosen or {*request.desired, *world.resources}) - spared
    for batch in _in_order({key: item for key, item in request.desired.items() if chosen is None or key in chosen}):
        changes += planner.converge(batch)
    moved = {change.moved_from for change in changes}
    removed = [
        resource
        for address, resource in sorted(world.tops.items())
        if top_of(address) not in request.desired
        and address not in moved
        and (chosen is None or address in chosen)
        and (request.destroy or resource.accepted.deleting or not resource.accepted.one_off)
        and request.prunes
    ]
    if not (request.desired or request.destroy or request.allow_empty) and any(
        not r.accepted.deleting for r in removed
    ):
        cause = f"the project has no manifests, so this would delete everything ({len(removed)} in all)"
        raise SkyctlError(cause, "If that is meant, pass --allow-empty, or run `skyctl destroy`.")
    changes += map(planner.delete, removed)
    if planner.protected:
        cause = "\n".join(planner.protected)
        fix = "To lift it, apply the manifest with `lifecycle.prevent_destroy: false` and no other change."
        raise SkyctlError(cause, fix)
    return changes


def _goes_back(cluster: Resource, unit: Unit, result: Comparison) -> bool:
    is_kept = unit.hardware != cluster.accepted.hardware and not unit.is_leaving
    return result.impact is Impact.REBUILD and is_kept and hardware_digest(result.content) == cluster.accepted.replaces


def _with_kept_nodes(after: Accepted, old: Resource, units: Sequence[Unit], result: Comparison) -> Accepted:
    """For a Cluster whose nodes are replaced, or were going to be."""
    made_for = [unit.hardware for unit in units]
    if result.reverts:
        return replace(after, hardware=min(made_for))
    was_pending = min(made_for) != old.accepted.hardware
    if result.impact is not Impact.REBUILD:
        return replace(after, replaces=old.accepted.replaces if was_pending else "")
    replaces = old.accepted.replaces if was_pending else hardware_digest(old.accepted.content)
    return replace(after, hardware=max(after.hardware, max(made_for) + 1), replaces=replaces)


def _goes_down_when_idle(cluster: Accepted) -> bool:
    autostop = cluster.content.task.resources.candidates[0].autostop
    return autostop is not None and autostop.down


def _in_order(desired: Mapping[str, Desired]) -> Iterator[list[str]]:
    """Dependencies first. The Jobs of a group come as one batch."""
    batches = defaultdict(list)
    key_of = {address: item.group or address for address, item in desired.items()}
    edges: dict[str, list[str]] = defaultdict(list)
    for address in sorted(desired):
        batches[key_of[address]].append(address)
        edges[key_of[address]] += (key_of[need] for need in desired[address].needs if need in key_of)
    return (batches[key] for key in TopologicalSorter(edges).static_order())


@dataclass
class _Planner:
    request: Request
    world: World
    views: Mapping[str, View]
    read_tree: ReadTree
    now: float
    capacity: FreeCapacity
    identities: dict[str, str] = field(default_factory=dict)
    patient: set[str] = field(default_factory=set)  # re-run Jobs whose change lets a running attempt end
    renamed: dict[str, str] = field(default_factory=dict)  # in this plan
    protected: list[str] = field(default_factory=list)

    def converge(self, batch: list[str]) -> list[Change]:
        olds = {address: self._accepted_as(address) for address in batch}
        compared = {address: self._compare(address, old) for address, old in olds.items() if old}
        restarting = [key for key in batch if key not in compared or compared[key].impact >= Impact.RERUN]
        changes = []
        for address, old in olds.items():
            if old is None:
                changes.append(self._create(address))
                continue
            result = compared[address]
            if restarting and address not in restarting:
                content, why = self.request.desired[address].content, f"it starts together with {restarting[0]}"
                interrupts = any(key not in compared or compared[key].interrupts for key in restarting)
                result = Comparison(Impact.RERUN, content, (why,), result.diff, interrupts)
            if change := self._alter(address, old, result):
                changes.append(change)
        return changes

    def _accepted_as(self, address: str) -> Resource | None:
        desired = self.request.desired[address]
        old = self.world.resources.get(address) or self.world.resources.get(desired.renamed_from or "")
        if old and not old.accepted.deleting and old.accepted.one_off != desired.one_off:
            if desired.one_off:
                raise SkyctlError(f"{old.address} belongs to a manifest", "Choose another name with --name.")
            raise SkyctlError(
                f"{address} is in use by a one-off", f"Run `skyctl down {address}`, or rename the manifest."
            )
        return None if old is None or old.accepted.deleting else old

    def _upstream(self, address: str) -> dict[str, str]:
        needs = self.request.desired[address].needs if address.startswith("job/") else ()
        return {need: self._identity(need) for need in needs if need.startswith("job/")}

    def _identity(self, address: str) -> str:
        if address in self.identities:
            return self.identities[address]
        if address not in self.world.resources:  # only a one-off can name what has not been checked
            raise SkyctlError(f"there is no {address} in state", "Apply it first.")
        return self.world.resources[address].accepted.identity

    def _compare(self, address: str, old: Resource) -> Comparison:
        desired = self.request.desired[address]
        unit = self.world.unit_of(old.address)
        result = compare(old.kind, old.accepted.content, desired, self.read_tree, unit, self.renamed)
        if old.kind == "cluster" and unit and _goes_back(old, unit, result):
            result = replace(result, impact=Impact.RERUN, reverts=True)
        elif old.kind == "cluster" and unit and self._can_resize(old, unit, result):
            result = replace(result, impact=Impact.RERUN, resizes=True)
        if address in self.request.replace:
            impact = Impact.REBUILD if old.kind in ("cluster", "volume") else Impact.RERUN
            why = "it is run again" if desired.one_off else "--replace asks for it"
            renews = has_members(desired.content)
            return Comparison(impact, desired.content, (why,), result.diff, True, renews, result.restarts_gateway)
        if named := self._retired(address):
            reason = (
                f"--replace names {'replica' if old.kind == 'service' else 'worker'} {' and '.join(map(str, named))}"
            )
            result = replace(result, impact=max(result.impact, Impact.AMEND), reasons=(*result.reasons, reason))
        upstream, before = self._upstream(address), old.accepted.upstream
        if sorted(upstream.values()) != sorted(before.values()):
            known = set(before.values())
            changed = [need for need, identity in upstream.items() if identity not in known and need in before]
            reason = f"it depends on {', '.join(changed)}, which changed" if changed else "the Jobs before it changed"
            reasons = (*result.reasons, reason) if result.impact is Impact.RERUN else (reason,)
            interrupts = result.interrupts or not (changed and self.patient.issuperset(changed))
            result = Comparison(Impact.RERUN, desired.content, reasons, result.diff, interrupts)
        if result.impact is Impact.RERUN and (forced := desired.content.manifest.lifecycle.on_change):
            result = replace(result, interrupts=forced == "replace")
        return result

    def _can_resize(self, old: Resource, unit: Unit, result: Comparison) -> bool:
        """A provider that cannot be read is given the benefit of the doubt, so that an outage costs no disk."""
        is_kept = unit.used and unit.hardware == old.accepted.hardware and not unit.is_leaving
        if not (result.impact is Impact.REBUILD and is_kept and changes_only_resources(result)):
            return False
        task = result.content.task
        may_stay = any(
            may_go_to(candidate, unit.infra, self.capacity.unnamed) for candidate in task.resources.candidates
        )
        return may_stay and not isinstance(take(resize_request(task, unit), self.capacity.idle()), Impossible)

    def _retired(self, address: str) -> tuple[int, ...]:
        named = (key.rpartition("/") for key in self.request.replace)
        return tuple(sorted(int(number) for owner, _, number in named if owner == address))

    def _fresh(self, address: str, result: Comparison, before: Accepted | None) -> Accepted:
        """A new generation. Accepting gives it a task id."""
        desired, upstream = self.request.desired[address], self._upstream(address)
        identity = self.identities[address] = identity_of(result.content, upstream)
        after = Accepted(
            result.content,
            desired.needs,
            identity,
            upstream,
            group=desired.group,
            one_off=desired.one_off,
            pipeline=desired.pipeline,
        )
        if before is None:
            return replace(after, version=version_of(result.content, upstream, after.hardware))
        generation, hardware = (
            before.generation + 1,
            before.hardware + (result.impact is Impact.REBUILD or result.renews),
        )
        is_amended = result.impact is Impact.AMEND
        return replace(
            after,
            generation=generation,
            stop_before=generation if result.interrupts else before.stop_before,
            hardware=hardware,
            resized_at=generation if result.resizes else before.resized_at,
            version=before.version if is_amended else version_of(result.content, upstream, hardware),
            retired=tuple(sorted({*before.retired, *self._retired(address)})) if is_amended else self._retired(address),
            secret_digests=before.secret_digests if is_amended else {},
        )

    def _create(self, address: str) -> Change:
        desired, leaving = self.request.desired[address], self.world.resources.get(address)
        result = Comparison(Impact.REBUILD, desired.content, interrupts=True)
        after = self._fresh(address, result, leaving.accepted if leaving else None)
        return Change(address, Action.CREATE, "it is new", after, diff=tuple(stated_fields(desired.content)))

    def _alter(self, address: str, old: Resource, result: Comparison) -> Change | None:
        moved_from = old.address if old.address != address else None
        self.renamed |= {moved_from: address} if moved_from else {}
        reasons = [f"renamed from {moved_from}", *result.reasons] if moved_from else list(result.reasons)
        disruption = disruption_of(old, result.impact, result.interrupts, self.world, self.views, self.now)
        units = self.world.units_of(old.address)
        is_used = old.kind == "cluster" and any(unit.used for unit in units)
        loses_data = is_used and result.impact is Impact.REBUILD
        if result.resizes:
            disruption = disruption_of_resize(old, self.world, self.views, self.now)
        elif loses_data and may_queue_without_nodes(result.content.task, self.capacity):
            disruption += "; its old nodes may go first, and the new ones then have to queue"
        if result.impact >= Impact.RERUN and old.kind == "volume":
            cause = f"{address} cannot be changed that way without losing its data ({'; '.join(result.reasons)})"
            raise SkyctlError(cause, "A Volume can only grow. Add one under another name, and copy the data.")
        if old.kind == "bucket" and self._has_data(old) and any(diff.path == "store" for diff in result.diff):
            raise SkyctlError(f"{address} cannot move to another store", "Add one there, and copy the data.")
        if result.impact >= Impact.AMEND:
            after = self._fresh(address, result, old.accepted)
            after = _with_kept_nodes(after, old, units, result) if is_used else after
            is_in_place = result.impact is Impact.AMEND or (old.kind != "job" and result.impact is Impact.RERUN)
            is_in_place |= is_scheduled(after.content)  # nothing runs until its next tick
            action = Action.UPDATE if is_in_place and address not in self.request.replace else Action.REPLACE
            if old.accepted.version:
                disruption = disruption_of_members(old, after, result, self.world)
                reasons += filter(None, [new_trials(old, after, self.world)])
            self.patient |= set() if result.interrupts else {address}
            if result.impact is Impact.REBUILD:
                self._check_unprotected(old, "replaced, and its disk lost")
        else:
            self.identities[address] = old.accepted.identity
            drift = drift_of(old, self.world, self.views)
            if not (reasons or drift):
                return None
            needs = tuple(result.content.manifest.needs)
            after = replace(old.accepted, content=result.content, needs=needs, upstream=self._upstream(address))
            after = replace(after, pipeline=self.request.desired[address].pipeline)
            action = Action.MOVE if moved_from else Action.UPDATE if reasons else Action.REPAIR
            reasons += [drift] if drift else []
            if old.kind == "cluster" and drift:
                disruption = disruption_of_repair(old, self.world, self.views, self.now)
            elif old.kind == "cluster" and any(diff.path == "stopped" and diff.after for diff in result.diff):
                disruption = disruption_of(old, Impact.RERUN, True, self.world, self.views, self.now)
        if is_used and not loses_data and _goes_down_when_idle(after) and not _goes_down_when_idle(old.accepted):
            disruption, loses_data = "; ".join(filter(None, (disruption, "its disk is lost once it is idle"))), True
        if any(is_vanished(unit, self.views.get(unit.id)) and unit.hardware == after.hardware for unit in units):
            after, loses_data = replace(after, hardware=after.hardware + 1), True
            disruption = "what uses it finds it empty"
        reason = "; ".join(reasons)
        return Change(address, action, reason, after, disruption, result.diff, moved_from, loses_data=loses_data)

    def delete(self, old: Resource) -> Change:
        if old.accepted.deleting:
            reason = "its deletion has not been confirmed yet"
        else:
            self._check_unprotected(old, "deleted")
            reason = "it is being destroyed" if self.request.destroy else "its manifest is gone"
        disruption = disruption_of(old, Impact.REBUILD, True, self.world, self.views, self.now)
        after = replace(old.accepted, deleting=True)
        if old.accepted.version:
            disruption = disruption_of_members(old, after, Comparison(Impact.REBUILD, after.content), self.world)
        action = Action.DELETE
        if old.kind == "volume":
            if user := next((key for key, item in self.request.desired.items() if old.address in item.needs), None):
                raise SkyctlError(f"{user} mounts {old.address}, which has no manifest", "Put it back, or unmount it.")
            volume = old.accepted.content.manifest
            is_kept = volume.lifecycle.on_delete != "delete" or getattr(volume, "use_existing", False)
            action, disruption = (Action.FORGET, "") if is_kept else (Action.DELETE, "its data is deleted")
        if old.kind == "bucket":
            action, disruption = (
                (Action.DELETE, "its data is deleted") if self._loses_data(old) else (Action.FORGET, "")
            )
        return Change(old.address, action, reason, after, disruption)

    def _has_data(self, bucket: Resource) -> bool:
        return any(unit.scopes for unit in self.world.units_of(bucket.address))

    def _loses_data(self, bucket: Resource) -> bool:
        units = self.world.units_of(bucket.address)
        is_own = any(unit.bucket and unit.bucket.is_own for unit in units)
        if not (is_own and getattr(bucket.accepted.content.manifest, "deletes_data", False)):
            return False
        if user := next((key for key, item in self.request.desired.items() if bucket.address in item.needs), None):
            raise SkyctlError(f"{user} mounts {bucket.address}, which would be deleted", "Put it back, or unmount it.")
        return True

    def _check_unprotected(self, old: Resource, fate: str) -> None:
        if old.accepted.content.manifest.lifecycle.prevent_destroy:
            self.protected.append(f"{old.address} would be {fate}, but it was applied with `prevent_destroy`")
