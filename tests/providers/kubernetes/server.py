"""A replica for the tests. `/stream` goes on until the pod has the file ~/enough."""

import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

WORD = os.environ["WORD"].encode()


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path != "/stream":
            self.answer(503 if self.path == "/health" and WORD == b"broken" else 200, WORD)
            return
        self.send_response(200)
        self.end_headers()
        while not (Path.home() / "enough").exists():
            self.wfile.write(WORD + b"\n")
            time.sleep(0.2)
        self.wfile.write(b"end\n")

    def do_POST(self):
        asked = self.headers["Authorization"], self.rfile.read(int(self.headers["Content-Length"])).decode()
        is_right = asked == (f"Bearer {os.environ['TOKEN']}", '{"say": "é"}')
        self.answer(503 if (Path.home() / "sick").exists() else 200 if is_right else 401)

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("", int(os.environ["SKYCTL_PORT"])), Handler).serve_forever()
