"""Checks passwords against an htpasswd file."""

import asyncio
import hmac
import secrets
from contextlib import suppress

import bcrypt

from skyctl.server.auth.attempts import Attempts

_LONGEST = 72  # bytes. `htpasswd` hashes no more, and the library refuses more


class Passwords:
    def __init__(self) -> None:
        # Many may share one address, so one person's mistakes should lock out only that name.
        self._by_name, self._by_address = Attempts(10), Attempts(100)
        self._turn = asyncio.Lock()
        self._key = secrets.token_bytes(32)
        self._proven: dict[str, bytes] = {}  # cached by hash, as a browser sends its password with each request

    async def is_right(self, htpasswd: str, user: str, password: str, peer: str) -> bool:
        entries = (line.strip().partition(":") for line in htpasswd.splitlines() if not line.startswith("#"))
        hashes = {name: hashed for name, _, hashed in entries if hashed.startswith(("$2y$", "$2b$", "$2a$"))}
        given, hashed = password.encode()[:_LONGEST], hashes.get(user, "")
        proof = hmac.digest(self._key, given, "sha256")
        self._check_limits(user, peer)
        if proven := self._proven.get(hashed):
            if hmac.compare_digest(proven, proof):
                return True
            # Count the failure before waiting. Otherwise many guesses sent at once would all escape the limit.
            self._fail(user, peer)
            async with self._turn:  # only to take as long as for any other name
                await asyncio.to_thread(_matches, given, hashed)
            return False
        # One at a time, and a hang-up counts as a failure, so that nothing gets round the limit.
        async with self._turn:
            self._check_limits(user, peer)
            if hmac.compare_digest(self._proven.get(hashed, b""), proof):
                return True
            is_right = False
            try:
                # An unknown name takes as long as a known one.
                matches = await asyncio.to_thread(_matches, given, hashed or next(iter(hashes.values()), ""))
                is_right = matches and bool(hashed)
            finally:
                if not is_right:
                    self._fail(user, peer)
        if is_right:
            self._proven[hashed] = proof
        return is_right

    def _fail(self, user: str, peer: str) -> None:
        self._by_name.fail((peer, user[:256]))
        self._by_address.fail(peer)

    def _check_limits(self, user: str, peer: str) -> None:
        self._by_name.check((peer, user[:256]))
        self._by_address.check(peer)


def _matches(password: bytes, hashed: str) -> bool:
    with suppress(ValueError):
        return bcrypt.checkpw(password, hashed.encode())
    return False
