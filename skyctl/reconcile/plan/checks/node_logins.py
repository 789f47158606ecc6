"""Refuses a task whose nodes could be given no credentials for a bucket but the driver's own."""

from collections.abc import Iterable, Iterator
from functools import cache

from skyctl.errors import Problem
from skyctl.model.provider import ProviderError
from skyctl.model.unit import Marks, Unit
from skyctl.reconcile.credentials.bucket_keys import is_keyless
from skyctl.reconcile.plan.checks.support import Support
from skyctl.reconcile.session import Session
from skyctl.spec.loading.draft import Declared
from skyctl.spec.models.manifest import Task


def login_refusals(session: Session, support: Support, starting: Iterable[Declared]) -> Iterator[Problem]:
    """Asks each store once. One that cannot be asked now refuses nothing: its tasks wait for it."""
    verdicts: dict[str, ProviderError | None] = {}

    @cache
    def needs_login(store: str, provider: str) -> bool:
        if provider not in session.providers or session.buckets.stores.lacking(store):
            return False
        to_come = Unit(
            "",
            "",
            provider,
            provider,
            (),
            Marks("", "", "", "", "", ""),
            (),
            (),
            generation=0,
            hardware=0,
            created_at=0,
        )
        return not is_keyless(session, store, to_come)

    for item in starting:
        if not (isinstance(task := item.manifest, Task) and task.bucket_mounts):
            continue
        clouds = {cloud for each in support.host_of(task).resources.candidates for cloud in support.clouds(each)}
        for target, mount in support.buckets.settled(task).bucket_mounts.items():
            store = mount.store or "s3"
            if mount.is_download or not any(needs_login(store, cloud) for cloud in clouds):
                continue
            if store not in verdicts:
                verdicts[store] = _refusal(session, store, mount.remote)
            if error := verdicts[store]:
                yield item.problem(("file_mounts", target), f"{task.address}: {target}: {error.cause}", error.fix)


def _refusal(session: Session, store: str, remote: str) -> ProviderError | None:
    from skyctl.providers.buckets.node_login import CannotNarrow, node_login  # boto3 is slow to import

    try:
        node_login(session.buckets.stores.access(store), remote, is_writable=False)
    except ProviderError as error:
        return error if isinstance(error, CannotNarrow) else None
    return None
