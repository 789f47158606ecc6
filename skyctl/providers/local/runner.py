"""Runs bash on this machine."""

import os
import socket
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase

from skyctl.model.provider import ProviderError, Stream
from skyctl.providers.foreground import run_in_foreground

# A task gets little of the caller's environment, which is neither reviewed nor free of secrets.
_PASSED = (
    *("PATH", "LD_LIBRARY_PATH", "LANG", "LC_*", "TZ", "TERM", "USER", "LOGNAME", "SHELL", "TMPDIR"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "*_proxy", "*_PROXY"),
)


class LocalRunner:
    def __init__(self, pass_env: Sequence[str] = ()) -> None:
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if any(fnmatchcase(name, pattern) for pattern in (*_PASSED, *pass_env))
            and name not in ("SKYCTL_NODE_ID", "SKYCTL_RANK_ID")
        } | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # the order in which nvidia-smi counts

    def run(self, script: str, stdin: Iterable[bytes] = ()) -> bytes:
        source, sink = os.pipe()
        try:
            # A session of its own keeps the terminal's Ctrl-C and hang-up away from whatever it starts.
            process = subprocess.Popen(
                ["bash", "-c", script, "skyctl"],
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd="/",
                env=self._environment,
                start_new_session=True,
            )
        except OSError as error:
            os.close(sink)
            raise ProviderError(f"bash could not be run: {error.strerror}") from None
        finally:
            os.close(source)
        with ThreadPoolExecutor(1) as feeder:
            fed = feeder.submit(_feed, sink, stdin)
            output, errors = process.communicate()
        fed.result()
        if process.returncode:
            lines = errors.decode(errors="replace").strip().splitlines()
            raise ProviderError(lines[0] if lines else f"a script on the node exited with {process.returncode}")
        return output

    def attach(self, script: str) -> int:
        return run_in_foreground(["bash", "-c", script, "skyctl"], self._environment)

    def dial(self, port: int) -> Stream:
        try:
            return socket.create_connection(("localhost", port))
        except OSError as error:
            raise ProviderError(f"port {port} cannot be reached: {error.strerror}") from None


def _feed(sink: int, pieces: Iterable[bytes]) -> None:
    with suppress(BrokenPipeError), open(sink, "wb") as pipe:  # a script that stops reading says why itself
        for piece in pieces:
            pipe.write(piece)
