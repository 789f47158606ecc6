"""A running `skyctl watch --listen`, on a free loopback port."""

import json
from contextlib import suppress

import urllib3

from tests.e2e.watching import Watch
from tests.harness import wait_until


class Listening(Watch):
    """`project.close()` ends it, and its server with it."""

    def __init__(self, project, *args, **options):
        self.token = None
        super().__init__(project, "--listen", "127.0.0.1:0", *args, **options)
        self.url = self.await_line(text="Listening on ")["message"].split()[2].rstrip(".")
        self._seen = 0
        wait_until(self._is_ready)
        records = (json.loads(file.read_text()) for file in project.home.glob("servers/*.json"))
        self.token = next((record["token"] for record in records if record["url"] == self.url), None)

    def _is_ready(self):
        assert self.process.poll() is None and "Traceback" not in self.text, self.text
        with suppress(urllib3.exceptions.HTTPError):
            return self.request("GET", "/readyz", timeout=2).status == 200

    def request(self, method, path, token=None, headers=None, timeout=60, **options):
        """By default with the token that it made at its start, if it made one. An empty token sends none."""
        token = self.token if token is None else token
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        return urllib3.PoolManager().request(
            method, self.url + path, headers=headers, timeout=timeout, retries=False, **options
        )

    def get(self, path, token=None, **options):
        """The JSON of an answer that must be a 200."""
        response = self.request("GET", path, token, **options)
        assert response.status == 200, response.data
        return json.loads(response.data)
