"""What every model shares: strict keys, and errors that say how to fix them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails, PydanticCustomError, core_schema

from skyctl.errors import choose_from
from skyctl.spec.yaml.reader import KeyPath, typed


def invalid(cause: str, fix: str, at: KeyPath = ()) -> PydanticCustomError:
    """An error for a validator to raise. `at` points below the value that is being checked."""
    return PydanticCustomError("skyctl", "{cause}", {"cause": cause, "fix": fix, "at": at})


class Unresolved(str):
    """Text that names a required env with no value yet, so that only a plan can check it."""


@dataclass(frozen=True, slots=True)
class _UnknownKey:
    fix: str


@cache
def _keys_of(model: type[BaseModel]) -> frozenset[str]:
    return frozenset(model.model_fields)


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    key_hints: ClassVar[dict[str, str]] = {}

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        # Models never change, and pydantic would otherwise copy each default for each manifest.
        return self

    @classmethod
    def respell(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Rewrite other spellings into the model's own keys."""
        return data

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, data: Any) -> Any:
        if isinstance(data, str | list):
            keys = ", ".join(f"`{key}`" for key in list(cls.model_fields)[:3])
            raise PydanticCustomError("model_keys", "not a map", {"keys": keys})
        if not isinstance(data, dict):
            return data
        known = _keys_of(cls)
        data = cls.respell(data)
        if known.issuperset(data) and None not in data.values():
            return data
        return {
            key: value if key in known else _UnknownKey(cls.key_hints.get(key) or choose_from(key, known))
            for key, value in data.items()
            if value is not None or key not in known
        }


class Spelling:
    """A validator like pydantic's `BeforeValidator`, but it builds the schema of `written_as` only for an editor."""

    def __init__(self, read: Callable[[Any], Any], written_as: Any) -> None:
        self.read, self.written_as = read, written_as

    def __get_pydantic_core_schema__(self, kind: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self.read, handler(kind))

    def __get_pydantic_json_schema__(self, _: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        # Wrapped, so that a model in it is referred to, and not copied.
        return handler(
            core_schema.no_info_before_validator_function(self.read, TypeAdapter(self.written_as).core_schema)
        )


class Section(Spelling):
    """A setting that most projects leave out, so its validator is built only for one that has it."""

    def __init__(self, kind: Any) -> None:
        adapter = cache(lambda: TypeAdapter(kind))
        super().__init__(lambda value: adapter().validate_python(value), kind)

    def __get_pydantic_core_schema__(self, kind: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.read)


def spelled(read: Callable[[Any], Any], written_as: Any) -> Spelling:
    """Reads a value that has several spellings. `written_as` is the type that editors check."""
    return Spelling(read, written_as)


def one_of(*choices: str) -> Spelling:
    """Reads a word in any case, as the one of `choices` that it names."""
    by_folded = {choice.lower(): choice for choice in choices}

    def read(value: Any) -> str:
        if isinstance(value, Unresolved):
            return value
        if not isinstance(value, str) or value.lower() not in by_folded:
            raise invalid(f"{shown(value)} is not a known value", choose_from(str(value), choices))
        return by_folded[value.lower()]

    spellings = tuple(dict.fromkeys(form for word in choices for form in (word, word.lower(), word.upper())))
    return spelled(read, Literal[spellings])


def shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    text = "null" if value is None else str(value).encode(errors="backslashreplace").decode()
    return f"`{text[:60]}…`" if len(text) > 60 else f"`{text}`"


# Picks a union's member by the value's shape, so that an error describes only that member.
TEXT, MAP, LIST = "<text>", "<map>", "<list>"
ByShape = Discriminator(lambda value: MAP if isinstance(value, dict | BaseModel) else TEXT)

FreeForm = Annotated[dict[str, Any], BeforeValidator(typed)]

# What is written under these keys may be a credential, so no message repeats it.
_PRIVATE = frozenset({"secrets", "envs", "headers", "auth", "state"})

_EXPECTED = {
    "int": ("a whole number", "Write one like `2`."),
    "float": ("a number", "Write one like `2.5`."),
    "finite": ("a number", "Write one like `2.5`."),
    "bool": ("true or false", "Write `true` or `false`."),
    "string": ("text", "Put it in quotes, or after `|` on lines of its own."),
    "dict": ("a map", "Write it as `key: value` lines."),
    "model": ("a map", "Write it as `key: value` lines."),
    "list": ("a list", "Write it as `[a, b]`."),
}


def explain(error: ValidationError) -> Iterable[tuple[KeyPath, str, str]]:
    """The path, cause and fix of each error."""
    for detail in error.errors(include_url=False):
        path = tuple(step for step in detail["loc"] if step not in (TEXT, MAP, LIST, "[key]"))
        path += detail.get("ctx", {}).get("at", ())
        private = not _PRIVATE.isdisjoint(path)
        name = dotted(tuple(map(_without_value, path)) if private else path)
        if isinstance(detail["input"], _UnknownKey):
            yield path, f"unknown key `{name}`", detail["input"].fix
        elif detail["type"] == "missing":
            yield path, f"`{name}` is missing", f"Add `{path[-1]}:`."
        else:
            cause, fix = _cause_and_fix(detail, private)
            yield path, f"{name}: {cause}" if path else cause, fix


def _without_value(step: str | int) -> str | int:
    """`{TOKEN=abc}` and `{TOKEN:abc}` are keys to YAML, but the end of each was meant as a value."""
    return re.sub(r"(?s)([=:\s]).+", r"\1…", step) if isinstance(step, str) else step


def _cause_and_fix(detail: ErrorDetails, private: bool) -> tuple[str, str]:
    if detail["type"] == "skyctl":
        return detail["ctx"]["cause"], detail["ctx"]["fix"]
    found = "the value" if private else shown(detail["input"])
    if detail["type"] == "model_keys":
        return f"{found} is not a map", f"Write it as `key: value` lines, with keys such as {detail['ctx']['keys']}."
    if expected := _EXPECTED.get(detail["type"].partition("_")[0]):
        return f"{found} is not {expected[0]}", expected[1]
    return f"{found} is not allowed here", detail["msg"].replace("Input", "It", 1) + "."


def dotted(path: KeyPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
