"""Answers signals without the risk of a deadlock."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue


@contextmanager
def on_signals(numbers: Sequence[signal.Signals], call: Callable[[], object]) -> Iterator[None]:
    """Has a thread make the call. A handler must take no lock, as it may interrupt the code that holds it."""
    received: SimpleQueue[bool] = SimpleQueue()  # its `put` is reentrant

    def answer() -> None:
        while received.get():
            call()

    threading.Thread(target=answer, name="signals", daemon=True).start()
    before = [signal.signal(number, lambda *_: received.put(True)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
        received.put(False)
