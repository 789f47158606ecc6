"""The right to drive a workspace: it expires, and its token fences out a holder that was displaced."""

import getpass
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from skyctl.model.codec import decode, encode
from skyctl.state.database import Database, StateError, lease_seconds
from skyctl.state.sql import Sql

_CLOCK_SLACK = 5  # seconds


class LeaseLost(StateError):
    def __init__(self) -> None:
        super().__init__("another skyctl has taken over the driving", "Run `skyctl apply` to follow it.")


@dataclass(frozen=True, slots=True)
class Holder:
    actor: str
    pid: int
    process_table: str  # a pid means something only to those who share this
    started: float
    is_watch: bool = False
    syncs: str = ""  # the place that it follows
    key: str = ""  # the public key that secrets are sealed for
    seconds: float = 0  # how long each of its renewals lasts

    def __str__(self) -> str:
        return f"{self.actor}, pid {self.pid}" + (", a watch" if self.is_watch else "")

    @property
    def is_this_process(self) -> bool:
        return (self.pid, self.process_table) == (os.getpid(), _process_table())

    @property
    def is_dead(self) -> bool:
        """True only when that is certain, which it can be only on the holder's own machine."""
        import psutil

        if self.process_table != _process_table():
            return False
        try:
            is_zombie = psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
            return is_zombie or abs(_started(self.pid) - self.started) > 1.5
        except psutil.NoSuchProcess:
            return True
        except psutil.Error:
            return False


class _Claim(NamedTuple):
    holder: Holder
    expires: float


class _Sighting(NamedTuple):
    claim: _Claim
    at: float  # monotonic: when this process first read that expiry
    is_renewal: bool  # it had read another before


def user_of(who: str) -> str:
    return who.rpartition("@")[0]


def actor() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"


def _process_table() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    return socket.gethostname()


def _started(pid: int) -> float:
    import psutil  # slow to import, and `status` needs it only while something drives

    # Linux counts from boot, so its wall-clock start time moves when the clock is set.
    return psutil.Process(pid).create_time() - (psutil.boot_time() if psutil.LINUX else 0)


class Lease:
    def __init__(self, database: Database, workspace: str) -> None:
        self._database = database
        self._workspace = workspace
        self.seconds = lease_seconds()
        self._token: int | None = None
        self._unused_token: int | None = None  # which a commit that failed may have left in our name
        self._sighting: _Sighting | None = None

    @cached_property
    def me(self) -> Holder:
        return Holder(actor(), os.getpid(), _process_table(), _started(os.getpid()), seconds=self.seconds)

    def act_as_watch(self, syncs: str) -> None:
        self.me = replace(self.me, is_watch=True, syncs=syncs)

    def publish(self, key: str) -> None:
        self.me = replace(self.me, key=key)

    def holder(self) -> Holder | None:
        """Who drives now, if anyone."""
        with self._database.querying() as sql:
            return self.holder_in(sql)

    def holder_in(self, sql: Sql) -> Holder | None:
        if (claim := self._claim_in(sql)) is None:
            return None
        runs_here = claim.holder.process_table == _process_table()
        is_held = self._is_current(claim, sql) or (runs_here and claim.expires > self._database.now(sql))
        return claim.holder if is_held else None

    def claimant(self) -> Holder | None:
        """Who last took the lease and may still be alive, whatever the clock says."""
        with self._database.querying() as sql:
            claim = self._claim_in(sql)
        return claim.holder if claim else None

    def rival(self) -> Holder | None:
        """As `holder`, for one who asks again and again in order to take over. A wrong clock does not mislead it."""
        with self._database.querying() as sql:
            return self._rival_in(sql)

    def _rival_in(self, sql: Sql) -> Holder | None:
        """A lease that the clock says is over, or is too long, still counts until it is seen not to be renewed."""
        if (claim := self._claim_in(sql)) is None:
            return None
        if self._sighting is None or self._sighting.claim != claim:
            self._sighting = _Sighting(claim, time.monotonic(), self._sighting is not None)
        patience = (claim.holder.seconds or self.seconds) / (1 if self._sighting.is_renewal else 3)
        is_live = self._is_current(claim, sql) or time.monotonic() - self._sighting.at < patience
        return claim.holder if is_live else None

    def _is_current(self, claim: _Claim, sql: Sql) -> bool:
        return 0 <= claim.expires - self._database.now(sql) <= (claim.holder.seconds or self.seconds) + _CLOCK_SLACK

    def _claim_in(self, sql: Sql) -> _Claim | None:
        rows = sql(
            "SELECT lease_holder, lease_token, lease_expires FROM workspace WHERE name = :own", own=self._workspace
        )
        text, token, expires = rows[0] if rows else (None, 0, 0)
        if text is None:
            return None
        holder = decode(Holder, text)
        is_void = holder.is_dead or (token == self._unused_token and holder == self.me)
        return None if is_void else _Claim(holder, expires)

    def outranks(self, holder: Holder | None) -> bool:
        """A watch takes over from any other command. Nothing takes over from a live watch."""
        return holder is None or (self.me.is_watch and not holder.is_watch)

    def take(self) -> bool:
        """Takes the lease if it outranks its `rival`."""
        return self._acquire(lambda sql: self.outranks(self._rival_in(sql)))

    def acquire(self, force: bool = False) -> bool:
        """Takes the lease if it is free by the clock."""
        return self._acquire(lambda sql: force or not self.holder_in(sql))

    def _acquire(self, is_allowed: Callable[[Sql], bool]) -> bool:
        with self._database.writing() as sql:
            if not is_allowed(sql):
                return False
            self._displace(sql, encode(self.me))
            self._unused_token = token = self._token_in(sql)
        self._token, self._unused_token = token, None
        return token is not None

    def renew(self) -> None:
        with self._database.writing() as sql:
            self.check(sql)
            end = self._database.now(sql) + self.seconds
            sql("UPDATE workspace SET lease_expires = :end WHERE name = :own", end=end, own=self._workspace)

    def check(self, sql: Sql) -> None:
        """Call this inside each transaction that only the driver may make."""
        if self._token is None or self._token_in(sql) != self._token:
            raise LeaseLost

    def check_in_charge(self, sql: Sql) -> None:
        """Of several watches, only the one that drives may write. One that syncs may while the driver does not sync."""
        if self.me.is_watch and not self._is_in_charge_under(self.holder_in(sql)):
            raise LeaseLost

    def is_in_charge(self) -> bool:
        return self._is_in_charge_under(self.holder())

    def _is_in_charge_under(self, holder: Holder | None) -> bool:
        if holder is None:
            return False
        return holder == self.me or not holder.is_watch or bool(self.me.syncs and not holder.syncs)

    def is_mine(self) -> bool:
        return self.holder() == self.me

    def confirm(self) -> None:
        with self._database.querying() as sql:
            self.check(sql)

    def release(self) -> None:
        self._unused_token = self._token
        with self._database.writing() as sql, suppress(LeaseLost):
            self.check(sql)
            self._displace(sql, None)
        self._token = None

    def revoke(self) -> None:
        with self._database.writing() as sql:
            self._displace(sql, None)

    def _token_in(self, sql: Sql) -> int | None:
        token: int | None = sql.value("SELECT lease_token FROM workspace WHERE name = :own", own=self._workspace)
        return token

    def _displace(self, sql: Sql, holder: str | None) -> None:
        sql(
            "UPDATE workspace SET lease_token = lease_token + 1, lease_holder = :holder, lease_expires = :end"
            " WHERE name = :own",
            holder=holder,
            end=self._database.now(sql) + self.seconds,
            own=self._workspace,
        )
