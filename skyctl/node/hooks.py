"""The script that runs a node's lifecycle hooks."""

from collections.abc import Sequence

from skyctl.model.hooks import SECONDS_TO_END, WITHOUT_SECRETS, longest_seconds, signature_of
from skyctl.node.buckets import SECRET_PREFIX
from skyctl.spec.models.hooks import HookEvent, LifecycleHook
from skyctl.templates import render


def hooks_script(hooks: Sequence[LifecycleHook], rank: int, job_run: str = "", loss_notice: str = "") -> str:
    """`job_run` is the id of the run, if the node is a Job's. As in SkyPilot, only the head has `stop` and `down`."""
    events = [HookEvent.PREEMPTION] if rank else list(HookEvent)
    by_event = {event: [hook for hook in hooks if event in hook.events] for event in events}
    return render(
        "node/hooks.sh",
        hooks=by_event,
        signature=signature_of(hooks),
        without_secrets=WITHOUT_SECRETS,
        longest=max(longest_seconds(hooks, event) for event in events) + SECONDS_TO_END,
        job_run=job_run,
        loss_notice=loss_notice if by_event[HookEvent.PREEMPTION] else "",
        secret_prefix=SECRET_PREFIX,
    )
