"""The address of `watch --listen`."""

import re
from contextlib import suppress
from ipaddress import ip_address

from skyctl.errors import SkyctlError


def read_listen(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)]|((?:[\w-]{1,63}\.)*[\w-]{1,63})):(\d{1,5})", text, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise SkyctlError("--listen takes HOST:PORT", "Write it like `127.0.0.1:8080`, `0.0.0.0:8080` or `[::1]:8080`.")
    return (match[1] or match[2]).lower(), int(match[3])


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def sign_in_is_needed(listen: str) -> SkyctlError:
    cause = f"--listen {listen} reaches beyond this machine, and nobody would have to sign in"
    return SkyctlError(cause, "Set `server.sign_in` in skyctl.yaml, or listen on 127.0.0.1.")
