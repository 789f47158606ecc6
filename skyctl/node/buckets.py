"""A bucket as a node gets it: what rclone is to do, and where. It holds no secret's value."""

import hashlib
import re
from dataclasses import dataclass

from skyctl.spec.models.mounts import BucketMount, CacheOptions
from skyctl.templates import render

SECRET_PREFIX = "SKYCTL_STORE_"  # then the store or the login's own name, and the end of the name of an AWS variable
HUB_TOKEN = f"{SECRET_PREFIX}HUB_TOKEN"
PATIENCE_SECONDS = 60  # for which no byte may move before uploads count as stuck
RESERVED_LIST = "/skyctl/own/reserved"  # in a container: the folders that were made for buckets, one on each line
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "": 1}


@dataclass(frozen=True, slots=True)
class Download:
    url: str  # of one file, or of the folder that has `names`
    names: tuple[str, ...] = ()
    size: int = 0  # of those, in bytes
    is_one_file: bool = True


@dataclass(frozen=True, slots=True)
class BucketUse:
    path: str  # absolute, or from the node's home
    store: str
    remote: str  # BUCKET, or BUCKET/PREFIX
    flags: tuple[str, ...] | None  # of `rclone mount`; none for a copy
    settings: tuple[tuple[str, str], ...]  # rclone's, for the store
    is_keyless: bool = False  # the node has credentials of its own
    site: str = ""  # tells one endpoint from another
    login: str = ""  # tells one set of credentials from another
    install: str = ""
    login_name: str = ""  # in its secrets' names, if it has credentials of its own
    ticket: str = "-"  # with which the node can ask for them to be renewed
    renew_at: int = 0
    expires_at: int = 0  # none for a lasting key
    download: Download | None = None  # for a source that is no bucket

    @property
    def is_one_file(self) -> bool:
        return self.download is not None and self.download.is_one_file

    @property
    def is_writable(self) -> bool:
        return self.flags is not None and "--read-only" not in self.flags

    @property
    def grant(self) -> str:
        return f"{self.ticket} {self.store} {'rw' if self.is_writable else 'ro'}"

    @property
    def secrets_prefix(self) -> str:
        return SECRET_PREFIX + (self.login_name or self.store).upper()

    @property
    def login_arguments(self) -> tuple[str, ...]:
        """For `put_keys` on the node."""
        head = self.secrets_prefix, "keyless" if self.is_keyless else "", str(self.renew_at), str(self.expires_at)
        return *head, *map("=".join, self.settings)

    @property
    def write_back_seconds(self) -> int:
        """How long rclone is told to wait before an upload, which is no stall."""
        text = "".join(flag for flag in self.flags or () if flag.startswith("--vfs-write-back="))
        return int(sum(float(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d*\.?\d+)(ms|[smhd]|)", text)))

    @property
    def is_in_home(self) -> bool:
        return not self.path.startswith("/")

    @property
    def key(self) -> str:
        """Names the node's record of whatever is mounted at this path."""
        return _digest(self.path)

    @property
    def source(self) -> str:
        """A cache is good only for the same source."""
        return _digest(self.site, self.remote)

    @property
    def shape(self) -> str:
        """Runs can share a mount if this is the same."""
        return _digest(self.source, self.flags)


def mounter_script() -> str:
    """A node's buckets.sh."""
    return render("node/bucket_mounts.sh", patience=PATIENCE_SECONDS, reserved_list=RESERVED_LIST)


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def mount_flags(mount: BucketMount) -> tuple[str, ...] | None:
    if mount.is_copy:
        return None
    options: dict[str, object] = {"dir_cache_time": "5s", "vfs_cache_poll_interval": "10s"}
    if mount.mode == "MOUNT":
        # With no cache at all, rclone refuses a file that two processes write in turn, as `{ a; b; } >file` does.
        # One upload at a time keeps a marker from arriving before the checkpoint that was closed before it.
        options |= {"vfs_cache_mode": "writes", "vfs_write_back": "10ms", "transfers": 1, "vfs_cache_max_age": "1m"}
    else:
        options |= {"vfs_cache_mode": "full", "vfs_write_back": "1s", "vfs_cache_max_size": "10G"}
        tuning = (mount.config and mount.config.mount_cached) or CacheOptions()
        options |= tuning.model_dump(exclude_none=True, exclude={"read_only"})
    flags = tuple(f"--{name.replace('_', '-')}={value}" for name, value in options.items())
    return (*flags, "--read-only") if mount.is_read_only else flags
