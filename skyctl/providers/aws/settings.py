"""`providers.aws` in skyctl.yaml."""

from ipaddress import IPv4Network
from typing import Annotated

from pydantic import AfterValidator, Field

from skyctl.spec.base import Model, invalid, spelled
from skyctl.spec.values import Duration, Port, Text, as_list

ANYWHERE = "0.0.0.0/0"
_PRIVATE_RANGES = ["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"]


def _read_range(text: str) -> str:
    try:
        return str(IPv4Network(text))
    except ValueError:
        raise invalid(f"`{text}` is not a range of IPv4 addresses", "Write it like `203.0.113.0/24`.") from None


_Ranges = Annotated[list[Annotated[str, AfterValidator(_read_range)]], spelled(as_list, str | list[str])]
_Region = Annotated[str, Field(pattern=r"^[a-z]{2,4}(-[a-z]+)+-[0-9]+$")]


class AwsSettings(Model):
    regions: list[_Region] = Field(default=[])  # by default, the profile's
    catalog: Text | None = None
    profile: Text | None = None
    account: Annotated[str, Field(pattern=r"^[0-9]{12}$")] | None = None
    vpc: Text | None = None
    subnets: list[Text] = Field(default=[])
    use_internal_ips: bool = False
    ssh_from: Annotated[_Ranges, Field(min_length=1)] = Field(default=[ANYWHERE])
    ports_from: _Ranges | None = None
    ssh_user: Annotated[str, Field(pattern=r"^[a-z_][a-z0-9_-]{0,31}$")] = "ubuntu"
    ssh_port: Port = 22
    ssh_proxy_command: Text | None = None
    instance_profile: Text | None = None
    kms_key: Text | None = None
    stop_after: Duration = "1m"

    @property
    def outside_gateways(self) -> list[str]:
        """Where a gateway on another provider may call replicas from. Its own address is not known."""
        return _PRIVATE_RANGES if self.ports_from is None and self.use_internal_ips else self.ports_from or []
