"""What Services and Pools have in common: numbered members, a version on trial, and a stable one to go back to."""

from dataclasses import replace
from typing import Any

from skyctl.model.member import Member, Post, Role
from skyctl.model.resource import Accepted, Content, Progress, Resource, Status, Wait
from skyctl.model.words import counted
from skyctl.reconcile.kinds.shared import members, preconditions, specs
from skyctl.reconcile.kinds.shared.step import Step, updated

_KEPT_FAILURES = 3  # for their logs
_STRIKES = 3
_MOST_MISSES = 10  # in a row, beyond one for each member, until a `retry`: each may rent a machine (P14)


class ReplicaSet:
    """The replicas or the workers, during one step of their owner."""

    def __init__(self, step: Step, role: Role) -> None:
        self.step = step
        self.role = role
        self._is_held_back = False
        self._gate = self._closed_gate()
        family = step.world.members_of(step.resource.address)
        self.all = {item.accepted.member.number: item for item in family if item.accepted.member and item.role is role}
        known = step.fleet.posts
        # One with no post has been recovered from a state that was lost.
        self.posts = {
            number: known.get(number) or Post(step.now)
            for number, item in sorted(self.all.items())
            if not item.accepted.deleting and (number in known or not _has_ended(item))
        }
        step.note_fleet(made=max([step.fleet.made, *self.all]))
        for number in self.posts:
            self._keep_in_step(self.all[number])

    def _keep_in_step(self, item: Resource) -> None:
        """A secret may have become known, or a Volume have been renamed, with no new version."""
        step, content, needs = self.step, item.accepted.content, item.accepted.needs
        if needs and item.accepted.member and item.accepted.version == step.accepted.version:
            content, needs = self._spec_for(step.accepted, item.accepted.member)
        members.amend(step, item, content=content, needs=needs, secret_digests=members.digests_for(step, content))

    def _spec_for(self, basis: Accepted, member: Member) -> tuple[Content, tuple[str, ...]]:
        """What it runs, and the Volumes that it needs."""
        content = specs.member_content(basis.content, is_on_demand=self.role is Role.REPLICA and not member.is_spot)
        return content, tuple(need for need in basis.needs if need in content.task.volume_addresses)

    def _closed_gate(self) -> Progress | None:
        """A version waits once for what it depends on."""
        step = self.step
        if step.fleet.admitted == step.accepted.version or step.progress.outcome:
            return None
        if not preconditions.may_start(step, Status.UPDATING if step.fleet.stable else Status.PENDING):
            return step.progress
        step.note_fleet(admitted=step.accepted.version)
        return None

    @property
    def basis(self) -> Accepted | None:
        """The spec that members should have."""
        return self.step.fleet.stable if self._gate or self.step.progress.outcome else self.step.accepted

    @property
    def is_on_trial(self) -> bool:
        stable = self.step.fleet.stable
        return self.basis is self.step.accepted and (stable is None or stable.version != self.step.accepted.version)

    def is_new(self, number: int) -> bool:
        basis = self.basis
        is_alike = basis is not None and self.all[number].accepted.version == basis.version
        return is_alike and number not in self.step.accepted.retired

    @property
    def leaving(self) -> list[Resource]:
        """Those that no longer count, but have yet to give their hardware back."""
        gone = (self.step.members.get(item.address, item) for key, item in self.all.items() if key not in self.posts)
        return [item for item in gone if item.wait is not Wait.NOTHING]

    def mark(self, number: int, **changes: Any) -> Post:
        post = self.posts[number] = updated(self.posts[number], changes)
        return post

    def add(self, basis: Accepted, member: Member, post: Post) -> None:
        step = self.step
        self._is_held_back = step.world.is_frozen(step.resource.address)
        if self._is_held_back or self._has_given_up or not step.has_passed(step.progress.not_before):
            return
        number = step.fleet.made + 1
        step.note_fleet(made=number)
        content, volumes = self._spec_for(basis, member)
        members.make(step, number, replace(member, number=number), content, basis.version, volumes)
        self.all[number], self.posts[number] = step.members[f"{step.resource.address}/{number}"], post

    def dismiss(self, number: int, fault: str = "") -> None:
        """One that has failed is ended but kept, with its log."""
        item = self.all[number]
        del self.posts[number]
        if fault and item.accepted.member:
            members.amend(self.step, item, member=replace(item.accepted.member, fault=fault))
        else:
            members.remove(self.step, item)

    def count_the_dead(self) -> None:
        for number in [number for number in self.posts if _has_ended(self.all[number])]:
            item = self.all[number]
            if not self.posts[number].draining_since:
                self.take_failure(number, item.progress.outcome_message, is_own=item.outcome is not Status.LOST)
            del self.posts[number]

    def take_failure(self, number: int, cause: str, is_own: bool = True) -> None:
        step, item, post = self.step, self.all[number], self.posts[number]
        message = members.told(item, cause)
        if post.was_ready:
            step.drifted(message)
        if not self.is_new(number):
            return
        is_suspect = is_own or item.progress.losses > 0  # no provider has confirmed its loss
        if self.is_on_trial and is_suspect:
            step.note(restarts=step.progress.restarts + 1)
            if (is_own and not post.was_ready) or step.progress.restarts >= _STRIKES:
                self.fail(message)
                return
        failure = step.progress.outcome_message
        step.back_off(post.created_at, failure if step.progress.outcome else message)
        step.note(misses=step.progress.misses + (is_suspect and not post.was_ready))

    def fail(self, cause: str, outcome: Status = Status.FAILED) -> None:
        if not self.step.progress.outcome:
            self.step.conclude(outcome, cause)
            self.step.note(not_before=0)

    def save(self) -> None:
        self.step.note_fleet(posts=self.posts)
        ended = [number for number in sorted(self.all) if number not in self.posts]
        for number in [number for number in ended if not self.all[number].accepted.deleting][:-_KEPT_FAILURES]:
            members.remove(self.step, self.all[number])

    def say(self, target: int, ready: int, doing: str = "") -> None:
        """`doing` is what stands between it and rest, besides members that are not ready or not gone."""
        step, progress = self.step, self.step.progress
        is_short = ready < target
        is_busy = is_short or bool(doing or self.leaving)
        was_starting = step.resource.progress.status in (Status.PENDING, Status.STARTING)
        count = f"{ready} of {counted(target, self.role)} ready" if is_short else counted(ready, self.role)
        queued = [self.all[number] for number in self.posts if self.all[number].wait is Wait.QUEUE]
        why = members.told(queued[0], queued[0].progress.message) if queued else self._why_short() if is_short else ""
        doing = doing or (f"{len(self.leaving)} stopping" if self.leaving else "")
        message = "; ".join(filter(None, (count, doing, why)))
        if progress.outcome and step.fleet.stable:
            now = f"is going back ({', '.join(filter(None, (count, doing)))})" if is_short else "stays as it was"
            status, message = Status.DEGRADED, f"the change failed, so it {now}: {progress.outcome_message}"
        elif progress.outcome:
            status, message = Status.FAILED, progress.outcome_message
        elif not is_busy:
            status = Status.READY
        elif was_starting or not step.fleet.stable:
            status = Status.STARTING
        else:
            is_hurt = why and not queued and (self._is_backing_off or any(p.unready_since for p in self.posts.values()))
            was_hurt = step.resource.progress.status is Status.DEGRADED and step.resource.is_current
            status = Status.DEGRADED if (is_hurt or was_hurt) and not self.is_on_trial else Status.UPDATING
        wait = Wait.DRIVER if step.members else Wait.NOTHING if not is_busy else Wait.QUEUE if queued else Wait.NODES
        if is_short and progress.misses >= _STRIKES and not step.members:
            wait = Wait.PERSON
            message += "; no more are started until `skyctl retry`" if self._has_given_up else ""
        if self._is_held_back and wait is not Wait.DRIVER:
            wait, message = Wait.PERSON, f"{count}; {preconditions.SUSPENDED}"
        step.say(status, wait, message)
        if not step.members:
            members.speak_for(step, [*(self.all[number] for number in self.posts), *self.leaving], status)
        if self._gate and step.progress.wait is not Wait.DRIVER:
            step.say(self._gate.status, self._gate.wait, self._gate.message)

    @property
    def _has_given_up(self) -> bool:
        return self.step.progress.misses >= _MOST_MISSES + self.step.fleet.scale.target

    @property
    def _is_backing_off(self) -> bool:
        return not self.step.has_passed(self.step.progress.not_before) or self.step.progress.misses > 0

    def _why_short(self) -> str:
        if self._is_backing_off:
            return self.step.progress.outcome_message
        for number, post in self.posts.items():
            if post.note and self.is_new(number):
                return f"{self.role} {number} is {'no longer' if post.was_ready else 'not yet'} ready ({post.note})"
        return ""


def _has_ended(item: Resource) -> bool:
    return item.outcome not in (None, Status.UP) or bool(item.accepted.member and item.accepted.member.fault)
