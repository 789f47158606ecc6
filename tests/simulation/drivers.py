"""The real driver, with its threads taken away: a call is made, and its result heard, only when a history says so."""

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
    """One `skyctl watch`. It stands in for its driver's workers too."""

    def __init__(self, session, cloud):
        self.session, self._cloud = connect(session, cloud), cloud
        self.waiting, self._done = [], []  # each call with its effect, or with None for a look
        self._blind_spots = {}  # of each look that it has yet to hear of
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

    # As workers.

    def act(self, call):
        effect = call.args[-1]
        is_unseen = not self._unseen.isdisjoint(effect.unit.scopes) and effect.unit.id not in self._listed
        self._cloud.referee.deciding(effect, is_unseen or effect.unit.id in self._silent)
        self.waiting.append((call, effect))

    def look(self, provider, call):
        began = self._cloud.clock.monotonic()

        def look():
            seen = call()
            if provider == "aws":
                self._blind_spots[began] = self._cloud.hidden, self._cloud.listed, self._cloud.silent
            return Refresh(provider, began, seen)

        self.waiting.append((look, None))

    def news(self, timeout):
        found, self._done = self._done, []
        for look in (item for item in found if isinstance(item, Refresh) and item.provider == "aws"):
            self._unseen, self._listed, self._silent = self._blind_spots.pop(look.began)
        return found
