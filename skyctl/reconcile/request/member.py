"""Which member a command about nodes or logs means, when it is given their owner."""

from skyctl.errors import SkyctlError, did_you_mean
from skyctl.model.kind import Kind
from skyctl.model.member import Role
from skyctl.model.resource import FAILURES, Resource, Status
from skyctl.model.world import World


def trial_of(world: World, sweep: Resource, text: str) -> Resource:
    """By its name, or by as many of its values as tell it from the others."""
    ticks = [member for member in world.members_of(sweep.address) if member.role is Role.TICK]
    sweep = max(ticks, key=lambda tick: tick.address, default=sweep)
    trials = {member.address.rpartition("/")[2]: member for member in world.members_of(sweep.address)}
    if not (trials and sweep.kind is Kind.JOB):
        raise SkyctlError(f"{sweep.address} has no trials", "Leave out --trial.")
    if text in trials:
        return trials[text]
    found = [name for name, trial in trials.items() if {text} <= _facts(trial) or set(text.split(",")) <= _facts(trial)]
    if len(found) == 1:
        return trials[found[0]]
    listed = f"`skyctl status {sweep.address}` lists them."
    if found:
        raise SkyctlError(f"{len(found):,} trials of {sweep.address} have {text}", f"Give more values. {listed}")
    raise SkyctlError(f"{sweep.address} has started no trial {text}", did_you_mean(text, trials) or listed)


def _facts(trial: Resource) -> set[str]:
    member = trial.accepted.member
    return {str(member.rank), *(f"{name}={value}" for name, value in member.values.items())} if member else set()


def telling_member(world: World, owner: Resource, must_be_live: bool = False) -> Resource:
    """The one that has failed if its owner has, or else one that runs. One with no members stands for itself."""
    members = [member for member in world.members_of(owner.address) if member.role is not Role.ENDPOINT]
    troubled = (owner.has_failed or owner.failed_starts > 0) and not must_be_live

    def interest(member: Resource) -> tuple[bool, bool, bool, int]:
        number = member.accepted.member.number if member.accepted.member else 0
        is_live = any(run.is_live for run in world.runs_of(member.address)) or member.status is Status.UP
        # Replicas and workers that failed at other times are kept too, and explain nothing.
        is_blamed = member.role is Role.TRIAL or owner.blames(member)
        has_failed = member.status in FAILURES and is_blamed
        order = -number if member.role is Role.TRIAL else number
        return troubled and has_failed, member.role is not Role.GATEWAY, is_live, order

    return telling_member(world, max(members, key=interest), must_be_live) if members else owner
