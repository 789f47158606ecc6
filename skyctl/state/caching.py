"""A store for a process that reads the same state again and again: it decodes only the rows that have changed."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, Self, TypeVar

from skyctl.state.database import Database
from skyctl.state.writer import Writer

T = TypeVar("T")
_SLACK = 1000  # stale entries that may always stay


class CachingStore(Writer):
    """Caches each decoded record under its row's contents, so an entry can never be out of date."""

    def __init__(self, database: Database, workspace: str) -> None:
        super().__init__(database, workspace)
        self._cache: dict[Callable[..., object], dict[tuple[Any, ...], Any]] = {}
        self._longest: dict[Callable[..., object], int] = {}

    def acting_for(self, user: str) -> Self:
        other = copy(self)
        other.user = user
        return other

    def _decoded(self, read: Callable[[Any], T], rows: Sequence[Any]) -> Iterable[T]:
        cache = self._cache.setdefault(read, {})
        keys = list(map(tuple, rows))
        found = [cache.get(key) or cache.setdefault(key, read(row)) for key, row in zip(keys, rows, strict=True)]
        longest = self._longest[read] = max(self._longest.get(read, 0), len(rows))
        if len(cache) > 2 * longest + _SLACK:  # most entries are of rows that have since changed
            self._cache[read] = dict(zip(keys, found, strict=True))
        return found
