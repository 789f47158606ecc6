"""The token of a server that has no `sign_in`. It lasts as long as its `watch`, in files of that user's alone."""

import hmac
import json
import os
import secrets
import socket
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from skyctl.diagnostics.masking import hide
from skyctl.errors import SkyctlError
from skyctl.home import skyctl_home

CHALLENGE_HEADER, PROOF_HEADER = "X-Skyctl-Challenge", "X-Skyctl-Proof"
Address = tuple[Any, ...]  # a socket's


class TokenFiles:
    def __init__(self, server: Address) -> None:
        # Machines may share a home folder.
        stem = skyctl_home() / "servers" / f"{socket.gethostname()}-{server[0]}-{server[1]}".replace(":", "_")
        self.record = Path(f"{stem}.json")
        self.page = Path(f"{stem}.html")  # leads a browser to the link, so its own address is safe in a log

    def write(self, url: str) -> str:
        """Gives the new token."""
        from skyctl.templates import render  # commands that only read need no templates

        link = link_to(url, token := hide(secrets.token_urlsafe(32)))
        try:
            self.record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write_private(self.record, json.dumps({"url": url, "token": token, "link": link}) + "\n")
            _write_private(self.page, render("dashboard/sign_in.html", link=link))
        except OSError as error:
            cause = f"cannot keep the server's token in {self.record.parent}: {error.strerror}"
            raise SkyctlError(cause, "Set $SKYCTL_HOME to a folder that you may write to.") from None
        return token

    def read(self) -> str:
        with suppress(OSError, ValueError, LookupError, TypeError):
            return hide(str(json.loads(self.record.read_bytes())["token"]))
        return ""

    def remove(self) -> None:
        """Call this while the port is still held, or these may be the files of the next server on it."""
        for file in (self.record, self.page):
            with suppress(OSError):
                file.unlink()


def link_to(url: str, token: str) -> str:
    return f"{url}/?token={token}"


def proof(token: str, challenge: str, client: Address, server: Address) -> str:
    """Shows that a server has the token. It names the connection, so it is of no use to one that relays it."""
    return hmac.new(token.encode(), json.dumps([challenge, client[:2], server[:2]]).encode(), "sha256").hexdigest()


def is_same(given: str, secret: str) -> bool:
    return bool(secret) and given.isascii() and hmac.compare_digest(given, secret)


def _write_private(file: Path, text: str) -> None:
    handle, draft = tempfile.mkstemp(dir=file.parent)
    with open(handle, "w") as stream:
        stream.write(text)
    os.replace(draft, file)
