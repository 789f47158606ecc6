"""Where a revision came from, and what a syncing `watch` last found there."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a client of the server prints a `Source`, and needs none of the rest of the model
    from skyctl.model.world import World


@dataclass(frozen=True, slots=True)
class Source:
    place: str  # a folder, or a git URL with no password and its branch or tag
    commit: str = ""
    author: str = ""
    subject: str = ""
    is_edited: bool = False  # the files are not as they were committed

    def __str__(self) -> str:
        if not self.commit:
            return self.place
        return f"{self.commit[:8]}{' with edits' if self.is_edited else ''} by {self.author}"


@dataclass(frozen=True, slots=True)
class Sync:
    place: str = ""
    checked_at: float = 0
    in_force: Source | None = None
    since: float = 0
    error: str = ""  # why something newer may not be in force
    refused: Source | None = None  # what that is, if it could be fetched
    held_deletes: tuple[str, ...] = ()
    held_changes: tuple[str, ...] = ()  # to resources that are suspended
    held_losses: tuple[str, ...] = ()  # changes that lose data, and those that depend on them
    revision: int = 0  # the state's revision at the time that these changes were held

    def losses_held(self, world: "World") -> list[str]:
        """`held_losses`, less those that have been applied since."""
        resources = world.resources
        return [key for key in self.held_losses if key not in resources or resources[key].revision <= self.revision]

    def still_held(self, world: "World") -> list[str]:
        """The held deletes, less those that have been applied since."""
        return [
            key for key in self.held_deletes if key in world.resources and not world.resources[key].accepted.deleting
        ]
