"""The responses of `check` and `offers`."""

from typing_extensions import TypedDict

from skyctl.responses.common import Response


class CheckInfo(TypedDict):
    """`ok` is null for a finding that limits only some features."""

    place: str
    ok: bool | None
    finding: str
    fix: str


class CheckResponse(Response):
    checks: list[CheckInfo]


class HardwareInfo(TypedDict):
    """`memory` is in GB, and `accelerators` has a count for each type."""

    cpus: float
    memory: float
    accelerators: dict[str, int]


class OfferInfo(HardwareInfo):
    """A machine. `free` is null where the provider does its own scheduling."""

    infra: str
    instance_type: str | None
    spot: bool
    free: HardwareInfo | None
    hourly_cost: float | None


class OffersResponse(Response):
    warnings: list[str]
    origins: list[str]
    offers: list[OfferInfo]
