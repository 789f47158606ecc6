"""The trials that `matrix` and `num_jobs` make. A trial is named by its values, not by its position."""

import hashlib
import json
import re
from itertools import product
from typing import NamedTuple

from skyctl.spec.models.manifest import Job

_PLAIN_VALUE = re.compile(r"[A-Za-z0-9._+-]+")
_LONGEST_NAME = 80


class Trial(NamedTuple):
    number: int
    values: dict[str, str]
    rank: int


def trials_of(job: Job) -> dict[str, Trial]:
    """A sweep's trials by name, in the order that they start."""
    if not job.is_sweep:
        return {}
    names = sorted(job.matrix)
    every = product(product(*(job.matrix[name] for name in names)), range(job.num_jobs))
    trials = (Trial(at, dict(zip(names, values, strict=True)), rank) for at, (values, rank) in enumerate(every))
    return {_name(trial, job.num_jobs > 1): trial for trial in trials}


def _name(trial: Trial, is_repeated: bool) -> str:
    name = ",".join(f"{key}={value}" for key, value in trial.values.items())
    if len(name) > _LONGEST_NAME or not all(map(_PLAIN_VALUE.fullmatch, trial.values.values())):
        name = hashlib.sha256(json.dumps(trial.values).encode()).hexdigest()[:12]
    return ",".join(filter(None, (name, str(trial.rank) if is_repeated else "")))
