"""Tells a file that some program keeps writing from one that a person saves. Each change would run a Job again."""

from dataclasses import dataclass

_SOURCES = (".py", ".sh", ".yaml", ".yml", ".j2", ".toml", ".md", ".ipynb", "ignore")
_QUICK_SECONDS = 1.5
_SLOW_SECONDS = 30
_CHANGES_OF_A_PROGRAM = 5


@dataclass(frozen=True, slots=True)
class Streak:
    """Changes to one file, each soon after the last."""

    at: float  # the latest
    gap: float = 0  # before it
    count: int = 1

    @property
    def is_restless(self) -> bool:
        return self.count >= _CHANGES_OF_A_PROGRAM

    def may_go_on(self, now: float) -> bool:
        """Whether to wait for the next change, and take none meanwhile."""
        if self.is_restless:
            return now - self.at < max(2 * self.gap, _QUICK_SECONDS)
        return self.count > 1 and self.gap <= _QUICK_SECONDS and now - self.at < self.gap + 0.5

    def is_over(self, now: float) -> bool:
        return now - self.at > 2 * _SLOW_SECONDS


def after_change(streak: Streak | None, path: str, now: float) -> Streak:
    longest = _QUICK_SECONDS if path.endswith(_SOURCES) else _SLOW_SECONDS
    return Streak(now, now - streak.at, streak.count + 1) if streak and now - streak.at <= longest else Streak(now)
