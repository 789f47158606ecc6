"""Tells a launch file that takes parameters, which is a template for `skyctl run`, from one that can run as it is."""

import re
from collections.abc import Mapping

from skyctl.diagnostics.masking import SECRET_VARIABLE

_ENV_FLAG = re.compile(r"--env[ =]+['\"]?([A-Za-z_]\w*)")


def parameters_in(text: str, envs: Mapping[str, object]) -> list[str]:
    """The variables that each launch sets: the blank `envs`, and those that a comment passes by `--env`.

    A credential is the same in every launch, so it is no parameter.
    """
    lines = text.splitlines()
    comments = "\n".join(line for line in lines if line.lstrip().startswith("#"))
    used = {*envs, *re.findall(r"\$\{?(\w+)", "\n".join(line for line in lines if not line.lstrip().startswith("#")))}
    blank = [name for name, value in envs.items() if value is None or value == ""]
    passed = [name for name in _ENV_FLAG.findall(comments) if name in used]
    return [name for name in dict.fromkeys((*blank, *passed)) if not SECRET_VARIABLE.search(name)]
