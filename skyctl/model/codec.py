"""Model values to and from JSON. Defaults are left out, so adding a field with a default needs no migration."""

from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def encode(value: object) -> str:
    return _adapter(type(value)).dump_json(value, exclude_defaults=True).decode()


def decode(kind: type[T], text: str | bytes) -> T:
    """Raises ValueError if the text is not such a value."""
    return _adapter(kind).validate_json(text)  # type: ignore[no-any-return]
