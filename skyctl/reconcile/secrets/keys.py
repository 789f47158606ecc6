"""This machine's private key, which opens what has been sealed for it."""

import hashlib
import os
import secrets
import tempfile
from functools import cache
from pathlib import Path

from nacl.public import PrivateKey

from skyctl.errors import SkyctlError
from skyctl.home import skyctl_home
from skyctl.locks import locked

_SHORTEST = 32
_MAKE_ONE = "Make one with `openssl rand -hex 32`."


def key_file() -> Path:
    return skyctl_home() / "sealing.key"


def private_keys() -> dict[str, PrivateKey]:
    """By public key. The first is the one that others seal for."""
    return _load(os.environ.get("SKYCTL_KEY", "").strip(), key_file())


def public_key() -> str:
    return next(iter(private_keys()))


@cache
def _load(given: str, file: Path) -> dict[str, PrivateKey]:
    if given and len(given) < _SHORTEST:
        raise SkyctlError(f"$SKYCTL_KEY has fewer than {_SHORTEST} characters, so it could be guessed", _MAKE_ONE)
    seeds = [os.fsencode(given)] if given else []
    if not given or os.access(file, os.R_OK):
        seeds.append(_read_or_make(file))
    keys = (PrivateKey(hashlib.sha256(seed).digest()) for seed in seeds)
    return {bytes(key.public_key).hex(): key for key in keys}


def _read_or_make(file: Path) -> bytes:
    fresh = secrets.token_hex(32).encode()
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(file.parent):
            if not file.exists():
                handle, draft = tempfile.mkstemp(dir=file.parent)  # with mode 600
                with open(handle, "wb") as writer:
                    writer.write(fresh + b"\n")
                os.replace(draft, file)
            seed = file.read_bytes().strip()
    except OSError:  # driving needs no writable home, so the key then lasts as long as the process
        return fresh
    if len(seed) < _SHORTEST:
        raise SkyctlError(f"{file} does not hold a key", "Restore it, or remove it to get a new one.")
    return seed
