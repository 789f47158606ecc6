"""Who is asking, and about which workspace. By the time that a handler runs, `guard` has let them in.

Reading is cheap: a visit's session decodes only the rows that have changed since any request last read them, so
`session.world()` needs no cache and is never stale. Do not alter what it gives.
"""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

from aiohttp import web

from skyctl.reconcile.session import Session
from skyctl.server.core.site import Site

T = TypeVar("T")
CSRF_HEADER = "X-Skyctl-Request"
_READ_SECONDS = 30


@dataclass(frozen=True)
class Visit:
    site: Site = field(repr=False)
    user: str
    workspace: str
    may_operate: bool
    workspaces: list[str]  # that the user may view

    @property
    def is_to_own_workspace(self) -> bool:
        """The `watch`'s options and environment are meant for no other."""
        return self.workspace == self.site.terms.project.workspace

    @property
    def csrf_headers(self) -> dict[str, str]:
        """For a POST. Another site's page cannot send these, as no preflight is ever granted."""
        return {CSRF_HEADER: "1", "Content-Type": "application/json"}

    async def read(self, call: Callable[[Session], T], seconds: float | None = _READ_SECONDS) -> T:
        """Runs `call` on a worker thread."""

        def in_session() -> T:
            with self.site.session(self.workspace, self.user) as session:
                return call(session)

        return await self.site.work(in_session, seconds)

    async def shared(self, key: Hashable, call: Callable[[Session], T]) -> T:
        """A `read` whose answer is shared by those who ask at once, so it must not depend on who asks."""
        return await self.site.shared.answer((self.workspace, key), lambda: self.read(call))

    async def costly(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """Shared too, and counted against the visitor, as it calls the providers that the driver needs."""
        return await self.site.shared.answer((self.workspace, key), make, charged_to=self.user)


VISIT = web.RequestKey("visit", Visit)


def visit_of(request: web.Request) -> Visit:
    return request[VISIT]
