"""The real planner, driver and store, against the simulated provider, one chosen step at a time."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from unittest import mock

from skyctl.errors import SkyctlError
from skyctl.model.member import Role, top_of
from skyctl.model.resource import Status, Wait
from skyctl.model.unit import machines_in
from skyctl.reconcile.files.snapshot import LocalFiles
from skyctl.reconcile.observe import custody
from skyctl.reconcile.ops import operate
from skyctl.reconcile.ops.recover import find_lost, take_in
from skyctl.reconcile.plan.accept import accept
from skyctl.reconcile.plan.planning import plan_request, propose
from skyctl.reconcile.request.request import Request
from skyctl.spec.loading.loader import load_revision
from skyctl.spec.loading.variables import Inputs
from skyctl.spec.settings.money import Budget
from skyctl.state.lease import LeaseLost
from skyctl.state.writer import Conflict
from tests.simulation.cloud import REGIONS, Cloud
from tests.simulation.drivers import Watch, connect
from tests.simulation.manifests import SLOTS, TICK_SECONDS, Manifests
from tests.simulation.referee import Broken, Referee, require
from tests.simulation.rest import check_at_rest, described
from tests.simulation.stage import SECRET
from tests.simulation.wakeups import check_nothing_sleeps_through_work

_ROUND_SECONDS = 1.1  # longer than a watch pauses between refreshes
_SETTLING_ROUNDS = 400


def play(stage, steps):
    """Raises Broken, with what state then said."""
    history = History(stage)
    try:
        history.take(*steps)
        history.settle()
        history.apply(Manifests())
        history.settle()
    except Broken as broken:
        raise Broken(*broken.args, described(stage.store.world())) from None


def at_rest(stage, *steps):
    history = History(stage)
    history.take(*steps)
    history.settle()
    return history


def _has_had_three_losses(resource):
    progress = resource.progress
    if resource.replica_set:
        return progress.restarts >= 3 and "cut short" in progress.outcome_message
    return getattr(progress, "losses", 0) >= 3


class History:
    def __init__(self, stage):
        stage.reset()
        self.stage, self.clock, self._tally = stage, stage.clock, stage.tally
        self.cloud = stage.gateway = Cloud(stage.clock, stage.tally)
        self.referee = self.cloud.referee = Referee(stage, self.cloud)
        self.person = stage.session(is_watch=False)
        self.manifests, self._editions, self._saved = Manifests(), 0, None
        self.watches = []  # the last holds the lease
        self._start_watch()

    def take(self, *steps):
        for name, *arguments in steps:
            getattr(self, name)(*arguments)
            self.referee.check()

    # What people do. To a slot that is empty, only `edit` does anything.

    def cap(self, budget):
        """Before anything runs, as a lower budget stops nothing."""
        self.stage.budget = Budget(**budget)

    def declare(self, variants):
        """Several edits in one plan."""
        manifests = self.manifests
        for slot, variant in variants.items():
            manifests = manifests.edited(slot, SLOTS[slot][variant], edition=None)
        require(self.apply(manifests), "a sound project is accepted")

    def edit(self, slot, variant, is_new_code=True):
        self._count("edit", slot, self.apply(self._edited(slot, variant, is_new_code)))

    def remove(self, slot):
        if slot in self.manifests.entries:
            self._count("delete", slot, self.apply(self.manifests.without(slot)))

    def rename(self, slot):
        if slot in self.manifests.entries:
            self._count("rename", slot, self.apply(self.manifests.renamed(slot)))

    def replace(self, slot):
        if slot in self.manifests.entries:
            self.apply(self.manifests, replace=(self.manifests.entries[slot].address,))

    def order(self, slot, verb):
        rule = partial(operate.stop, force=True, providers={}) if verb == "stop" else getattr(operate, verb)
        if slot in self.manifests.entries:
            with suppress(SkyctlError):
                operate.take_action(self.person, self.manifests.entries[slot].address, verb, rule)
                self._tally[f"order: {verb}"] += 1
                self.referee.cancelled |= {slot} if verb == "cancel" else set()

    def save_plan(self, slot, variant):
        """Nothing of it may run unless `apply_saved` follows, before any other plan is accepted."""
        with suppress(SkyctlError):
            manifests = self._edited(slot, variant, is_new_code=True)
            self._saved = manifests, self.plan(manifests)

    def apply_saved(self):
        if saved := self._saved:
            self._saved, is_stale = None, saved[1].world.serial != self.stage.store.serial()
            with suppress(Conflict):
                self._accept(*saved)
                require(not (is_stale and saved[1].plan.changes), "P7: a stale plan is refused")

    def blunder(self, has_broken_file):
        """A manifest that cannot be loaded beside one that can, or no manifests at all."""
        file = self.stage.root / "blunder.yaml"
        file.write_text("kind: Job\nname: good\nrun: ok\n---\nkind: Jbo\nname: bad\n" * has_broken_file)
        session = connect(self.person, self.cloud)
        try:
            changes = propose(session, Request(), lambda _: load_revision(session.project, Inputs())).plan.changes
        except SkyctlError:
            self._tally["reached: revision rejected"] += 1
        else:
            is_harmless = not (has_broken_file or self.manifests.entries) and all(c.after.deleting for c in changes)
            require(is_harmless, "P6: a broken or empty revision is rejected")

    def overtake(self, step):
        """Any of the above, just as the driver commits what it decided without knowing of that."""
        with self.watches[-1].overtaken_by(partial(self.take, step)) as pending:
            for _ in range(4):
                self.run(len(pending))

    def lose_state(self):
        """Not among the random steps, as the promises do not outlive their records."""
        self.watches.clear()
        self.stage.empty_state(new_id="second")
        self.person = self.stage.session(is_watch=False)
        self._start_watch()

    def recover(self):
        fresh = self.plan(self.manifests)
        take_in(self.person, lost := find_lost(self.person, fresh), fresh)
        return lost.notes

    def _count(self, verb, slot, was_accepted):
        self._tally[f"{verb}: {slot}"] += was_accepted

    def _edited(self, slot, variant, is_new_code):
        self._editions += 1
        keys = SLOTS[slot][variant] if isinstance(variant, str) else variant
        return self.manifests.edited(slot, keys, str(self._editions) if is_new_code else None)

    def plan(self, manifests, **options):
        files = LocalFiles()

        def snapshot_of(edition):
            folder = self.stage.root / "src" / edition
            folder.mkdir(exist_ok=True)
            (folder / "code").write_text(edition)
            return files.take(folder)

        request = Request(manifests.desired(snapshot_of), allow_empty=True, **options)
        session = connect(self.person, self.cloud)
        proposal = plan_request(session, request, self.stage.store.world(), files, refresh=True)
        require(SECRET not in repr(proposal.plan), "P9: no secret is in a plan")
        return proposal

    def apply(self, manifests, **options):
        try:
            proposal = self.plan(manifests, **options)
        except SkyctlError:  # a plan that is refused changes nothing
            return False
        require(not proposal.orphans, "P3: no machine of ours is unknown to state")
        self._accept(manifests, proposal)
        return True

    def _accept(self, manifests, proposal):
        accept(self.person, proposal)
        if proposal.plan.changes:
            self.manifests = manifests
            self.referee.accepted(manifests, proposal.plan.changes)

    # What drivers do.

    def _start_watch(self, force=True):
        session = self.stage.session(is_watch=True)
        require(session.writer().lease.acquire(force), "a lease that has expired can be taken")
        self.watches.append(Watch(session, self.cloud))

    def run(self, rounds, seconds=_ROUND_SECONDS):
        for _ in range(rounds):
            self.perform()
            self.cloud.work()
            self.clock.now += seconds
            self.turn()

    def perform(self, which=None):
        for watch in self.watches:
            self._perform(watch, which)
        self.referee.check()

    def _perform(self, watch, which=None):
        calls = self.cloud.calls
        watch.perform(which)
        require(watch is self.watches[-1] or calls == self.cloud.calls, "P3: a displaced driver starts no effect")

    def turn(self):
        for watch in self.watches[:]:
            database = watch.session.writer().database
            commits = database.commits
            try:
                watch.turn()
            except LeaseLost:
                require(watch is not self.watches[-1], "the holder keeps its lease")
                self._perform(watch)
                self.watches.remove(watch)
                self.stage.give_back(watch.session)
            require(watch is self.watches[-1] or commits == database.commits, "P3: a displaced driver writes nothing")
        check_nothing_sleeps_through_work(self.watches[-1], self.stage)
        self.referee.check()

    def _until_an_effect_is_due(self):
        for _ in range(4):
            self.run(0 if self.watches[-1].effects else 1)

    def second_driver(self):
        """It takes the lease by force. The one that had it goes on until it notices."""
        self._until_an_effect_is_due()
        self._tally["fault: second driver"] += bool(self.watches[-1].effects)
        self._start_watch()

    def lose_lease(self):
        """The driver sleeps until its lease has expired and been taken, and then goes on where it was."""
        self._until_an_effect_is_due()
        self._tally["fault: lease expired"] += bool(self.watches[-1].effects)
        self.clock.now += self.person.writer().lease.seconds + 1
        self._start_watch(force=False)

    def crash(self, after_effects):
        self._until_an_effect_is_due()
        self.kill(after_effects)

    def kill(self, after_effects):
        watch = self.watches.pop()
        for effect in watch.effects:
            self._tally[f"crash {'after' if after_effects else 'before'}: {effect.verb.name.lower()}"] += 1
        if after_effects:
            watch.perform()
        self.stage.give_back(watch.session)
        self._start_watch()

    def lose_commit(self, after_it_lands):
        with self.watches[-1].losing_commits(after_it_lands):
            self.run(2)

    # What the world does.

    def mishap(self, kind):
        self.cloud.mishaps.append(kind)

    def hide(self, regions, lists_some=False):
        self.cloud.hidden, self.cloud.lists_some = set(REGIONS[:regions]), lists_some

    def mute(self, rounds):
        self.cloud.is_mute = True
        self.run(rounds)
        self.cloud.is_mute = False

    def lag(self, seconds):
        self.cloud.lag = seconds

    def drought(self, is_on):
        self.cloud.has_spot = not is_on

    def arrive(self):
        self.cloud.let_late_calls_land()

    def preempt(self, which, is_whole, is_confirmed=True):
        if machines := [machine for machine in self.cloud.ours if machine.boxes]:
            machine = machines[which % len(machines)]
            self._tally["fault: preemption" if is_confirmed else "fault: unexplained loss"] += 1
            has_ended = machine.processes and all(p.bundle.halt_when_done and p.rank.over for p in machine.processes)
            if is_confirmed and not has_ended:
                self.cloud.losses[machine.unit.id] = "it was preempted"
            machine.boxes.popitem()
            if is_whole:
                del self.cloud.machines[machine.unit.id]

    def wipe(self, which):
        if boxes := [box for machine in self.cloud.ours for box in machine.boxes.values() if box.setups]:
            self._tally["fault: empty disk"] += 1
            boxes[which % len(boxes)].come_back()

    def reboot(self, which):
        if boxes := [box for machine in self.cloud.ours for box in machine.boxes.values()]:
            self._tally["fault: reboot"] += 1
            boxes[which % len(boxes)].reboot()

    def idle(self):
        for box in (box for machine in self.cloud.ours for box in machine.boxes.values()):
            if box.autostop and not box.is_busy:
                self._tally["reached: autostop"] += 1
                box.halt("autostop")

    def next_tick(self, seconds_late):
        self.clock.now += TICK_SECONDS - self.clock.now % TICK_SECONDS + seconds_late

    def imitate(self):
        """Someone makes a machine with the name and the labels of one that was ours."""
        self.run(1)
        # Between a refresh and a delete, only a provider's own check of the marks could tell.
        taken = {effect.unit.id for watch in self.watches for effect in watch.effects} | self.cloud.machines.keys()
        buried = [
            unit
            for unit in machines_in(self.referee.check().tombstones.values())
            if unit.id not in taken and unit.nodes
        ]
        for unit in buried[:1]:
            self._tally["fault: imitation"] += 1
            self.cloud.make(replace(unit, marks=replace(unit.marks, token="theirs")))
            self.cloud.machines[unit.id].is_foreign = True

    # The end.

    def settle(self):
        """With the faults over, the world must come to rest at what was applied, and stay there under a new driver."""
        self.cloud.heal()
        self.arrive()
        self._come_to_rest()
        while self._retry_the_unlucky():
            self._come_to_rest()
        check_at_rest(self.referee.check(), self.cloud, self.referee.declared)
        require(not self.plan(self.manifests).plan.changes, "P2: the next plan is empty")
        if self.manifests.entries:
            calls, before = self.cloud.calls, described(self.referee.world)
            self.kill(after_effects=False)
            with mock.patch.object(custody, "RENEW_SECONDS", math.inf):  # a renewed mark is no change
                self.run(3, seconds=min(100, (TICK_SECONDS - self.clock.now % TICK_SECONDS) / 4))
            require((calls, before) == (self.cloud.calls, described(self.referee.check())), f"it stays at rest{before}")

    def _retry_the_unlucky(self):
        """As a person would, for what is held, or has had too many losses that nobody confirmed (P14)."""
        world = self.referee.check()
        unlucky = {
            top_of(address)
            for address, item in world.resources.items()
            if (item.is_result_unknown or (item.outcome is Status.FAILED and _has_had_three_losses(item)))
            and item.role in (None, Role.TRIAL)
            and address.count("/") == 1 + bool(item.role)
            and not (item.role and item.is_due_in(world.resources[item.owner]))
        }
        for address in sorted(unlucky):
            operate.take_action(self.person, address, "retry", operate.retry)
        return bool(unlucky)

    def _come_to_rest(self):
        calm = quiet = 0
        for _ in range(_SETTLING_ROUNDS):
            calls = self.cloud.calls
            self.run(1, seconds=min(_ROUND_SECONDS * 2 ** max(quiet - 3, 0), 30))
            watch = self.watches[-1]
            quiet = 0 if watch.effects or calls != self.cloud.calls else quiet + 1
            calm = calm + 1 if quiet and watch.driver.is_quiet and self._looks_calm(watch.driver.world) else 0
            if calm == 3:
                return
        raise Broken("it comes to rest")

    def _looks_calm(self, world):
        is_short = any(shortage.until > self.clock.now for shortage in world.shortages)
        return not (
            any(item.wait in (Wait.NODES, Wait.QUEUE) for item in world.tops.values())
            or (is_short and any(item.wait is Wait.QUEUE for item in world.resources.values()))
            or any(item.wait is Wait.DRIVER for item in world.resources.values())
            or any(item.status is Status.UNKNOWN and not item.is_result_unknown for item in world.resources.values())
            or any(item.progress.message.startswith("could not") for item in world.resources.values())
            or any(machine.unit.id not in world.units for machine in self.cloud.ours)
            or self.clock.now % TICK_SECONDS > TICK_SECONDS - 30
        )
