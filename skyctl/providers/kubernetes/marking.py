"""Rewrites the marks on the objects that a sweep reads a unit's record from."""

from dataclasses import replace

from skyctl.model.codec import encode
from skyctl.model.unit import AnyUnit, VolumeUnit
from skyctl.providers.kubernetes import names
from skyctl.providers.kubernetes.site import Site, record_on


def mark(site: Site, unit: AnyUnit) -> None:
    for kind in ("configmaps", "persistentvolumeclaims") if isinstance(unit, VolumeUnit) else ("services",):
        for found in site.api.list(kind, f"{names.UNIT}={unit.id}"):
            if (record := record_on(found)) and record.marks == unit.marks:
                # With the version, a change since the list makes this fail instead of being undone.
                metadata = {"resourceVersion": found["metadata"]["resourceVersion"]}
                metadata["annotations"] = {names.RECORD: encode(replace(record, marks=unit.marks))}
                site.api.patch(kind, found["metadata"]["name"], {"metadata": metadata})
