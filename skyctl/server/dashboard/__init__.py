"""The pages for people. Each is made whole on the server; their scripts only keep them current."""

from aiohttp import web

from skyctl.server.dashboard import assets, cost, graph, history, infrastructure, overview, resource, workspaces
from skyctl.server.dashboard.refresh import REFRESH_CACHE, RefreshCache


def add_routes(app: web.Application) -> None:
    app[REFRESH_CACHE] = RefreshCache()
    app.router.add_get("/", overview.show)
    app.router.add_get("/resources/{address:.+}", resource.show)
    app.router.add_get("/graph", graph.show)
    app.router.add_get("/history", history.show)
    app.router.add_get("/history/{serial}", history.show)
    app.router.add_get("/cost", cost.show)
    app.router.add_get("/infrastructure", infrastructure.show)
    app.router.add_get("/workspaces", workspaces.show)
    app.router.add_get("/static/{name}", assets.show)
