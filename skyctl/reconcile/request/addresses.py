"""Turns what a person typed into addresses."""

from collections.abc import Collection
from dataclasses import replace

from skyctl.errors import NotFound, SkyctlError, did_you_mean
from skyctl.model.kind import Kind, kind_of
from skyctl.model.resource import Resource
from skyctl.model.world import World
from skyctl.reconcile.request.request import Request
from skyctl.reconcile.request.targets import pipelines_in


def find(world: World, text: str) -> Resource:
    """The resource at an address, or with a name that only one has."""
    return world.resources[resolve_address(text, world.resources, "in state")]


def resolve_address(text: str, known: Collection[str], where: str) -> str:
    kind, slash, name = text.partition("/")
    if slash and f"{kind.lower()}/{name}" in known:
        return f"{kind.lower()}/{name}"
    named = sorted(address for address in known if address.partition("/")[2] == text)
    if len(named) == 1:
        return named[0]
    if named:
        raise SkyctlError(f"`{text}` could be {' or '.join(named)}", "Give the whole address.")
    fix = did_you_mean(text if slash else f"job/{text}", known)
    raise NotFound(f"there is no {text} {where}", fix or "`skyctl status` lists what has been applied.")


def resolved(request: Request, world: World, one_off: bool) -> Request:
    """With whole addresses for `--target` and `--replace`."""
    if one_off:
        # A one-off touches nothing else, and a Job that is run again does run again.
        again = [address for address in request.desired if kind_of(address) is Kind.JOB and address in world.resources]
        return replace(request, targets=tuple(request.desired), replace=tuple(again))
    pipelines = pipelines_in(request.desired, world) if request.targets else {}
    known = {*request.desired, *world.tops, *pipelines} if request.targets else set()
    named = (resolve_address(text, known, "in the manifests or in state") for text in request.targets)
    targets = tuple(address for each in named for address in pipelines.get(each, [each]))
    members = {key: item.replica_set.members for key, item in world.resources.items() if item.replica_set}
    replaceable = {
        *request.desired,
        *(f"{key}/{number}" for key in members.keys() & request.desired for number in members[key]),
    }
    if part := next((text for text in request.replace if text.startswith("job/") and text.count("/") > 1), None):
        fix = f"Name the whole Job, or if this has failed, use `skyctl retry {part}`."
        raise SkyctlError(f"--replace cannot name {part}, which is only a part of a Job", fix)
    replaced = tuple(
        resolve_address(
            text, replaceable, "among the replicas and workers" if text.count("/") > 1 else "in the manifests"
        )
        for text in request.replace
    )
    return replace(request, targets=targets, replace=replaced)
