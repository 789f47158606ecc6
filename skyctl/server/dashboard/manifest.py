"""An accepted spec as YAML. It holds references to secrets, and never their values."""

import json
import re
from functools import lru_cache

from skyctl.reconcile.plan.diff_text import place_of
from skyctl.spec.yaml.writer import to_yaml

_KEY = re.compile(r"( *(?:- )?)[\w./-]+:(?= |$)")


@lru_cache(maxsize=64)
def manifest_lines(spec: str) -> tuple[tuple[str, str], ...]:
    """Each line as its key, if it has one, and the rest."""
    data = {key: value for key, value in json.loads(spec).items() if value != {}}
    if len(candidates := data.get("resources", {}).get("any_of", ())) == 1:
        data["resources"] = candidates[0]
    keys = sorted(data, key=lambda key: (key not in ("kind", "name"), place_of(key)))
    lines, block = [], None  # the indent of the key whose block of text this is in
    for line in to_yaml([{key: data[key] for key in keys}]).splitlines():
        is_text = block is not None and not line[: block + 1].strip()
        found = None if is_text else _KEY.match(line)
        if not is_text:
            block = len(found[1]) if found and line.endswith((" |", " |-")) else None
        lines.append((found[0], line[found.end() :]) if found else ("", line))
    return tuple(lines)
