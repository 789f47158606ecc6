"""The dashboard's pages as HTML, from a real `watch`."""

import html
import re

from tests.e2e.serving import ask, service
from tests.e2e.support import declare, use_faulty_provider
from tests.harness import wait_until
from tests.server.listening import Listening
from tests.server.support import metric

PAGES = ("/", "/graph", "/history", "/history/1", "/cost", "/infrastructure", "/workspaces", "/resources/cluster/dev")


def source_of(server, path, token=None, status=200):
    response = server.request("GET", path, token)
    assert response.status == status, response.data
    return response.data.decode()


def text_of(*args, **options):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", source_of(*args, **options).replace("</", " </"))).split())


def buttons(*args):
    return re.findall(r'data-action="(\w+)"', source_of(*args))


def test_a_user_sees_only_their_workspaces_and_buttons_and_is_told_of_a_failed_refresh(project):
    faults = use_faulty_provider(project)
    settings = "workspaces: {lab: {}, hidden: {}}\nserver: {sign_in: {}}\n"
    project.write("skyctl.yaml", (project.root / "skyctl.yaml").read_text() + settings)
    waiting = [
        {"kind": "Job", "name": f"j{n:02}", "schedule": {"cron": "0 0 29 2 *"}, "run": "true"} for n in range(55)
    ]
    declare(project, {"kind": "Cluster", "name": "dev"}, *waiting)
    server = Listening(project)
    server.await_line("UP", "cluster/dev")
    viewer = project.run("token", "create", "viewer", "--also", "lab").stdout.strip()
    operator = project.run("token", "create", "operator", "--role", "operator").stdout.strip()

    assert buttons(server, "/resources/cluster/dev", operator) == ["stop", "suspend"]
    (faults / "sweep-fails").touch()  # only now, as a Cluster that has become UNKNOWN offers no stop
    assert buttons(server, "/resources/job/j00", operator) == ["retry", "suspend"]
    for path in PAGES:
        source = source_of(server, f"{path}?workspace=default", viewer)
        assert "data-action" not in source and "workspace=hidden" not in source
        links = re.findall(r'<a [^>]*href="(/[^"]*)"', source)
        assert [link for link in links if "workspace=" not in link] == []
    assert "workspace=lab" in source_of(server, "/workspaces", viewer)
    assert "Nothing has been applied yet" in text_of(server, "/?workspace=lab", viewer)
    assert "no such thing" in text_of(server, "/resources/cluster/dev?workspace=lab", viewer, status=404)

    wait_until(lambda: "the list call timed out" in text_of(server, "/infrastructure", viewer))
    assert "Drift Unknown" in text_of(server, "/", viewer)

    def listed(query):
        return re.findall(r'<tr data-key="([^"]+)"', source_of(server, f"/?{query}", viewer))

    assert listed("kind=job&page=2") == listed("kind=job&page=999") == [f"job/j{n}" for n in range(50, 55)]
    assert listed("q=J07+scheduled&state=waiting&page=x") == ["job/j07"]
    assert listed("q=j07&state=ended") == []


def test_a_canary_and_a_held_delete_are_shown(project):
    update = {"strategy": "canary", "canary": {"steps": [25, 50], "interval": "1h"}}
    declare(project, service("old", update=update), {"kind": "Cluster", "name": "dev"})
    server = Listening(project)
    server.await_line("READY", "service/api")
    declare(project, service("new", update=update))
    server.await_line("UPDATING", "service/api", "1 replica; canary at 25%")
    ask(server.get("/api/v1/status?address=service/api")["resources"][0]["endpoint"])

    wait_until(lambda: "1 Requests in the last minute" in text_of(server, "/resources/service/api"))
    assert "25% to the canary" in text_of(server, "/resources/service/api")
    assert "Replica of a Service" in text_of(server, "/resources/service/api/2")
    assert buttons(server, "/resources/service/api/2") == []
    assert '- envs.WORD: "old" + envs.WORD: "new"' in text_of(server, "/history")
    assert "Its delete is held" in text_of(server, "/resources/cluster/dev")

    assert server.request("POST", "/api/v1/suspend", headers={"X-Skyctl-Request": "1"}, json={}).status == 200
    assert buttons(server, "/") == ["resume"]


def test_a_change_that_loses_data_is_shown_as_held_until_it_is_applied(project):
    declare(project, dev := {"kind": "Cluster", "name": "dev", "num_nodes": 2})
    server = Listening(project)
    server.await_line("UP", "cluster/dev")
    declare(project, dev | {"num_nodes": 1})
    server.await_line("HELD", "cluster/dev")
    assert "1 change held for approval" in text_of(server, "/")
    assert "A change is held for approval" in text_of(server, "/resources/cluster/dev")
    assert server.get("/api/v1/status")["sync"]["held_losses"] == ["cluster/dev"]
    assert metric(server, "skyctl_held_losses") == 1
    project.apply()
    wait_until(lambda: "held" not in text_of(server, "/") and metric(server, "skyctl_held_losses") == 0)
