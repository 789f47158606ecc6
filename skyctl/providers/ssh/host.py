"""One host, reached by SSH."""

import threading
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from skyctl.model.provider import ProviderError
from skyctl.providers.shared_host import Facts, Listing, SharedHost
from skyctl.providers.ssh.target import Unreachable, resolve

if TYPE_CHECKING:
    from skyctl.providers.ssh.link import Link

_LOOK_SECONDS = 15
# Between tries. A host that refuses us is asked less often, as it may ban those who keep failing.
_FIRST_PAUSE, _PAUSE_IF_UNREACHABLE, _PAUSE_IF_REFUSED = 0.25, 4, 60


class Host(SharedHost):
    def __init__(self, name: str, config: Path | None) -> None:
        super().__init__(name, lambda: self.link)
        self._config = config
        self._facts_from: object = None
        self._pause = _FIRST_PAUSE
        self._error: ProviderError | None = None
        self._redialling = threading.Lock()

    @cached_property
    def link(self) -> "Link":
        from skyctl.providers.ssh.link import Link  # fabric is slow to import

        return Link(resolve(self.name, self._config))

    def connect(self) -> "Link":
        return self.link  # whose errors name the host already

    @property
    def scope(self) -> str:
        """As last seen, if it has been. A login has one home, so the account says it all."""
        return self._facts.account if self._facts else ""

    @property
    def address(self) -> str:
        return self.facts.ssh_address or self.link.target.hostname

    def _ask(self, script: str, stdin: Iterable[bytes] = (), is_slow: bool = False) -> bytes:
        return self.link.run(script, stdin, silence=_LOOK_SECONDS * (3 if is_slow else 1))

    def _fresh_facts(self) -> Facts:
        connection = self.link.transport()
        if connection is not self._facts_from:  # behind a new one, there may be another machine
            self._facts_until = 0
        facts, self._facts_from = super()._fresh_facts(), connection
        return facts

    def look(self) -> Listing:
        """A host that failed is tried again in the background, so that it does not slow each look at the others."""
        if error := self._error:
            if self._redialling.acquire(blocking=False):
                threading.Thread(target=self._redial, daemon=True).start()
            raise error
        try:
            return self._listing()
        except ProviderError as failure:
            self._error = failure
            raise

    def _redial(self) -> None:
        try:
            time.sleep(self._pause)
            self._listing()
            self._error, self._pause = None, _FIRST_PAUSE
        except ProviderError as error:
            longest = _PAUSE_IF_UNREACHABLE if isinstance(error, Unreachable) else _PAUSE_IF_REFUSED
            self._error, self._pause = error, min(2 * self._pause, longest)
        finally:
            self._redialling.release()
