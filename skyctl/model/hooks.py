"""What the driver, the providers and the nodes agree on about lifecycle hooks."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from skyctl.model.digest import json_digest
from skyctl.model.unit import Unit
from skyctl.spec.models.hooks import HookEvent, LifecycleHook

WITHOUT_SECRETS = "-without-secrets"  # ends the signature that a node reports, if its hooks were given no secrets
SECONDS_TO_END = 15  # for a hook that is past its timeout to be ended, and its output written


@runtime_checkable
class GivesNotice(Protocol):
    """A provider that tells a node before it takes it away, which starts the node's `preemption` hooks."""

    def loss_notice(self, unit: Unit) -> str:
        """bash that a node runs every few seconds, and that succeeds once it has had notice. Empty if none comes."""


def loss_notice(provider: object, unit: Unit) -> str:
    return provider.loss_notice(unit) if isinstance(provider, GivesNotice) else ""


def signature_of(hooks: Sequence[LifecycleHook]) -> str:
    return json_digest(list(hooks), 16) if hooks else ""


def longest_seconds(hooks: Sequence[LifecycleHook], event: HookEvent) -> int:
    return sum(hook.timeout + SECONDS_TO_END for hook in hooks if event in hook.events)
