"""Exponential backoff with jitter, for everything in skyctl that tries again.

The jitter is a hash of a key that the caller passes, and not a random number. Callers with different keys spread out,
while a pure step stays pure and a simulation repeats exactly.
"""

from dataclasses import dataclass
from zlib import crc32

JITTER = 0.25  # the largest share by which a delay is shortened
_MOST_DOUBLINGS = 64  # keeps the power within a float, however often something has failed


@dataclass(frozen=True, slots=True)
class Backoff:
    """Delays, in seconds, that start at `first` and double up to `longest`. Jitter only ever shortens one."""

    first: float
    longest: float

    def delay(self, failures: int, key: str) -> float:
        """How long to wait after this many failures in a row, counted from 1. `key` names what is tried again."""
        full = min(self.first * 2.0 ** min(max(failures - 1, 0), _MOST_DOUBLINGS), self.longest)
        return full * (1 - JITTER * crc32(f"{failures} {key}".encode(errors="replace")) / 2**32)
