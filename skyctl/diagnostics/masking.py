"""Keeps secrets out of the debug log and of tracebacks.

Code that reads a secret passes it through `hide`, and `masked` then replaces that value wherever it appears, however
it is quoted. Credentials that only a library has read are found by their shape, or by their variable's name.
"""

import json
import os
import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus

MASK = "***"
_SHORTEST = 4  # masking a value like "1" everywhere would garble the text, and so give the value away
_SHORTEST_LINE = 8  # the same, for one line of a longer secret

SECRET_VARIABLE = re.compile("TOKEN|SECRET|PASSWORD|PASSPHRASE|(API|ACCESS|PRIVATE)_KEY|_PAT$", re.IGNORECASE)
# In each pattern, the first group is kept and the rest is masked.
_SHAPES = (
    r"(://[^\s/:@]*:)[^\s/]+(?=@)",
    r"(https?://)[^\s/:@]+(?=@)",
    r"(\bBearer +|\bAuthorization\W{1,5}Basic +)[\w.~+/=-]{8,}",
    r"((?:password|signature|credential|token)=)[^\s&'\",)]+",
    r"((?:password|token|secret_?(?:access_?)?key|secret_?string)['\"]? ?[:=] ?b?['\"])[^'\"\n]+",
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?s:.*?)(?=-----END|\Z)",
)

_secrets: set[str] = set()
_temporary: deque[str] = deque(maxlen=4096)


def hide(value: str) -> str:
    """Masks this value from now on, and returns it."""
    _secrets.add(value)
    return value


def hide_temporary(value: str) -> str:
    """As `hide`, for credentials that expire. Only the latest are kept, since a `watch` renews them for months."""
    _temporary.append(value)
    return value


def masked(text: str) -> str:
    from_environment = (value for name, value in os.environ.copy().items() if SECRET_VARIABLE.search(name))
    values = {*_secrets.copy(), *_temporary.copy(), *from_environment}
    found = {spelling for value in values for spelling in _spellings(value) if spelling in text}
    # The longest first, as one secret may contain another.
    for spelling in sorted(found, key=len, reverse=True):
        text = text.replace(spelling, MASK)
    for shape in _SHAPES:
        text = re.sub(shape, rf"\1{MASK}", text, flags=re.IGNORECASE)
    return text


@lru_cache(maxsize=8192)
def _spellings(value: str) -> frozenset[str]:
    lines = (line.strip() for line in value.splitlines())
    parts = {value, *(line for line in lines if len(line) >= _SHORTEST_LINE)}
    return frozenset(spelling for part in parts if len(part) >= _SHORTEST for spelling in _quoted(part))


def _quoted(value: str) -> Iterator[str]:
    """The value as it is, and as it stands inside a URL, a shell command, JSON, a repr, and a repr of any of these."""
    data = value.encode(errors="backslashreplace")
    yield from (quote(data), quote(data, safe=""), quote_plus(data))
    in_literals = (repr(value)[1:-1], repr(data)[2:-1], json.dumps(value)[1:-1])
    for text in (value, value.replace("'", "'\"'\"'"), *in_literals):
        escaped = repr(text)[1:-1]
        # A repr escapes `'` only if the whole string also holds `"`.
        yield from (text, escaped, repr(f'"{text}')[2:-1])
