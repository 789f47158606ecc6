"""A registry that needs a login, and has one image whose layer the node already holds. It runs in a pod."""

import base64
import hashlib
import http.server
import json
import os

config = os.environ["CONFIG"].encode()
kinds = "application/vnd.oci.image"
manifest = {
    "schemaVersion": 2,
    "mediaType": f"{kinds}.manifest.v1+json",
    "config": {
        "mediaType": f"{kinds}.config.v1+json",
        "size": len(config),
        "digest": f"sha256:{hashlib.sha256(config).hexdigest()}",
    },
    "layers": [
        {
            "mediaType": f"{kinds}.layer.v1.tar",
            "size": int(os.environ["SIZE"]),
            "digest": json.loads(config)["rootfs"]["diff_ids"][0],
        }
    ],
}


class Registry(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:the password").decode()
        body = b"" if not allowed else json.dumps(manifest).encode() if "/manifests/" in self.path else config
        self.send_response(200 if allowed else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.send_header("Content-Type", manifest["mediaType"])
        self.send_header("Content-Length", len(body))
        self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(body).hexdigest()}")
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


server = http.server.HTTPServer(("127.0.0.1", 0), Registry)
print(server.server_port, flush=True)
server.serve_forever()
