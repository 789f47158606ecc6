"""Sign-in through a real oauth2-proxy, with its htpasswd form in place of an identity provider."""

import os
import secrets
import shutil
import subprocess
from contextlib import contextmanager, suppress

import urllib3

from tests.harness import free_port, require, wait_until
from tests.server.listening import Listening
from tests.server.support import CSRF, PASSWORD, htpasswd, new_token, settings

PROXY = os.environ.get("SKYCTL_TEST_OAUTH2_PROXY") or shutil.which("oauth2-proxy")


@contextmanager
def proxy_before(project, upstream):
    """Gives a way to ask it."""
    address = f"127.0.0.1:{free_port()}"
    # It must have a provider, though nobody is sent there.
    options = {f"{name}-url": upstream for name in ("login", "redeem", "validate")} | {
        "provider": "github",
        "client-id": "unused",
        "client-secret": "unused",
        "http-address": address,
        "upstream": upstream,
        "cookie-secret": secrets.token_hex(16),
        "cookie-secure": "false",
        "htpasswd-file": htpasswd(project, "looker", "doer"),
        "htpasswd-user-group": "team",
        "skip-auth-route": "^/api/v1/(webhook|events)$",
    }

    def ask(method, path, **options):
        return urllib3.PoolManager().request(method, f"http://{address}{path}", retries=False, timeout=60, **options)

    def is_up():
        assert process.poll() is None, log.read_text()
        with suppress(urllib3.exceptions.HTTPError):
            return ask("GET", "/ping").status == 200

    with (log := project.base / "proxy.log").open("w") as file:
        process = subprocess.Popen([PROXY, *(f"--{k}={v}" for k, v in options.items())], stdout=file, stderr=file)
    try:
        wait_until(is_up)
        yield ask
    finally:
        process.kill()
        process.wait()


def test_the_proxy_says_who_it_is_and_nobody_else_can(project):
    require(PROXY, "there is no oauth2-proxy: see .ci/run")
    roles = [{"role": "viewer", "groups": ["team"]}, {"role": "operator", "users": ["doer"], "groups": ["admins"]}]
    proxy = {"addresses": ["127.0.0.1"], "user_header": "X-Forwarded-User"}
    settings(project, {"sign_in": {"proxy": proxy}, "roles": roles})
    watch = Listening(project, "--no-sync")
    claim = {"X-Forwarded-User": "doer", "X-Forwarded-Groups": "admins"}
    with proxy_before(project, watch.url) as ask:

        def signed_in(user):
            form = {"username": user, "password": PASSWORD}
            response = ask("POST", "/oauth2/sign_in", fields=form, encode_multipart=False)
            return CSRF | {"Cookie": response.headers["Set-Cookie"].partition(";")[0]}

        assert ask("GET", "/api/v1/status", headers=claim).status == 403
        assert ask("GET", "/api/v1/events", headers=claim).status == 401  # let through, without the claim
        looker, doer = signed_in("looker"), signed_in("doer")
        assert ask("GET", "/api/v1/status", headers=looker).json()["project"] == "test"
        refused = ask("POST", "/api/v1/suspend", headers=looker | claim, json={})
        assert refused.status == 403 and b"looker may view" in refused.data
        assert ask("POST", "/api/v1/suspend", headers={"Cookie": doer["Cookie"]}, json={}).status == 403
        assert ask("POST", "/api/v1/suspend", headers=doer, json={}).status == 200
        watch.await_line("ORDERED", text="suspend, by doer")
    assert watch.request("GET", "/api/v1/status").status == 401
    watch.get("/api/v1/status", new_token(project, "ci"))

    settings(project, {"sign_in": {"proxy": proxy | {"addresses": ["192.0.2.0/24"]}}, "roles": roles})
    wait_until(lambda: watch.request("GET", "/api/v1/status", headers=claim).status == 401)
    watch.stop()
