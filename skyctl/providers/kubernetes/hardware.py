"""What a cluster's nodes offer, read from their labels. Pure."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from skyctl.model.capacity import Capacity, Gpu

GPU_RESOURCE = "nvidia.com/gpu"
GPU_LABELS = (
    "skypilot.co/accelerator",
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
)
_MEMORY_LABELS = ("nvidia.com/gpu.memory", "karpenter.k8s.aws/instance-gpu-memory")  # MiB
_SCALES = (
    {"m": 1e-3, "": 1.0}
    | {p: 1000.0 ** (n + 1) for n, p in enumerate("kMGTPE")}
    | {f"{p}i": 1024.0 ** (n + 1) for n, p in enumerate("KMGTPE")}
)


@dataclass(frozen=True, slots=True)
class Shape:
    capacity: Capacity
    gpu_label: str = ""  # the label whose value is the GPUs' name


def quantity(text: str) -> float:
    match = re.fullmatch(r"([0-9.]+(?:e[0-9]+)?)([a-zA-Z]*)", text)
    return float(match[1]) * _SCALES.get(match[2], 1) if match else 0


def shapes_of(nodes: Iterable[dict[str, Any]]) -> list[Shape]:
    """Each distinct shape. A cordoned node counts, as it will be back: a task should wait for it, not be refused."""
    return list(dict.fromkeys(shape for node in nodes for shape in _shapes(node)))


def _shapes(node: dict[str, Any]) -> Iterator[Shape]:
    labels, has = node["metadata"].get("labels") or {}, node.get("status", {}).get("allocatable") or {}
    cpus, memory = quantity(has.get("cpu", "0")), quantity(has.get("memory", "0")) / 1024**3
    count = int(quantity(has.get(GPU_RESOURCE, "0")))
    label = next((key for key in GPU_LABELS if labels.get(key)), "")
    name = labels.get(label, "GPU")
    stated = next((int(labels[key]) / 1024 for key in _MEMORY_LABELS if labels.get(key, "").isdigit()), None)
    in_name = re.search(r"([0-9]+)GB", name, re.IGNORECASE)
    size = stated or (float(in_name[1]) if in_name else None)
    yield Shape(
        Capacity(cpus, memory, tuple(Gpu(str(index), name, size) for index in range(count))), label if count else ""
    )
