"""Web addresses and Hugging Face repositories as sources, against a double of the Hub."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from skyctl.providers.buckets.stores import OpenStores
from skyctl.spec.models.mounts import as_bucket
from skyctl.spec.settings.stores import Stores
from tests.e2e.support import declare, files_holding, job

TOKEN = "hf_s3cret-token"
FILES = {"config.json": "{}\n", "data/a #1.txt": "a\n", "data/deep/b": "b\n"}


class Hub(BaseHTTPRequestHandler):
    """Has one private dataset, whose files it redirects to another host name, as the Hub does to its CDN."""

    def do_GET(self):
        path, is_known = (
            self.path.replace("%20", " ").replace("%23", "#"),
            TOKEN in self.headers.get("Authorization", ""),
        )
        if path.startswith("/cdn/"):
            self.reply(400 if is_known else 200, FILES[path.removeprefix("/cdn/")])
        elif not is_known:
            self.reply(401)
        elif path == "/api/datasets/me/private/revision/v1?blobs=true":
            siblings = [{"rfilename": name, "size": len(text)} for name, text in FILES.items()]
            self.reply(200, json.dumps({"sha": "abc", "siblings": siblings}))
        else:
            name = self.path.removeprefix("/datasets/me/private/resolve/abc/")
            self.reply(302, Location=f"http://localhost:{self.server.server_port}/cdn/{name}")

    do_HEAD = do_GET

    def reply(self, status, text="", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(text)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode() if self.command == "GET" else b"")


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_repositories_and_web_addresses_are_downloaded(project, s3, hub):
    project.env |= {"HF_ENDPOINT": hub, "HF_TOKEN": TOKEN}
    url = "hf://datasets/me/private@v1"
    mounts = {"all": {"source": url}, "part": f"{url}/data", "one": f"{url}/data/deep/b"}
    mounts["web/file"] = f"{hub}/cdn/config.json"
    script = "{ find all part -type f | sort; cat part/a* one web/file; } >@OUT@/seen"
    declare(
        project,
        job("read", script, file_mounts=mounts, secrets={"HF_TOKEN": None}),
        job("tokenless", file_mounts={"all": url}),
        job("refused", file_mounts={"file": f"{hub}/file"}),
    )
    said = project.apply(code=1)
    found = [*(f"all/{name}" for name in FILES), "part/a #1.txt", "part/deep/b"]
    assert project.lines("seen") == [*found, "a", "b", "{}"]
    assert "all is downloaded before `setup`" in said.stdout and "give the task the secret HF_TOKEN" in said.stderr
    assert f"{hub}/file could not be downloaded" in project.run("logs", "refused").stdout
    assert files_holding(TOKEN, project.root, project.home) == []


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("cw://models/a", "https://models.cwobject.com/a?"),
        ("hf://buckets/me/models/a", "https://s3.hf.co/me/models/a?"),
    ],
)
def test_a_store_is_addressed_as_its_maker_asks(url, address):
    mount, key = as_bucket(url), {"access_key_id": {"env": "ID"}, "secret_access_key": {"env": "KEY"}}
    client = OpenStores(Stores.model_validate({mount.store: key}), lambda _: "dummy").access(mount.store).client
    bucket, _, key = mount.remote.partition("/")
    assert client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key}).startswith(address)
