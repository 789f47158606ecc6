"""What `skyctl check` tries in a region. It makes nothing."""

from collections.abc import Iterator

from skyctl.model.observed import Sweep
from skyctl.model.provider import Check, ProviderError
from skyctl.providers.aws.api import ignoring
from skyctl.providers.aws.images import parameter_for
from skyctl.providers.aws.network import usable_subnets
from skyctl.providers.aws.region import Region
from skyctl.providers.aws.settings import ANYWHERE, AwsSettings


def check_region(region: Region, settings: AwsSettings) -> Iterator[Check]:
    place = f"aws/{region.name}"
    subnets = usable_subnets(region, settings)
    zones = sorted({subnet["AvailabilityZone"] for subnet in subnets})
    if not zones:
        yield Check(place, False, "it has no subnet to use", "Set `providers.aws.vpc` or `providers.aws.subnets`.")
        return
    image = region.read("ssm:GetParameter", Name=parameter_for(is_arm=False, needs_drivers=False))["Parameter"]["Value"]
    try:
        with ignoring("DryRunOperation"):
            region.read(
                "ec2:RunInstances",
                DryRun=True,
                ImageId=image,
                InstanceType="t3.small",
                MinCount=1,
                MaxCount=1,
                SubnetId=subnets[0]["SubnetId"],
            )
    except ProviderError as error:  # a policy may allow the real call, which has tags and another type
        yield Check(place, None, f"a trial launch was refused: {error.cause}", error.fix)
    yield Check(place, True, f"{region.api.caller(region.name)['Arn']}, with subnets in {', '.join(zones)}")


def check_market(sweep: Sweep) -> Iterator[Check]:
    assert sweep.market
    offers, doubts = sweep.market.offers, sweep.market.doubts
    for place, why in doubts:
        yield Check(place, None if offers else False, why)
    for scope in () if doubts else sorted(sweep.scopes - {offer.scope for offer in offers}):
        yield Check(f"aws/{scope.partition('/')[2]}", False, "the catalog has nothing there", "Check `catalog`.")


def check_settings(settings: AwsSettings) -> Iterator[Check]:
    if ANYWHERE in (settings.ports_from or ()) and not settings.use_internal_ips:
        yield Check("aws", None, "tasks' `ports` are open to the internet", "Narrow `providers.aws.ports_from`.")
