"""Who gets into a server on loopback that has no `sign_in`."""

import json
import os
import pty
import re
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from skyctl.state.actor import actor
from tests.e2e.support import await_text, declare, files_holding, job
from tests.harness import wait_until
from tests.server.browser import chromium
from tests.server.listening import Listening
from tests.server.support import CSRF, filled_in, new_token, routes_of, settings


@pytest.mark.real_start
def test_only_its_owner_gets_in_and_the_token_is_nowhere_else(project):
    settings(project, {"webhook_secret": {"env": "HOOK"}})
    declare(project, job("hello", "env >@OUT@/env"))
    watch = Listening(project, env={"HOOK": "hook"})
    watch.await_line("SUCCEEDED", "job/hello")
    cookie = f"skyctl-{watch.url.rpartition(':')[2]}"
    for method, pattern in routes_of(project):
        for headers in ({}, {"Cookie": f"{cookie}="}, {"Cookie": f"{cookie}=é; skyctl-1={watch.token}"}):
            status = watch.request(method, f"{filled_in(pattern)}?token=wrong", "", CSRF | headers).status
            assert status == (200 if pattern in ("/healthz", "/readyz") else 401), pattern
    push = {"X-Gitlab-Event": "Push Hook", "X-Gitlab-Token": "hook"}
    assert watch.request("POST", "/api/v1/webhook", "", push).status == 200
    assert watch.request("GET", "/metrics", new_token(project, "prometheus")).status == 200
    by_cookie = {"Cookie": f"{cookie}={watch.token}"}
    assert watch.request("POST", "/api/v1/suspend", "", by_cookie, json={}).status == 403
    assert watch.request("POST", "/api/v1/suspend", "", by_cookie | CSRF, json={}).status == 200

    project.run("--server", watch.url.replace("127.0.0.1", "localhost"), "resume", cwd=project.out)
    watch.await_line("ORDERED", text=f"resume, by {actor()}")
    stranger = project.run("--server", watch.url, "status", code=1, env={"SKYCTL_HOME": str(project.out)})
    assert "you are not signed in" in stranger.stderr

    holders = files_holding(watch.token, project.base)
    assert {(file.parent, file.stat().st_mode & 0o777) for file in holders} == {(project.home / "servers", 0o600)}
    for process in (top := psutil.Process(watch.process.pid), *top.children()):
        assert watch.token not in str((process.cmdline(), process.environ()))
    assert watch.token not in watch.request("GET", "/metrics").data.decode()
    watch.stop()
    assert files_holding(watch.token, project.base) == []


def test_a_terminal_is_shown_the_link_and_a_killed_watch_leaves_no_token(project):
    ours, theirs = pty.openpty()
    watch = project.spawn("watch", "--no-sync", "--listen", "127.0.0.1:0", stderr=theirs)
    os.close(theirs)
    with open(ours) as terminal:
        link = await_text(terminal, "To sign in").split()[-1]
        [record] = project.home.glob("servers/*.json")
        assert link == json.loads(record.read_text())["link"]
        watch.kill()
        wait_until(lambda: not list(project.home.glob("servers/*")))


@contextmanager
def successor(relay_to):
    """Another program, which passes on a real server's proofs. Gives its port, and the headers that it was sent."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            heard.append(str(self.headers))
            challenge = {"X-Skyctl-Challenge": self.headers.get("X-Skyctl-Challenge", "none")}
            self.send_response(200)
            self.send_header(
                "X-Skyctl-Proof", relay_to.request("GET", "/healthz", "", challenge).headers["X-Skyctl-Proof"]
            )
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, heard
        server.shutdown()


def test_a_file_that_was_left_behind_gives_no_token_to_whoever_has_the_port_now(project):
    watch = Listening(project, "--no-sync")
    [record] = project.home.glob("servers/*.json")
    with successor(watch) as (port, heard):
        record.with_name(f"{socket.gethostname()}-127.0.0.1-{port}.json").write_text(record.read_text())
        project.run("--server", f"http://127.0.0.1:{port}", "status", code=1)
    assert len(heard) == 2
    assert "Authorization" not in str(heard) and watch.token not in str(heard)


def test_the_link_in_a_log_signs_a_browser_in_to_that_server_alone(project):
    declare(project, job("hello"))
    first, second = Listening(project), Listening(project, "--no-sync")
    first.await_line("SUCCEEDED", "job/hello")
    with chromium(project.base / "browser") as browser:
        browser.get(first.url)
        assert "you are not signed in" in browser.page_source
        browser.get(re.search(r"file://\S+", first.text)[0])
        wait_until(lambda: browser.current_url == f"{first.url}/" and "job/hello" in browser.page_source)
        browser.get(second.url)
        assert "you are not signed in" in browser.page_source
        browser.get(f"{second.url}/?q=hello&token={second.token}")
        assert browser.current_url == f"{second.url}/?q=hello"
        assert browser.execute_script("return document.cookie") == ""
        assert [(cookie["httpOnly"], cookie["sameSite"]) for cookie in browser.get_cookies()] == [(True, "Lax")] * 2
        browser.get(first.url)
        assert "job/hello" in browser.page_source
