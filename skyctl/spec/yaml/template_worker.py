"""The child process of `templating`: a JSON request on stdin, and one JSON line for each template on stdout."""

import contextlib
import json
import re
import resource
import signal
import sys
import traceback
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, UndefinedError
from jinja2.exceptions import SecurityError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from skyctl.errors import did_you_mean
from skyctl.spec import limits

_TOO_LARGE = f"renders to more than the limit of {limits.TEMPLATE_BYTES // limits.MIB} MiB"


def _as_yaml(value: Any) -> Any:
    return json.dumps(value) if value is None or isinstance(value, bool) else value


def _render(source: str, variables: dict[str, Any]) -> str | tuple[int, str, str]:
    sandbox = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True, finalize=_as_yaml)
    # A plan must be the same each time it is made.
    del sandbox.filters["random"], sandbox.globals["lipsum"]
    pieces, size = [], 0
    try:
        for piece in sandbox.from_string(source).generate({"vars": variables} | variables):
            size += len(piece)
            if size > limits.TEMPLATE_BYTES:
                raise MemoryError
            pieces.append(piece)
    except TemplateSyntaxError as error:
        return error.lineno, f"is not a valid template: {error.message}", "Put shell code in `{% raw %}` blocks."
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((frame.lineno or 0 for frame in reversed(frames) if frame.filename == "<template>"), 0)
        return line, *_explain(error, variables)
    return "".join(pieces)


def _explain(error: Exception, variables: dict[str, Any]) -> tuple[str, str]:
    if isinstance(error, MemoryError):
        return _TOO_LARGE, "Make its loops smaller."
    if isinstance(error, SecurityError):
        return f"the template sandbox refuses this: {error}", "Use only `vars` and Jinja's own filters."
    if isinstance(error, UndefinedError):
        name = "".join(re.findall(r"'([^']*)'", str(error))[-1:])
        return str(error), did_you_mean(name, variables) or "Set it under `vars` in skyctl.yaml, or with --var."
    return f"the template failed: {error}", "Check the expression on this line."


def _main() -> None:
    request = json.load(sys.stdin)
    with contextlib.suppress(ValueError, OSError):  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_AS, (1024 * limits.MIB,) * 2)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for source in request["sources"].values():
        signal.alarm(limits.TEMPLATE_SECONDS)
        print(json.dumps(_render(source, request["vars"])), flush=True)


if __name__ == "__main__":
    _main()
