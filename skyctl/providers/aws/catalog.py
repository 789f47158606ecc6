"""What AWS rents out: from a catalog in SkyPilot's CSV format, or else from EC2 itself, which tells no prices."""

import csv
import hashlib
import http.client
import io
import math
import os
import re
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from skyctl.home import skyctl_home
from skyctl.model.capacity import Capacity, Gpu, Market, Offer
from skyctl.model.provider import ProviderError
from skyctl.model.words import age_text

PUBLIC = "https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v8/aws/vms.csv"
_FRESH_SECONDS = 7 * 3600  # as often as it is published
_REREAD_SECONDS = 600
_FETCH_SECONDS = 20
_COLUMNS = ("InstanceType", "vCPUs", "MemoryGiB", "Price", "Region")
_SPECIAL = re.compile(r"a1\.|mac|[a-z]+\d+g[a-z]*\.|.*\.metal")  # Arm, Apple and bare metal
_COSTLY = re.compile(r"[dh]\d|hpc")  # built for disks or for HPC, so with no price their size misleads
_GPU_MEMORY = re.compile(r"SizeInMiB\W+(\d+)")
# EC2 gives both sizes of these one name, and task files do not.
_LARGER_GPUS = {("A100", 81920): "A100-80GB", ("V100", 32768): "V100-32GB"}

Clients = Callable[[str], Any]


class _Type(NamedTuple):
    name: str
    total: Capacity
    is_special: bool
    local_disk: tuple[str, float] | None


_lock = threading.Lock()
_markets: dict[object, tuple[float, Market]] = {}


def market_for(source: str | None, root: Path, scopes: Mapping[str, str], ec2: Clients) -> Market:
    """`source` is a file, a URL or `none`. `scopes` are those of the regions that can be read."""
    if source is None:  # a stand-in for AWS does not charge AWS's prices
        source = "none" if any(map(os.environ.get, ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_EC2"))) else PUBLIC
    is_file = source != "none" and "://" not in source
    file = root / os.path.expanduser(source)
    key = source, root, tuple(scopes.items()), file.stat().st_mtime_ns if is_file and file.exists() else 0
    with _lock:
        if key not in _markets or time.monotonic() - _markets[key][0] > _REREAD_SECONDS:
            market = _from_file(file, source, source, scopes, ec2) if is_file else _from_elsewhere(source, scopes, ec2)
            _markets.clear()
            _markets[key] = time.monotonic(), market
        return _markets[key][1]


def _from_elsewhere(source: str, scopes: Mapping[str, str], ec2: Clients) -> Market:
    why, trouble = "there is no catalog", ""
    if source != "none":
        file = skyctl_home() / "catalogs" / f"aws-{hashlib.sha256(source.encode()).hexdigest()[:12]}.csv"
        trouble = "" if file.exists() and time.time() - file.stat().st_mtime < _FRESH_SECONDS else _fetch(source, file)
        if file.exists():
            name = "SkyPilot's catalog" if source == PUBLIC else "the catalog"
            age = f"fetched {age_text(time.time() - file.stat().st_mtime)} ago" + (f" ({trouble})" if trouble else "")
            return _from_file(file, str(file), f"{name}, {age}", scopes, ec2)
        why = trouble
    offers = (offer for region, scope in scopes.items() for offer in _described(ec2(region), region, scope))
    # The next fetch may work, so a task that needs a price must wait, and not fail.
    return Market(tuple(offers), f"AWS prices are unknown, as {why}", (("aws", trouble),) if trouble else ())


def _fetch(url: str, file: Path) -> str:
    """Why it could not, if so. What is there stays unless a whole catalog came."""
    draft = file.with_suffix(f".{os.getpid()}")
    try:
        with urllib.request.urlopen(url, timeout=_FETCH_SECONDS) as reply:
            data = reply.read()
        list(_rows(data.decode("utf-8-sig"), "it"))
        file.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(data)
        draft.replace(file)
    except (OSError, ValueError, http.client.HTTPException, ProviderError) as error:
        return f"the catalog could not be fetched: {getattr(error, 'reason', error)}"
    return ""


def _rows(text: str, label: str) -> Iterator[tuple[int, dict[str, str]]]:
    reader = csv.DictReader(io.StringIO(text, newline=""), restval="")
    try:
        if missing := [name for name in _COLUMNS if name not in (reader.fieldnames or ())]:
            raise ProviderError(f"{label}:1: there is no column {missing[0]}", "Use the format of SkyPilot's vms.csv.")
        for row in reader:
            yield reader.line_num, row
        if reader.line_num < 2:
            raise ProviderError(f"{label} lists no machines", "Use the format of SkyPilot's vms.csv.")
    except csv.Error as error:
        raise ProviderError(f"{label}:{reader.line_num}: {error}", "Correct that line.") from None


def _from_file(file: Path, label: str, origin: str, scopes: Mapping[str, str], ec2: Clients) -> Market:
    try:
        text = file.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise ProviderError(f"cannot read the catalog {label}: {error.strerror}", "Check `catalog`.") from None
    zones: dict[str, dict[str, str]] = {}
    offers: list[Offer] = []
    for line, row in _rows(text, label):
        region, zone = row["Region"], row.get("AvailabilityZone", "")
        if region not in scopes or not row["InstanceType"]:
            continue
        try:
            kind, prices = _listed_type(row), [(_number(row["Price"]), False), (_number(row.get("SpotPrice")), True)]
        except ValueError as error:
            raise ProviderError(f"{label}:{line}: {error}", "Correct that line.") from None
        places = [zone]
        # The public catalog has zones' ids, as their names differ from one account to the next.
        if not zone.startswith(region):
            if region not in zones:
                zones[region] = _zones(ec2(region))
            places = [name for key, name in zones[region].items() if zone in ("", key)]
        offers += (
            _offer(kind, f"{region}/{place}", scopes[region], price or None, is_spot)
            for place in places
            for price, is_spot in prices
            if price is not None
        )
    return Market(tuple(offers), f"AWS prices are from {origin}")


def _number(text: str | None) -> float | None:
    if not (text and text.strip()):
        return None
    with suppress(ValueError):
        if 0 <= (number := float(text)) < math.inf:
            return number
    raise ValueError(f"`{text}` is not an amount")


def _listed_type(row: Mapping[str, str]) -> _Type:
    name, count = row["InstanceType"], _number(row.get("AcceleratorCount")) or 0
    memory = _GPU_MEMORY.search(row.get("GpuInfo", ""))
    gpus = _gpus(row.get("AcceleratorName", ""), math.ceil(count), int(memory[1]) if memory else None)
    size = (_number(row.get("LocalDiskSize")) or 0) * (_number(row.get("LocalDiskCount")) or 1)
    disk = ("nvme" if row.get("NVMeSupported", "").lower() == "true" else "ssd", size) if size else None
    is_special = bool(_SPECIAL.match(name) or count % 1) or "arm" in row.get("Arch", "")
    return _Type(name, Capacity(_number(row["vCPUs"]) or 0, _number(row["MemoryGiB"]) or 0, gpus), is_special, disk)


def _gpus(name: str, count: int, mebibytes: int | None) -> tuple[Gpu, ...]:
    return tuple(
        Gpu(str(index), name, mebibytes and mebibytes / 1024) for index in range(min(count, 64) if name else 0)
    )


def _offer(kind: _Type, place: str, scope: str, price: float | None, is_spot: bool) -> Offer:
    return Offer(
        "aws",
        f"aws/{place}",
        scope,
        kind.total,
        kind.total,
        hourly_cost=price,
        schedules_itself=True,
        runs_images=True,
        has_volumes=True,
        instance_type=kind.name,
        is_spot=is_spot,
        is_special=kind.is_special,
        local_disk=kind.local_disk,
        resizes=not is_spot,
    )


def _zones(client: Any) -> dict[str, str]:
    found = client.describe_availability_zones()["AvailabilityZones"]
    usable = (zone for zone in found if zone.get("ZoneType", "availability-zone") == "availability-zone")
    return {zone["ZoneId"]: zone["ZoneName"] for zone in usable}


def _described(client: Any, region: str, scope: str) -> Iterator[Offer]:
    pages = client.get_paginator("describe_instance_types").paginate(PaginationConfig={"PageSize": 100})
    facts = {item["InstanceType"]: item for page in pages for item in page["InstanceTypes"]}
    kinds = {name: _described_type(item) for name, item in facts.items()}
    zones = set(_zones(client).values())
    pages = client.get_paginator("describe_instance_type_offerings").paginate(LocationType="availability-zone")
    offered = ((item["InstanceType"], item["Location"]) for page in pages for item in page["InstanceTypeOfferings"])
    for name, zone in sorted(offered):  # the first of a size is chosen, and `m5` is cheaper than `m5dn`
        for usage in facts[name]["SupportedUsageClasses"] if name in facts and zone in zones else ():
            if usage in ("on-demand", "spot"):
                yield _offer(kinds[name], f"{region}/{zone}", scope, None, usage == "spot")


def _described_type(item: Mapping[str, Any]) -> _Type:
    gpu: Mapping[str, Any] = next(iter(item.get("GpuInfo", {}).get("Gpus", ())), {})
    name, mebibytes = gpu.get("Name", ""), gpu.get("MemoryInfo", {}).get("SizeInMiB")
    gpus = _gpus(_LARGER_GPUS.get((name, mebibytes), name), gpu.get("Count", 0), mebibytes)
    storage = item.get("InstanceStorageInfo", {})
    kind = "ssd" if storage.get("NvmeSupport", "unsupported") == "unsupported" else "nvme"
    has_other_chips = any(
        key in item for key in ("InferenceAcceleratorInfo", "NeuronInfo", "FpgaInfo", "MediaAcceleratorInfo")
    )
    is_usual = gpus or (item.get("CurrentGeneration", True) and not _COSTLY.match(item["InstanceType"]))
    is_special = bool(_SPECIAL.match(item["InstanceType"]) or has_other_chips or (gpu and not gpus) or not is_usual)
    total = Capacity(item["VCpuInfo"]["DefaultVCpus"], item["MemoryInfo"]["SizeInMiB"] / 1024, gpus)
    disk = (kind, storage["TotalSizeInGB"]) if storage.get("TotalSizeInGB") else None
    return _Type(item["InstanceType"], total, is_special, disk)
