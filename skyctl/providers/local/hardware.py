"""What this machine has, as far as this process may use it."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from skyctl.model.capacity import Gpu
from skyctl.model.provider import ProviderError
from skyctl.providers import nvidia
from skyctl.providers.disk import PROBE_BYTES, Space

_GB = 1024**3
_PROC_CGROUP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def cpus() -> float:
    limits: list[float] = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroups("cpu"):
        quota = _numbers(folder / "cpu.max") or [
            *_numbers(folder / "cpu.cfs_quota_us"),
            *_numbers(folder / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and quota[0] > 0:
            limits.append(quota[0] / quota[1])
    return min(limits)


def memory() -> float:
    limits = [psutil.virtual_memory().total]
    for folder in _cgroups("memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits) / _GB


def has_fuse() -> bool | None:
    if sys.platform != "linux":
        return None
    return os.access("/dev/fuse", os.R_OK | os.W_OK) and shutil.which("fusermount3") is not None


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and each above it, in either version: a limit on any of them holds."""
    with suppress(OSError):
        for line in _PROC_CGROUP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (_CGROUPS / controllers / part for part in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    try:
        return [int(word) for word in file.read_text().split()]
    except (OSError, ValueError):  # `max` is no limit
        return []


def space(folder: Path) -> Space:
    """Of the disk that holds a folder, or would hold it. Nothing is left there."""
    existing = next(path for path in (folder, *folder.parents) if os.path.isdir(path))
    try:
        with tempfile.TemporaryFile(dir=existing) as trial:
            trial.write(os.urandom(PROBE_BYTES))
        usage = shutil.disk_usage(existing)
    except OSError as error:
        return Space(0, error.strerror or "a write failed")
    return Space(usage.free if usage.total else float("inf"))


def gpu_rows() -> str:
    return _nvidia_smi(nvidia.QUERY)


def gpus(rows: str) -> tuple[Gpu, ...]:
    return nvidia.read_gpus(rows, os.environ.get("CUDA_VISIBLE_DEVICES"))


def gpus_in_use(rows: str) -> frozenset[str]:
    with suppress(ProviderError):
        return nvidia.read_in_use(_nvidia_smi(nvidia.USE_QUERY).splitlines(), rows)
    return frozenset()


def _nvidia_smi(arguments: Sequence[str]) -> str:
    program = shutil.which("nvidia-smi")
    if program is None:
        return ""
    query = [program, *arguments]
    try:
        reply = subprocess.run(query, capture_output=True, text=True, timeout=30, stdin=subprocess.DEVNULL, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ProviderError(f"nvidia-smi could not be run: {error}") from None
    if reply.returncode:
        raise ProviderError(f"nvidia-smi failed: {(reply.stderr or reply.stdout).strip().partition(chr(10))[0]}")
    return reply.stdout
