"""Volumes as PersistentVolumeClaims.

A claim that skyctl makes carries the unit's record. A borrowed one is never touched: a ConfigMap stands for it.
"""

from skyctl.model.provider import ProviderError
from skyctl.model.unit import Unit
from skyctl.providers.kubernetes import names
from skyctl.providers.kubernetes.gang import annotation, is_leaving
from skyctl.providers.kubernetes.objects import Objects
from skyctl.providers.kubernetes.site import Site, record_on

_CLAIMS = "persistentvolumeclaims"


def apply_volume(site: Site, unit: Unit) -> None:
    assert unit.volume
    api, objects = site.api, Objects(unit, site.settings)
    name = unit.volume.claim or names.claim_name(unit.marks)
    if unit.volume.is_borrowed:
        if api.get(_CLAIMS, name) is None:
            raise ProviderError(f"there is no claim `{name}` in the namespace {api.namespace}")
        api.put("configmaps", objects.anchor())
        return
    wanted = objects.claim(name)
    if api.create(_CLAIMS, wanted) or (found := api.get(_CLAIMS, name)) is None:
        return
    holder = record_on(found)
    if is_leaving(found):
        raise ProviderError(f"the claim {name} is still being deleted")
    if (holder.marks != unit.marks) if holder else annotation(found, names.OWNER) != names.owner_of(unit.marks):
        raise ProviderError(f"the claim {name} exists, and is someone else's")
    # A claim that was kept is taken back with its data. Only its size and labels can change.
    api.patch(_CLAIMS, name, {"metadata": wanted["metadata"], "spec": {"resources": wanted["spec"]["resources"]}})


def remove_volume(site: Site, unit: Unit) -> None:
    assert unit.volume
    api, volume = site.api, unit.volume
    kind, name = (
        ("configmaps", names.object_name(unit.id))
        if volume.is_borrowed
        else (_CLAIMS, volume.claim or names.claim_name(unit.marks))
    )
    found = api.get(kind, name)
    if found is None or (holder := record_on(found)) is None or holder.marks != unit.marks:
        return
    if volume.is_borrowed or volume.delete_data:
        api.delete(kind, found)
    else:
        metadata = {"labels": dict.fromkeys([*names.MANAGED, names.UNIT]), "annotations": {names.RECORD: None}}
        api.patch(kind, name, {"metadata": metadata})
