"""How many units a task asks for."""

from skyctl.spec.models.manifest import Pool, Service, Task


def size_range(task: Task) -> tuple[int, int]:
    """The fewest and the most units that a task has while it is up."""
    if isinstance(task, Service):
        policy = task.service.replica_policy
        return policy.min_replicas + policy.num_overprovision, policy.most + policy.num_overprovision
    return (task.pool.least, task.pool.most) if isinstance(task, Pool) else (1, 1)
