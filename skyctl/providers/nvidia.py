"""Asks `nvidia-smi` for GPUs, and reads its answer."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from skyctl.model.capacity import Capacity, Gpu
from skyctl.model.provider import Check

QUERY = ("--query-gpu=index,name,memory.total,uuid", "--format=csv,noheader,nounits")
USE_QUERY = ("--query-compute-apps=gpu_uuid,used_memory", "--format=csv,noheader,nounits")
_IN_USE_MEBIBYTES = 1024  # a desktop holds less


def read_gpus(reply: str, visible: str | None = None) -> tuple[Gpu, ...]:
    """`visible` narrows them, as CUDA_VISIBLE_DEVICES does."""
    allowed = None if visible is None else [word.strip() for word in visible.split(",")]
    found = []
    for row in csv.reader(reply.splitlines(), skipinitialspace=True):
        index, name, mebibytes, uuid = [*row, "", "", "", ""][:4]
        is_allowed = allowed is None or any(
            word == index or (word[:4] == "GPU-" and uuid.startswith(word)) for word in allowed
        )
        if index.isdigit() and is_allowed:
            found.append(Gpu(index, name, int(mebibytes) / 1024 if mebibytes.isdigit() else None))
    return tuple(found)


def read_in_use(use_rows: Iterable[str], reply: str) -> frozenset[str]:
    """The ids of the GPUs that processes are computing on, from the answers to USE_QUERY and QUERY."""
    used: Counter[str] = Counter()
    for row in csv.reader(use_rows, skipinitialspace=True):
        if len(row) == 2 and row[1].isdigit():
            used[row[0]] += int(row[1])
    rows = csv.reader(reply.splitlines(), skipinitialspace=True)
    return frozenset(row[0] for row in rows if len(row) > 3 and used[row[3]] >= _IN_USE_MEBIBYTES)


def without(free: Capacity, in_use: Collection[str]) -> Capacity:
    return replace(free, gpus=tuple(gpu for gpu in free.gpus if gpu.id not in in_use))


def checks(infra: str, in_use: Collection[str]) -> Iterator[Check]:
    for gpu in sorted(in_use):
        yield Check(infra, None, f"GPU {gpu} is in use by another program, and is given to no task until that ends")
