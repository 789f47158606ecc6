"""A real HTTP server on loopback that misbehaves on request. A test paces it, so that none depends on speed."""

import base64
import gzip
import hashlib
import queue
import select
import socket
import struct
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from itertools import count
from socketserver import ThreadingTCPServer
from typing import NamedTuple

from skyctl.model.traffic import Backend, Probe

PROBE = Probe("v1", "/health", interval=0.1, timeout=5)
ZIPPED = gzip.compress(b"tokens " * 1000, mtime=0)
_numbers = count()


class Seen(NamedTuple):
    method: str
    target: str
    headers: object
    body: bytes


class Replica(ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.id, self.port = f"b{next(_numbers)}", self.server_address[1]
        self.health = lambda seen: 200
        self.probes, self.requests, self.uploaded = [], [], []
        self.chunks = queue.Queue()  # what /stream sends. None ends it
        self.released, self.abandoned = threading.Event(), threading.Event()
        self.drops = False  # hangs up on every request but probes
        self.forgets = False  # hangs up on a connection's second request, as when its keep-alive ends just then
        self.connections = set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def backend(self, probe=PROBE, **changes):
        return Backend(self.id, f"unit-{self.id}", "127.0.0.1", self.port, probe, **changes)

    def handle_error(self, request, client_address):
        pass

    def stop(self):
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    answered = 0

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, *args):
        pass

    def serve(self):
        name = self.path.partition("?")[0].split("/")[1]
        if name == "health":
            seen = Seen(self.command, self.path, self.headers, b"".join(self.pieces()))
            self.server.probes.append(seen)
            self.answer(self.server.health(seen))
            return
        if name == "early":  # responds without reading the body
            self.answer(413)
            return
        if self.server.forgets and self.answered:
            self.close_connection = True
            return
        self.answered += 1
        self.seen = Seen(self.command, self.path, self.headers, b"".join(self.pieces()))
        self.server.requests.append(self.seen)
        if self.server.drops:
            self.close_connection = True
        else:
            getattr(self, f"on_{name}", lambda: self.answer(200, self.server.id.encode()))()

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = do_OPTIONS = serve

    def pieces(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            piece = self.rfile.read(size + 2)[:-2]
            self.server.uploaded.append(piece)
            yield piece
        self.rfile.readline()

    def begin(self, status, *headers):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def answer(self, status, body=b"", *headers):
        self.begin(status, ("Content-Length", len(body)), *headers)
        if self.command != "HEAD":
            self.wfile.write(body)

    def is_abandoned(self):
        if select.select([self.connection], [], [], 0.01)[0]:
            self.close_connection = True
            self.server.abandoned.set()
        return self.close_connection and self.server.abandoned.is_set()

    def on_echo(self):
        self.answer(200, self.seen.body)

    def on_verbatim(self):
        self.wfile.write(self.seen.body)
        self.close_connection = True

    def on_fail(self):
        self.answer(500, b"broken")

    def on_empty(self):
        self.begin(204)

    def on_moved(self):
        cookies = [("Set-Cookie", "a=1; Path=/"), ("Set-Cookie", "b=2; Path=/")]
        self.answer(302, b"", ("Location", "/elsewhere"), ("Keep-Alive", "timeout=5"), *cookies)

    def on_zipped(self):
        self.answer(200, ZIPPED, ("Content-Encoding", "gzip"))

    def on_wait(self):
        while not self.server.released.is_set():
            if self.is_abandoned():
                return
        self.answer(200, self.server.id.encode())

    def on_stream(self):
        self.begin(200, ("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked"))
        while not self.is_abandoned():
            with suppress(queue.Empty):
                chunk = self.server.chunks.get_nowait() or b""
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                if not chunk:
                    return

    def on_cut(self):
        self.begin(200, ("Transfer-Encoding", "chunked"))
        self.wfile.write(b"4\r\nhalf\r\n")
        self.server.released.wait(60)
        self.close_connection = True

    def on_reset(self):
        self.begin(200)
        self.wfile.write(b"half")
        self.server.released.wait(60)
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.rfile.close()
        self.connection.close()

    def on_unframed(self):
        self.begin(200, ("Connection", "close"))
        self.wfile.write(b"until the end")

    def on_socket(self):
        """Sends back the very bytes that it gets."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.begin(101, ("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", accept))
        self.close_connection = True
        with suppress(OSError):
            while data := self.rfile.read1():
                self.wfile.write(data)
        self.server.abandoned.set()
