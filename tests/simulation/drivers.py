"""The real driver, with its threads taken away: a call is made, and its result heard, only when a history says so."""

from concurrent.futures import Future
from contextlib import contextmanager
from unittest import mock

from skyctl.providers.buckets.provider import BucketProvider
from skyctl.reconcile.loop.driver import Driver
from skyctl.reconcile.loop.executor import Refresh
from skyctl.spec.settings.stores import Stores
from skyctl.state.database import StateUnreachable


class Providers(dict):
    unnamed = configured = ("aws",)
    stores = Stores()

    def include_local(self):
        """The gateway is on the simulated provider."""

    def include(self, name, provider):
        self[name] = provider


def connect(session, cloud):
    """With nothing remembered of the world, as in a new process."""
    session.providers, session.buckets = Providers(aws=cloud), BucketProvider(cloud.stores)
    return session


class Watch:
    """One `skyctl watch`. It stands in for its driver's executor too."""

    def __init__(self, session, cloud):
        self.session, self._cloud = connect(session, cloud), cloud
        self.waiting, self._done = [], []  # each call with its effect, or with None for a refresh
        self._blind_spots = {}  # of each refresh that it has yet to hear of
        # In its latest: the regions that were hidden, the units that were listed, and those that did not answer.
        self._unseen, self._listed, self._silent = set(), set(), set()
        self.driver = Driver(session, session.writer(), self)

    @property
    def effects(self):
        return [effect for _, effect in self.waiting if effect]

    def perform(self, which=None):
        """All that waits, or just one, out of turn."""
        for entry in self.waiting[:] if which is None else self.waiting[which % max(len(self.waiting), 1) :][:1]:
            self.waiting.remove(entry)
            self._done.append(entry[0]())

    def turn(self):
        try:
            self.driver.turn()
        except StateUnreachable:
            self.driver.resume()

    @contextmanager
    def losing_commits(self, after_they_land):
        store = self.session.writer()
        real = store.record

        def record(writes, revision):
            if after_they_land:
                real(writes, revision)
            self._cloud.tally[f"fault: commit {'unanswered' if after_they_land else 'lost'}"] += 1
            raise StateUnreachable("the connection broke")

        with mock.patch.object(store, "record", record):
            yield

    @contextmanager
    def overtaken_by(self, act):
        """`act` comes between the driver's next decision and its commit, or at the end if there is none."""
        store, pending = self.session.writer(), [act]
        real = store.record

        def record(writes, revision):
            if pending and writes and revision is not None:
                self._cloud.tally["fault: overtaken"] += 1
                pending.pop()()
            real(writes, revision)

        with mock.patch.object(store, "record", record):
            yield pending
        if pending:
            act()

    # As the executor.

    def act(self, lane, call):
        effect = call.args[-1]
        is_unseen = not self._unseen.isdisjoint(effect.unit.scopes) and effect.unit.id not in self._listed
        self._cloud.referee.deciding(effect, is_unseen or effect.unit.id in self._silent)
        self.waiting.append(entry := (call, effect))
        future = Future()
        future.cancel = lambda: self._withdraw(entry)
        return future

    def _withdraw(self, entry):
        if is_waiting := entry in self.waiting:
            self._cloud.tally["reached: effect withdrawn"] += 1
            self.waiting.remove(entry)
        return is_waiting

    def refresh(self, provider, call):
        began = self._cloud.clock.monotonic()

        def refresh():
            seen = call()
            if provider == "aws":
                self._blind_spots[began] = self._cloud.hidden, self._cloud.listed, self._cloud.silent
            return Refresh(provider, began, seen)

        self.waiting.append((refresh, None))

    def news(self, timeout):
        found, self._done = self._done, []
        for refresh in (item for item in found if isinstance(item, Refresh) and item.provider == "aws"):
            self._unseen, self._listed, self._silent = self._blind_spots.pop(refresh.began)
        return found
