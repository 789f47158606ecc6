"""What each resource holds now, and what it would hold after a change."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from skyctl.model.capacity import count_gpus
from skyctl.model.change import Action, Change, Placement
from skyctl.model.resource import Accepted, Resource
from skyctl.model.unit import machines_in
from skyctl.model.world import World
from skyctl.placement.allocate import take
from skyctl.placement.choices import choice_of, runners_up
from skyctl.placement.requests import CapacityRequest, FreeCapacity, Machine
from skyctl.placement.resize import resize_request
from skyctl.placement.sizes import size_range
from skyctl.reconcile.kinds.shared import autoscale, specs
from skyctl.spec.models.manifest import Cluster, Job, Pool, Service, Task

# More units than this are taken to cost what these do.
_PLACED = 64


@dataclass(frozen=True)
class Use:
    """What one resource holds."""

    units: int = 0
    hourly_cost: float | None = None
    gpus: int = 0
    placement: Placement | None = None


def held_by(resource: Resource, world: World) -> Use:
    billed = [unit for unit in machines_in(world.units_under(resource.address)) if unit.is_costing and unit.is_billed]
    return Use(len(billed), _sum(unit.hourly_cost for unit in billed), sum(unit.gpu_count for unit in billed))


def _sum(costs: Iterable[float | None]) -> float | None:
    """Unknown if any is, or if there is none."""
    listed = list(costs)
    return round(sum(cost or 0 for cost in listed), 6) if listed and None not in listed else None


def least_units(task: Task) -> int:
    """How many units it starts with. For a Job: how many may run at once."""
    match task:
        case Service() | Pool():
            return size_range(task)[0]
        case Cluster():
            return int(not task.stopped)
        case Job() if not (task.runs_on or task.schedule):
            trials = len(specs.trials_in(task.canonical())) if task.is_sweep else 1
            return min(trials, task.max_parallel or trials)
    return 0


class Estimator:
    def __init__(self, world: World, capacity: FreeCapacity) -> None:
        self._world = world
        self._left = replace(capacity.copy(), budget=None)
        self._idle = self._left.idle()

    def after(self, change: Change, was: Use) -> Use:
        task, old = change.after.content.manifest, self._world.resources.get(change.moved_from or change.address)
        if change.after.deleting or not isinstance(task, Task) or (isinstance(task, Cluster) and task.stopped):
            return Use()
        unit = self._world.unit_of(old.address) if old else None
        if isinstance(task, Cluster) and old and unit and change.action is not Action.REPLACE:
            is_started = change.starts_afresh or any(diff.path == "stopped" for diff in change.diff)
            if not is_started or old.actions.stopped:
                return was
            is_resized = unit.generation < change.after.resized_at
            if is_resized and isinstance(machine := take(resize_request(task, unit), self._idle.copy()), Machine):
                placement = Placement(choice_of(machine), 1, nodes=task.num_nodes)
                return Use(1, machine.hourly_cost, count_gpus(machine.shares), placement)
            return Use(1, unit.hourly_cost, unit.gpu_count)
        if not change.starts_afresh and not (
            isinstance(task, Cluster) and any(d.path == "stopped" for d in change.diff)
        ):
            return was
        is_resized = (
            old is not None and old.accepted.version == change.after.version and not isinstance(task, Job | Cluster)
        )
        if is_resized and was.units and (count := self._size(old, task)) <= was.units:
            return scaled(was, count)
        return self.of(change.after, self._size(old, task))

    def _size(self, old: Resource | None, task: Task) -> int:
        """An autoscaled one keeps the size that it has reached."""
        target = old.replica_set.scale.target if old and old.replica_set else 0
        target += task.service.replica_policy.num_overprovision if isinstance(task, Service) else 0
        return max(least_units(task), min(target, size_range(task)[1]))

    def of(self, accepted: Accepted, count: int) -> Use:
        content, task = accepted.content, accepted.content.task
        wanted = [task] * min(max(count, 1), _PLACED)
        if isinstance(task, Service) and count:
            spot = autoscale.spot_split(task.service.replica_policy, len(wanted), len(wanted))[0]
            wanted[spot:] = [specs.member_content(content, is_on_demand=True).task] * (len(wanted) - spot)
        machines = [] if isinstance(task, Job) and task.runs_on else [self._place(each, bool(count)) for each in wanted]
        if not machines or None in machines:
            return Use(count)
        placed = [machine for machine in machines if machine]
        gpus = count_gpus(share for machine in placed for share in machine.shares)
        use = scaled(Use(len(placed), _sum(machine.hourly_cost for machine in placed), gpus), count)
        tally = Counter(map(choice_of, placed))
        shares = [Placement(each, n * count // len(placed), nodes=task.num_nodes) for each, n in tally.items()]
        placement = replace(
            shares[0],
            count=count - sum(other.count for other in shares[1:]),
            runners_up=tuple(choice for choice in runners_up(placed[0]) if choice not in tally),
            others=tuple(shares[1:]),
        )
        if isinstance(task, Service) and task.service.gateway_kind:
            gateway = self._place(specs.ingress_content(content).task, is_taken=False, is_overhead=True)
            if gateway and gateway.offers[0].instance_type:
                use = replace(use, hourly_cost=_sum([gateway.hourly_cost, *[use.hourly_cost] * bool(count)]))
                placement = replace(placement, gateway=choice_of(gateway))
        return replace(use, placement=placement)

    def _place(self, task: Task, is_taken: bool, is_overhead: bool = False) -> Machine | None:
        request = CapacityRequest.of(
            task, [unit for address in task.volume_addresses for unit in self._world.units_of(address)]
        )
        request = replace(request, is_overhead=is_overhead)
        if isinstance(task, Service) and any(candidate.use_spot for candidate in task.resources.candidates):
            request = replace(request, apart_from=task.address)
        answer = take(request, self._left if is_taken else self._left.copy())
        if not isinstance(answer, Machine):  # it waits, and then goes where it would with nothing else there
            answer = take(request, self._idle.copy())
        return answer if isinstance(answer, Machine) else None


def scaled(use: Use, count: int) -> Use:
    cost = None if use.hourly_cost is None or not count else round(use.hourly_cost * count / use.units, 6)
    return Use(count, cost, round(use.gpus * count / use.units))
