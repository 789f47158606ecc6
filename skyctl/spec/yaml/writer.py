"""Writes YAML that every reader takes the same way: text that looks like anything else is quoted."""

import io
import re
from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

_SAFE_BARE = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[A-Za-z_/][\w./-]*|\.\.?(/[\w./-]*)?", re.I | re.A)


def to_yaml(documents: Iterable[Any]) -> str:
    yaml, text = YAML(pure=True), io.StringIO()
    yaml.width = 1_000_000
    yaml.representer.add_representer(type(None), lambda out, _: out.represent_scalar("tag:yaml.org,2002:null", "null"))
    yaml.dump_all([_styled(document) for document in documents], text)
    return text.getvalue()


def _styled(value: Any) -> Any:
    if isinstance(value, dict):
        return {_styled(key): _styled(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_styled(item) for item in value]
    if not isinstance(value, str):
        return value
    if _SAFE_BARE.fullmatch(value):
        return str(value)
    is_plain_block = "\n" in value and value.replace("\n", "").isprintable() and value[0] not in " \n"
    return (
        LiteralScalarString(value) if is_plain_block and not value.endswith("\n\n") else DoubleQuotedScalarString(value)
    )
