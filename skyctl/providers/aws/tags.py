"""What skyctl writes on the things that it makes."""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from skyctl.model.codec import encode
from skyctl.model.provider import Declined
from skyctl.model.unit import AnyUnit, Phase, Unit, VolumeUnit, decode_unit
from skyctl.providers.aws.api import Json

PROJECT = "skyctl:project"
WORKSPACE = "skyctl:workspace"
ADDRESS = "skyctl:address"
UNIT = "skyctl:unit"
TOKEN = "skyctl:token"
HOST_KEY = "skyctl:host-key"  # written before its first run, so that one without it has run nothing
HALTED = "skyctl:halted"  # why it had stopped, from when it is started until it is put to work
AUTOSTOP = "skyctl:autostop"  # the signature of its settings, then `down` or `stop`
STARTED = "skyctl:started"  # when skyctl last put it to work. A later start is EC2's or a person's.
RANK = "skyctl:rank"  # on one that took the place of a lost node
PEERS = "skyctl:peers"  # on the security groups of one workspace
KEPT = "skyctl:kept"  # on a volume that has outlived its manifest
_RECORD = "skyctl:record-"
_LONGEST_VALUE = 256

Tags = dict[str, str]


def read(thing: Json) -> Tags:
    return {tag["Key"]: tag["Value"] for tag in thing.get("Tags", ())}


def listed(tags: Mapping[str, str]) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def specified(tags: Mapping[str, str], *kinds: str) -> list[Json]:
    return [{"ResourceType": kind, "Tags": listed(tags)} for kind in kinds]


def plain(unit: AnyUnit) -> Tags:
    """Those that people and bills read."""
    marks = unit.marks
    labels = unit.labels if isinstance(unit, Unit) else unit.volume.labels if isinstance(unit, VolumeUnit) else {}
    if taken := [key for key in labels if key.startswith("skyctl:")]:
        raise Declined(f"the label `{taken[0]}` is skyctl's own", "Rename it.")
    owner = {PROJECT: marks.project, WORKSPACE: marks.workspace, ADDRESS: marks.address}
    return {"Name": f"skyctl-{unit.id}"} | labels | owner


def marking(unit: AnyUnit) -> Tags:
    """With the unit's whole record, for `state recover`. A task's `config` is free-form, so it stays out."""
    if isinstance(unit, Unit):
        rental = unit.rental and replace(unit.rental, config={})
        unit = replace(unit, nodes=(), endpoints=(), reached_by=(), rental=rental)
    record = encode(replace(unit, phase=Phase.READY))
    packed = base64.b64encode(zlib.compress(record.encode(), 9)).decode()
    pieces = (packed[start : start + _LONGEST_VALUE] for start in range(0, len(packed), _LONGEST_VALUE))
    numbered = {f"{_RECORD}{number:02}": piece for number, piece in enumerate(pieces)}
    return plain(unit) | {UNIT: unit.id, TOKEN: unit.marks.token} | numbered


def remarking(unit: AnyUnit, has: Mapping[str, str]) -> Tags:
    """Replaces the whole record in one call, even with a shorter one."""
    return {key: "" for key in has if key.startswith(_RECORD)} | marking(unit)


def is_mark(key: str) -> bool:
    return key in (UNIT, TOKEN) or key.startswith(_RECORD)


def unit_in(tags: Mapping[str, str]) -> AnyUnit | None:
    unit = _unpacked("".join(value for key, value in sorted(tags.items()) if key.startswith(_RECORD)))
    return unit if unit and unit.marks.token == tags.get(TOKEN) else None


@lru_cache(maxsize=8192)
def _unpacked(packed: str) -> AnyUnit | None:
    try:
        return decode_unit(zlib.decompress(base64.b64decode(packed)))
    except (ValueError, zlib.error):
        return None
