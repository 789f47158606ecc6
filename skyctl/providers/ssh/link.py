"""The one connection to a host, shared by all that is done there."""

import base64
import logging
import shlex
import socket
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import fabric
import paramiko

from skyctl.model.provider import ProviderError, Stream
from skyctl.node.remote import LOADER, framed, in_arguments, unframed
from skyctl.providers.foreground import run_in_foreground
from skyctl.providers.ssh.target import Target

_CONNECT_SECONDS = 10
_SILENCE_SECONDS = 90
_CHANNELS = 8  # sshd allows 10 on a connection
_FAILURES = (OSError, EOFError, paramiko.SSHException)

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints tracebacks


class Unreachable(ProviderError):
    """The host did not answer. One that answers and refuses us is still alive, and so are its tasks."""


class _OnlyKnownKeys(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    def __init__(self, target: Target, known: list[tuple[str, str]]) -> None:
        self._target = target
        self._known = {base64.b64decode(text) for _, text in known}

    def missing_host_key(self, client: Any, hostname: str, key: paramiko.PKey) -> None:
        target = self._target
        if not self._known:
            fix = f"Connect once with `{target.by_hand}`, and check the fingerprint."
            raise ProviderError(f"the host key of {target.name} is not known ({key.fingerprint})", fix)
        if key.asbytes() not in self._known:
            fix = f"If it was reinstalled, run `ssh-keygen -R {shlex.quote(target.known_as)}` and connect once."
            raise ProviderError(f"the host key of {target.name} has changed (it is now {key.fingerprint})", fix)


def _connection(target: Target) -> Any:
    known = target.known_keys()
    # Ask for a kind of key that we can check.
    kinds = {kind for kind, _ in known} | ({"rsa-sha2-256", "rsa-sha2-512"} if "ssh-rsa" in dict(known) else set())
    others = [kind for kind in paramiko.Transport._preferred_keys if kind not in kinds] if known else []
    connection = fabric.Connection(
        target.hostname,
        user=target.one("user"),
        port=target.port,
        config=fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True),
        gateway=_connection(target.jump) if target.jump else target.expand(target.one("proxycommand")) or None,
        connect_timeout=_CONNECT_SECONDS,
        connect_kwargs={
            "key_filename": target.key_files,
            "look_for_keys": False,
            "disabled_algorithms": {"keys": others},
            "banner_timeout": _CONNECT_SECONDS,
            "auth_timeout": _CONNECT_SECONDS,
            "channel_timeout": _CONNECT_SECONDS,
        },
    )
    # Fabric's own policy accepts any key.
    connection.client.set_missing_host_key_policy(_OnlyKnownKeys(target, known))
    return connection


class Link:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._connection: Any = None
        self._connecting = threading.Lock()
        self._channels = threading.Semaphore(_CHANNELS)

    @property
    def is_open(self) -> bool:
        return bool(self._connection and self._connection.is_connected)

    def _transport(self) -> Any:
        with self._connecting:
            if not self.is_open:
                self.close()
                self._open()
            return self._connection.transport

    def _open(self) -> None:
        name, by_hand = self.target.name, self.target.by_hand
        self._connection = _connection(self.target)
        try:
            self._connection.open()
        except BaseException as error:
            self.close()
            if not isinstance(error, _FAILURES):
                raise
            if (
                isinstance(error, paramiko.AuthenticationException)
                or "authentication" in str(error)
                or "key" in str(error)
            ):
                fix = f"Check that `{by_hand}` works with no prompt. Add a key that has a passphrase to your agent."
                raise ProviderError(f"{name} accepted none of your keys", fix) from None
            cause = getattr(error, "strerror", None) or str(error) or "it hung up"
            raise Unreachable(f"{name} cannot be reached: {cause}", f"Check that `{by_hand}` works.") from None
        transport = self._connection.transport
        transport.set_keepalive(15)
        if isinstance(transport.sock, socket.socket):
            transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self) -> None:
        connection = self._connection
        while isinstance(connection, fabric.Connection):
            connection.client.close()
            connection = connection.gateway

    def run(self, script: str, stdin: Iterable[bytes] = (), silence: float | None = _SILENCE_SECONDS) -> bytes:
        with self._channels:
            transport = self._transport()
            try:
                with transport.open_session(timeout=_CONNECT_SECONDS) as channel, ThreadPoolExecutor(2) as helpers:
                    channel.exec_command(f"bash -c '{LOADER}'")
                    return unframed(*self._talk(channel, framed(script, stdin), helpers, silence))
            except _FAILURES as error:
                if not isinstance(error, paramiko.ChannelException):
                    self.close()
                raise Unreachable(
                    f"{self.target.name} stopped answering", f"Check that `{self.target.by_hand}` works."
                ) from None

    def _talk(
        self, channel: Any, stdin: Iterable[bytes], helpers: ThreadPoolExecutor, silence: float | None
    ) -> tuple[int, bytes, bytes]:
        def feed() -> None:
            try:
                for piece in stdin:
                    with suppress(*_FAILURES):  # a script that stops reading says why itself
                        channel.sendall(piece)
            finally:
                with suppress(*_FAILURES):
                    channel.shutdown_write()

        def drain(receive: Any) -> bytes:
            pieces: list[bytes] = []
            while True:
                try:
                    piece = receive(1 << 20)
                except TimeoutError:
                    if fed.done():
                        channel.close()
                        raise
                    continue
                if not piece:
                    return b"".join(pieces)
                pieces.append(piece)

        channel.settimeout(silence)
        fed = helpers.submit(feed)
        errors = helpers.submit(drain, channel.recv_stderr)
        output = drain(channel.recv)
        code = channel.recv_exit_status()
        fed.result()
        if code == -1 and not self.is_open:
            raise EOFError
        return code, output, errors.result()

    def attach(self, script: str) -> int:
        self._transport()  # so that a bad host key gets our message
        terminal = "-t" if sys.stdin.isatty() and sys.stdout.isatty() else "-T"
        options = ("-o", "StrictHostKeyChecking=yes", "-o", "LogLevel=ERROR", terminal)
        return run_in_foreground(
            [*self.target.command, *options, "--", self.target.name, f"bash -c '{in_arguments(script)}'"]
        )

    def dial(self, port: int) -> Stream:
        try:
            stream: Stream = self._transport().open_channel("direct-tcpip", ("localhost", port), ("127.0.0.1", 0))
        except _FAILURES as error:
            raise ProviderError(f"port {port} on {self.target.name} cannot be reached: {error}") from None
        return stream
