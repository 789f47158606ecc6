"""The names, labels and annotations on skyctl's objects."""

import hashlib
import re

from skyctl.model.unit import Unit

CONTAINER = "main"
MANAGED = {"app.kubernetes.io/managed-by": "skyctl"}
SELECTOR = "app.kubernetes.io/managed-by=skyctl"
UNIT = "skyctl.dev/unit"  # a label: the unit's id
RECORD = "skyctl.dev/record"  # the unit, with its marks
LAUNCH = "skyctl.dev/launch"  # on the headless Service: what has been started behind it
KEPT = "skyctl.dev/kept-for"  # a label on a claim whose Volume was removed


def object_name(unit_id: str) -> str:
    """A Service's name must start with a letter. With a pod's suffixes this stays under 63 characters."""
    return f"sky-{unit_id}"


def label_value(text: str) -> str:
    """Within a label's limits, and distinct for texts that share a long start."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", ".", text)
    return plain if len(plain) <= 63 else f"{plain[:54]}-{_short_hash(text)}"


def keeper(unit: Unit) -> str:
    """The same for the same Volume, so that a claim which was kept is found again."""
    return _short_hash(f"{unit.marks.project}/{unit.marks.workspace}/{unit.address}", 32)


def _short_hash(text: str, length: int = 8) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]
