"""Model values to and from JSON. Defaults are left out, so adding a field with a default needs no migration."""

from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

T = TypeVar("T")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def encode(value: object) -> str:
    kind: Any = type(value)
    return _adapter(kind).dump_json(value, exclude_defaults=True).decode()


def decode(kind: type[T], text: str | bytes) -> T:
    """Raises ValueError if the text is not such a value."""
    return cast(T, _adapter(cast(Any, kind)).validate_json(text))
