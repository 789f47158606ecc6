"""Asks `nvidia-smi` for GPUs, and reads its answer."""

import csv

from skyctl.model.capacity import Gpu

QUERY = ("--query-gpu=index,name,memory.total,uuid", "--format=csv,noheader,nounits")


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
