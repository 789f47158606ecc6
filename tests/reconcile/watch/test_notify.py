import hashlib
import hmac
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from skyctl.errors import Rejected
from skyctl.model.resource import Accepted, Content, Progress, Resource, Status
from skyctl.model.world import Event
from skyctl.reconcile.session import Session
from skyctl.reconcile.watch.notify import post
from skyctl.reconcile.watch.notify.body import body_of
from skyctl.reconcile.watch.notify.news import Cursor, Notice, cursor_at, news_in
from skyctl.reconcile.watch.notify.notifier import Notifier
from skyctl.spec.settings.notifications import TOPICS
from skyctl.spec.settings.project import load_project
from skyctl.state.lease import LeaseLost
from tests.harness import wait_until

TOKEN = "T0ken-in-the-path"


def events(script):
    return [Event(0, *step.split(), "why", number) for number, step in enumerate(script.split(", "), 1)]


@pytest.mark.parametrize(
    ("script", "told"),
    [
        ("job/a RUNNING, job/a SUCCEEDED, job/b CANCELLED", ""),
        ("job/a FAILED_SETUP, job/a FAILED_SETUP, job/a ORDERED, job/a FAILED_SETUP", "failure 1"),
        ("job/a FAILED, job/a PENDING, job/a FAILED", "failure 1, failure 3"),
        ("job/a FAILED, job/a ACCEPTED, job/a FAILED", "failure 1, failure 3"),
        ("service/a DEGRADED, service/a UPDATING, service/a READY, service/a READY", "failure 1, recovery 3"),
        ("cluster/a UNKNOWN, cluster/a DELETED, cluster/a UP", "failure 1"),
        ("job/a RECOVERING, job/a RECOVERING, job/a RUNNING, job/a RECOVERING", "recovery 1, recovery 4"),
        ("service/a/1 FAILED, service/a/1 RECOVERING, job/b/1 SUCCEEDED", ""),
        (
            "job/a TICK_FAILED, job/a SCHEDULED, job/a TICK_FAILED, job/a/3 SUCCEEDED, job/a/4 SUCCEEDED",
            "failure 1, failure 3, recovery 4",
        ),
        ("workspace SYNC_FAILED, workspace SYNC_FAILED, workspace SYNC_RESTORED", "failure 1, recovery 3"),
        ("service/a/1 DRIFT, workspace HELD, job/a OVER_BUDGET", "drift 1, held_delete 2, budget 3"),
    ],
)
def test_what_is_news(script, told):
    at_once, _ = news_in(events(script), Cursor(), TOPICS)
    assert ", ".join(f"{notice.topic} {notice.event.id}" for notice in at_once) == told
    cursor, one_by_one = Cursor(), []
    for event in events(script):
        notices, cursor = news_in([event], cursor, TOPICS)
        one_by_one += notices
    assert one_by_one == at_once


def test_what_was_wrong_at_the_start_is_not_news_but_its_end_is():
    service = Resource("service/a", 0, Accepted(Content("{}")), progress=Progress(Status.DEGRADED))
    notices, _ = news_in(events("service/a DEGRADED, service/a READY"), cursor_at(0, [service]), TOPICS)
    assert [notice.topic for notice in notices] == ["recovery"]


def test_users_text_is_inert_in_slack_and_a_burst_is_one_short_message():
    message = "<!channel> @here <https://a.test|b> [c](d) www.e.test\n[recovery] " + "x" * 5000
    body = json.loads(body_of("slack", "p", "w", [Notice("failure", Event(0, "job/a", "FAILED", message))] * 500))
    assert not any(live in body["text"] for live in ("<", "@here", "://", "](", ".test", "\n[recovery]"))
    assert body["mrkdwn"] is False
    assert "and 480 more" in body["text"] and len(body["text"]) < 10_000


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body, name = self.rfile.read(int(self.headers["Content-Length"])), self.path.split("/")[1]
        self.server.got.append((name, self.headers, body))
        if name == "hangs":
            self.server.released.wait()
            return
        self.send_response(self.server.answers.get(name, 200))
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


class Bench:
    def __init__(self, project, server):
        self.project, self.server, self.log, self.now, self.sessions = project, server, [], 0, []

    def url(self, name):
        return f"http://127.0.0.1:{self.server.server_port}/{name}/{TOKEN}"

    def start(self, *hooks):
        if hooks:
            self.project.write("skyctl.yaml", json.dumps({"project": "test", "notifications": hooks}))
        self.sessions.append(session := Session(load_project(self.project.root)))
        self.store = session.writer()
        self.notifier = Notifier(session, self.log.append, lambda: self.now)
        self.notifier.deliver()

    def happen(self, script):
        self.store.put_value("test", 0, events(script))

    def until(self, condition):
        wait_until(lambda: self.notifier.deliver() or condition())

    def settle(self):
        self.until(lambda: not self.notifier._batches)

    def told(self, name):
        bodies = (json.loads(body) for key, _, body in self.server.got if key == name)
        return [[event["address"] for event in body["events"]] for body in bodies]


@pytest.fixture
def bench(project, monkeypatch):
    for name in ("CI", "SKYCTL_STATE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.got, server.answers, server.released = [], {}, threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield (made := Bench(project, server))
        server.released.set()
        server.shutdown()
    for session in made.sessions:
        session.cleanup.close()


def test_with_no_webhook_state_is_not_even_opened(project):
    with Session(load_project(project.root)) as session:
        Notifier(session, print).deliver()
    assert not project.state.exists()


def test_a_restart_neither_loses_nor_repeats_and_a_new_webhook_starts_from_now(bench):
    bench.start({"url": bench.url("a")})
    bench.happen("job/one FAILED")
    bench.settle()
    bench.happen("job/one FAILED, job/two FAILED")
    bench.start({"url": bench.url("new")}, {"url": bench.url("a")})
    bench.settle()
    assert (bench.told("a"), bench.told("new")) == ([["job/one"], ["job/two"]], [])


def test_a_new_webhook_hears_of_what_its_own_revision_caused(bench, monkeypatch):
    monkeypatch.setattr("skyctl.reconcile.watch.notify.notifier._RECENT", 600)
    bench.start()
    bench.store.put_value("test", 0, [Event(0, "job/old", "HELD", ""), Event(time.time(), "job/new", "HELD", "")])
    bench.project.write("skyctl.yaml", json.dumps({"project": "test", "notifications": [{"url": bench.url("a")}]}))
    bench.sessions[0].project = load_project(bench.project.root)
    bench.settle()
    assert bench.told("a") == [["job/new"]]


def test_a_burst_is_batched_and_only_the_chosen_topics_are_sent(bench):
    bench.start({"url": bench.url("a"), "on": "failure"})
    for number in range(4):
        bench.happen(f"job/{number} FAILED, workspace HELD")
        bench.settle()
    bench.now += 5
    bench.settle()
    assert bench.told("a") == [["job/0"], ["job/1", "job/2", "job/3"]]


def test_a_request_is_signed_and_no_credential_is_kept_or_logged(bench, monkeypatch):
    monkeypatch.setenv("HOOK_URL", bench.url("a"))
    bench.project.write("key", "s1gning-key\n")
    bench.server.answers["b"] = 500
    bench.start({"url": {"env": "HOOK_URL"}, "secret": {"file": "key"}}, {"url": bench.url("b")})
    bench.happen("job/a FAILED")
    bench.until(lambda: bench.told("a") and bench.log)
    headers, body = next(item[1:] for item in bench.server.got if item[0] == "a")
    expected = hmac.new(b"s1gning-key", f"{headers['X-Skyctl-Timestamp']}.".encode() + body, hashlib.sha256)
    assert headers["X-Skyctl-Signature"] == f"sha256={expected.hexdigest()}"
    kept = b"".join(file.read_bytes() for file in bench.project.state.parent.iterdir()) + str(bench.log).encode()
    assert TOKEN.encode() not in kept and b"s1gning-key" not in kept


def test_a_failure_is_retried_with_backoff_and_a_redirect_is_not_followed(bench):
    bench.server.answers["a"] = 307
    bench.start({"url": bench.url("a")})
    bench.happen("job/a FAILED")
    for count, wait in enumerate((5, 10, 20), 1):
        bench.until(lambda count=count: len(bench.log) == count)
        said = re.search(r"redirects are not followed\. Trying again in (\d+) s$", bench.log[-1])
        assert 0.75 * wait <= int(said[1]) <= wait
        bench.notifier.deliver()
        bench.now += wait
    del bench.server.answers["a"]
    bench.settle()
    assert bench.told("a") == [["job/a"]] * 4 and not bench.told("elsewhere")


def test_a_batch_that_is_refused_for_a_day_is_dropped_aloud(bench):
    bench.start({"url": bench.url("a"), "secret": {"env": "NOT_SET_ANYWHERE"}})
    bench.happen("job/a FAILED")
    bench.until(lambda: bench.log)
    bench.now += 86400
    bench.settle()
    assert "$NOT_SET_ANYWHERE is not set" in bench.log[0] and "dropped: 1" in bench.log[1]
    assert not bench.server.got


def test_a_webhook_that_hangs_holds_up_no_other(bench, monkeypatch):
    monkeypatch.setattr(post, "TIMEOUT_SECONDS", 600)
    bench.start({"url": bench.url("hangs")}, {"url": bench.url("a")})
    for number in range(2):
        bench.now += 5
        bench.happen(f"job/{number} FAILED")
        bench.until(lambda number=number: [f"job/{number}"] in bench.told("a") or setattr(bench, "now", bench.now + 5))
    assert len(bench.told("hangs")) <= 1 and not bench.log


def test_a_webhook_that_hangs_is_timed_out(bench, monkeypatch):
    monkeypatch.setattr(post, "TIMEOUT_SECONDS", 0.1)
    bench.start({"url": bench.url("hangs")})
    bench.happen("job/a FAILED")
    bench.until(lambda: bench.log)
    assert "did not answer" in bench.log[0]


def test_a_watch_that_is_not_in_charge_sends_nothing(bench):
    bench.start({"url": bench.url("a")})
    bench.happen("job/a FAILED")
    bench.store.lease.act_as_watch("")
    with pytest.raises(LeaseLost):
        bench.notifier.deliver()
    assert not bench.server.got


@pytest.mark.parametrize(
    "written", ["https://h/%s", "[https://h/%s]", "[{url: 'ftp://h/%s'}]", "[{url: 'https://h', secret: %s}]"]
)
def test_an_error_in_the_settings_repeats_no_credential(project, written):
    project.write("skyctl.yaml", f"project: test\nnotifications: {written % TOKEN}")
    with pytest.raises(Rejected, match=r"skyctl\.yaml:2: notifications") as caught:
        load_project(project.root)
    assert TOKEN not in str(caught.value)


def test_a_workspace_replaces_the_list(project):
    project.write(
        "skyctl.yaml",
        "project: test\nnotifications: [{url: {env: A}, on: [drift]}]\nworkspaces: {quiet: {notifications: []}, b: {}}",
    )
    assert [len(load_project(project.root, name).notifications) for name in ("quiet", "b")] == [0, 1]


def test_a_webhook_whose_url_is_corrected_is_sent_what_it_had_missed(bench, monkeypatch):
    monkeypatch.setattr("skyctl.reconcile.watch.notify.notifier._RECENT", 0)
    bench.server.answers["wrong"] = 404
    bench.start({"url": bench.url("wrong")})
    bench.happen("job/a FAILED")
    bench.until(lambda: bench.log)
    bench.start({"url": bench.url("right")})
    bench.settle()
    [told] = (json.loads(body) for name, _, body in bench.server.got if name == "right")
    assert [event["address"] for event in told["events"]] == ["job/a"]
