"""Runs bash in a pod, and reaches its ports."""

import json
import os
import shlex
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress

import websocket
from kubernetes.stream.ws_client import PortForward

from skyctl.model.provider import ProviderError, Stream
from skyctl.node.remote import LOADER, framed, unframed
from skyctl.providers.kubernetes.api import Api
from skyctl.providers.kubernetes.names import CONTAINER
from skyctl.providers.signals import on_signals
from skyctl.templates import render

_STDIN, _STDOUT, _STDERR, _STATUS, _RESIZE, _CLOSE = 0, 1, 2, 3, 4, 255
_FRAME_BYTES = 256 * 1024
_SILENCE_SECONDS = 60
_V4, _V5 = "v4.channel.k8s.io", "v5.channel.k8s.io"


class _HungUp(ProviderError):
    pass


class PodShell:
    def __init__(self, api: Api, pod: Callable[[], str], on_use: Callable[[], None] = lambda: None) -> None:
        self._api = api
        self._pod = pod
        self._on_use = on_use

    def _exec(self, script: str, protocol: str, terminal: bool = False) -> websocket.WebSocket:
        streams = {"stdin": "true", "stdout": "true", "tty" if terminal else "stderr": "true"}
        command = ["bash", "-c", render("kubernetes/home.sh") + script]
        return self._api.socket(self._pod(), "exec", {"container": CONTAINER, "command": command, **streams}, protocol)

    def run(self, script: str, stdin: Iterable[bytes] = ()) -> bytes:
        # Before Kubernetes 1.30 stdin cannot be closed by itself, so its length goes first.
        data = b"".join(framed(script, stdin))
        try:
            with self._api.explained():
                try:
                    reply = self._exchange(data)
                except (websocket.WebSocketConnectionClosedException, ConnectionResetError, _HungUp):
                    # A proxy on the way may drop the last frames, and every script is safe to repeat.
                    reply = self._exchange(data)
        finally:
            self._on_use()
        return unframed(*reply)

    def _exchange(self, data: bytes) -> tuple[int, bytes, bytes]:
        received = {_STDOUT: bytearray(), _STDERR: bytearray()}
        with closing(self._exec(f"head -c {len(data)} | {{ {LOADER}; }}", _V4)) as channel:
            channel.settimeout(_SILENCE_SECONDS)
            _in_background(channel, (data[start : start + _FRAME_BYTES] for start in range(0, len(data), _FRAME_BYTES)))
            code = _receive(channel, lambda stream, piece: received[stream].extend(piece))
        return code, bytes(received[_STDOUT]), bytes(received[_STDERR])

    def attach(self, script: str) -> int:
        terminal = sys.stdin.isatty() and sys.stdout.isatty()
        script = f"export TERM={shlex.quote(os.environ.get('TERM', 'xterm'))}\n{script}" if terminal else script
        with (
            self._api.explained(),
            closing(self._exec(script, f"{_V5},{_V4}", terminal)) as channel,
            ExitStack() as undo,
        ):
            channel.settimeout(None)
            if terminal:
                undo.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
                undo.enter_context(on_signals([signal.SIGWINCH], lambda: _resize(channel)))
                tty.setraw(0)
                _resize(channel)
            can_close = (channel.getheaders() or {}).get("sec-websocket-protocol") == _V5
            _in_background(channel, iter(lambda: os.read(0, _FRAME_BYTES), b""), then_close=can_close)
            return _receive(channel, _pass_on)

    def dial(self, port: int) -> Stream:
        channel = self._api.socket(self._pod(), "portforward", {"ports": port}, _V4)
        stream: Stream = PortForward(channel, [port]).socket(port)
        return stream


def _pass_on(stream: int, piece: bytes) -> None:
    target = (sys.stdout if stream == _STDOUT else sys.stderr).buffer
    target.write(piece)
    target.flush()


def _resize(channel: websocket.WebSocket) -> None:
    width, height = os.get_terminal_size()
    with suppress(OSError, websocket.WebSocketException):  # the reader finds out, and says why
        channel.send_binary(bytes([_RESIZE]) + json.dumps({"Width": width, "Height": height}).encode())


def _in_background(channel: websocket.WebSocket, pieces: Iterator[bytes], then_close: bool = False) -> None:
    def send() -> None:
        with suppress(OSError, websocket.WebSocketException):  # a script that stops reading says why itself
            for piece in pieces:
                channel.send_binary(bytes([_STDIN]) + piece)
            if then_close:
                channel.send_binary(bytes([_CLOSE, _STDIN]))

    threading.Thread(target=send, daemon=True).start()


def _receive(channel: websocket.WebSocket, take: Callable[[int, bytes], None]) -> int:
    """Passes on the output, and gives the exit code."""
    status = b""
    while not status.endswith(b"}") and (frame := channel.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
        data = bytes(frame[1])
        if data[:1] == bytes([_STATUS]):
            status += data[1:]
        elif len(data) > 1 and data[0] in (_STDOUT, _STDERR):
            take(data[0], data[1:])
    if not status:
        raise _HungUp("the pod ended the connection")
    outcome = json.loads(status)
    if outcome["status"] == "Success":
        return 0
    if outcome.get("reason") != "NonZeroExitCode":
        raise ProviderError(f"bash could not be run in the pod: {outcome.get('message')}")
    return int(outcome["details"]["causes"][0]["message"])
