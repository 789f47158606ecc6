"""Where something runs: `cloud/region/zone`, with `*` for any part."""

from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from skyctl.errors import did_you_mean
from skyctl.spec.base import invalid, shown, spelled

_SKYPILOT_CLOUDS = (
    "aws azure cudo do fluidstack gcp hyperbolic ibm kubernetes lambda mithril nebius oci paperspace primeintellect "
    "runpod scp seeweb shadeform slurm ssh vast verda vsphere yotta"
)
LOCAL = "local"  # this machine
KUBERNETES = "kubernetes"
CLOUDS = frozenset({LOCAL, *_SKYPILOT_CLOUDS.split()})
PROVIDER_GROUP = "skyctl.providers"


class Infra(NamedTuple):
    cloud: str | None = None
    region: str | None = None
    zone: str | None = None

    def __str__(self) -> str:
        parts = list(self)
        while parts and parts[-1] is None:
            parts.pop()
        return "/".join(part or "*" for part in parts)

    def covers(self, place: "Infra") -> bool:
        return all(wanted in (None, actual) for wanted, actual in zip(self, place, strict=True))

    def under(self, upper: "Infra") -> "Infra":
        """Lays `upper` over this place. If the cloud changes, the region and the zone are dropped."""
        if upper.cloud and self.cloud not in (None, upper.cloud):
            return upper
        return Infra(*(top or bottom for top, bottom in zip(upper, self, strict=True)))


@lru_cache(maxsize=4096)
def split_infra(text: str | None) -> Infra:
    cloud, _, rest = (text or "").partition("/")
    cloud = {"k8s": KUBERNETES}.get(cloud.lower(), cloud.lower())
    # A Kubernetes context may itself hold slashes.
    parts = [cloud, rest] if cloud == KUBERNETES else [cloud, *rest.split("/", 1)]
    return Infra(*(None if part in ("", "*") else part for part in parts))


def is_within(place: str, outer: str) -> bool:
    """Whether `place` is `outer` or a part of it. A Kubernetes context has no parts, whatever slashes it holds."""
    if outer.startswith(f"{KUBERNETES}/"):
        return place == outer
    return f"{place}/".startswith(f"{outer}/")


def check_cloud(cloud: str) -> str:
    if cloud not in CLOUDS:
        from importlib.metadata import entry_points

        known = CLOUDS | entry_points(group=PROVIDER_GROUP).names
        if cloud not in known:
            fix = did_you_mean(cloud, known) or "Use `local`, a cloud that SkyPilot knows, or an installed provider."
            raise invalid(f"`{cloud}` is not a known cloud", fix)
    return cloud


def read_infra(value: Any) -> str | None:
    text = value.strip() if isinstance(value, str) else ""
    infra = split_infra(text)
    if not text or text.startswith("/") or text.endswith("/") or "/" in (infra.zone or ""):
        raise invalid(f"{shown(value)} is not a place", "Write it like `local`, `aws` or `aws/us-east-1/us-east-1a`.")
    if infra.cloud:
        check_cloud(infra.cloud)
    return str(infra) or None


InfraText = Annotated[str | None, spelled(read_infra, str)]
