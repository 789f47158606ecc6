"""The driver's threads. Effects, observations and lease renewal each have their own, so none can starve another."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, Queue

from skyctl.errors import SkyctlError
from skyctl.model.observed import Observation
from skyctl.reconcile.effects.act import Result
from skyctl.state.lease import Lease

_PARALLEL_EFFECTS = 16


@dataclass(frozen=True, slots=True)
class Refresh:
    provider: str
    began: float  # monotonic
    observation: Observation


class Executor:
    def __init__(self) -> None:
        self._effects = ThreadPoolExecutor(_PARALLEL_EFFECTS, "effect")
        self._observers = ThreadPoolExecutor(8, "observe")
        # Not SimpleQueue, whose `get` waits for ever if a signal or a busy machine carries it past its timeout.
        self._finished: Queue[Future[Result] | Future[Refresh]] = Queue()

    def act(self, call: Callable[[], Result]) -> None:
        self._effects.submit(call).add_done_callback(self._finished.put)

    def look(self, provider: str, call: Callable[[], Observation]) -> None:
        began = time.monotonic()
        self._observers.submit(lambda: Refresh(provider, began, call())).add_done_callback(self._finished.put)

    def news(self, timeout: float) -> list[Result | Refresh]:
        """All that has finished, after waiting up to `timeout` for the first of it."""
        found: list[Result | Refresh] = []
        with suppress(Empty):
            while True:
                found.append(self._finished.get(timeout=0 if found else max(timeout, 0)).result())
        return found

    def close(self) -> None:
        for pool in (self._effects, self._observers):
            pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def holding(lease: Lease) -> Iterator[None]:
    """Keeps a lease that has been acquired, and gives it back at the end."""
    done = threading.Event()

    def renew() -> None:
        while not done.wait(lease.seconds / 6):
            with suppress(SkyctlError):  # the driver's next write finds out, and says why
                lease.renew()

    renewer = threading.Thread(target=renew, name="lease", daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        with suppress(SkyctlError):  # it expires by itself, and the error that led here matters more
            lease.release()
