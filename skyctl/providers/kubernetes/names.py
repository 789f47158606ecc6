"""The names, labels and annotations on skyctl's objects."""

import hashlib
import re

from skyctl.model.unit import Marks

CONTAINER = "main"
MANAGED = {"app.kubernetes.io/managed-by": "skyctl"}
SELECTOR = "app.kubernetes.io/managed-by=skyctl"
UNIT = "skyctl.dev/unit"  # a label: the unit's id
RECORD = "skyctl.dev/record"  # the unit, with its marks
LAUNCH = "skyctl.dev/launch"  # on the headless Service: what has been started behind it
OWNER = "skyctl.dev/owner"  # on a claim: stays when the claim is kept


def object_name(unit_id: str) -> str:
    """A Service's name must start with a letter. With a pod's suffixes this stays under 63 characters."""
    return f"sky-{unit_id}"


def label_value(text: str) -> str:
    """Within a label's limits, and distinct for texts that share a long start."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", ".", text)
    return plain if len(plain) <= 63 else f"{plain[:54]}-{_short_hash(text)}"


def owner_of(marks: Marks) -> str:
    return f"{marks.project}/{marks.workspace}/{marks.address}"


def claim_name(marks: Marks) -> str:
    """The same for the same Volume, so that one which was kept is found again."""
    slug = re.sub(r"[^a-z0-9]+", "-", marks.address.partition("/")[2].lower())[:50].strip("-")
    return f"{slug}-{_short_hash(owner_of(marks))}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
