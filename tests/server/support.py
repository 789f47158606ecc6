"""What the server's tests share."""

import base64
import json
import re

import bcrypt
import psutil
from prometheus_client.parser import text_string_to_metric_families

from skyctl.reconcile.loop.meter import Meter
from skyctl.server.app import make_app
from skyctl.server.core.heartbeat import Heartbeat, ServerConfig
from skyctl.server.core.site import Site
from skyctl.spec.loading.variables import Inputs
from skyctl.spec.settings.project import load_project

PASSWORD = "password-of-the-tests"
TOKEN = "token-of-the-start"
CSRF = {"X-Skyctl-Request": "1"}


def site_of(project):
    config = ServerConfig(
        load_project(project.root), Inputs(), "127.0.0.1", needs_sign_in=False, has_state=False, token=TOKEN
    )
    return Site(Heartbeat(Meter(), config), {})


def routes_of(project):
    """Each method and pattern of the app, the dashboard's too."""
    app = make_app(site_of(project))
    return sorted({(route.method, route.resource.canonical) for route in app.router.routes()})


def filled_in(pattern):
    values = {"address": "job/hello", "serial": "1"}
    return re.sub(r"\{(\w+)}", lambda match: values.get(match[1], "x"), pattern)


def settings(project, server, **others):
    draft = project.write(".draft", json.dumps({"project": "test", "server": server} | others))
    draft.replace(project.root / "skyctl.yaml")


def htpasswd(project, *users):
    """As `htpasswd -B` writes it."""
    hashed = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode().replace("$2b$", "$2y$")
    (file := project.base / "htpasswd").write_text("".join(f"{user}:{hashed}\n" for user in users))
    return str(file)


def basic(user, password=PASSWORD):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def new_token(project, name, *args, workspace="default"):
    return project.run("-w", workspace, "token", "create", name, *args).stdout.strip()


def metric(watch, name, token=None, **labels):
    response = watch.request("GET", "/metrics", token)
    assert response.status == 200, response.data
    samples = (item for family in text_string_to_metric_families(response.data.decode()) for item in family.samples)
    return sum(item.value for item in samples if item.name == name and labels.items() <= item.labels.items())


def server_process(watch):
    children = psutil.Process(watch.process.pid).children()
    return next(child for child in children if "skyctl.cli.serving" in child.cmdline())
