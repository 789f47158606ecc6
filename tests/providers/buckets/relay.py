"""A way to the S3 server that can be made slow, or made to stand still."""

import socket
import threading
import time
from contextlib import suppress

_PIECE = 16 * 1024


class Relay:
    def __init__(self, port):
        self.bytes_a_second = None  # towards the server; 0 lets nothing through
        self._port, self._is_open = port, True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._is_open = False
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, is_limited):
        with suppress(OSError), source:
            while data := source.recv(_PIECE):
                while is_limited and self.bytes_a_second == 0 and self._is_open:
                    time.sleep(0.05)
                if is_limited and (rate := self.bytes_a_second):
                    time.sleep(len(data) / rate)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
