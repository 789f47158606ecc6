"""The process that a hook runs in: a JSON request on stdin, and JSON lines in the file that it names.

The first line is about loading the hook, and each later one about a resource.
"""

import copy
import importlib
import inspect
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from skyctl.errors import Reject

Reply = dict[str, Any]


def _load(hook: str, context: dict[str, Any]) -> Callable[[Any], Any]:
    source, _, name = hook.rpartition(":")
    if source.endswith(".py"):
        path = os.path.abspath(os.path.expanduser(source))
        sys.path.append(os.path.dirname(path))
        module = sys.modules["policy_hook"] = ModuleType("policy_hook")
        module.__file__ = path
        # Cached bytecode would miss an edit of the same size within the same second.
        with open(path, "rb") as file:
            exec(compile(file.read(), path, "exec", dont_inherit=True), vars(module))
    else:
        sys.path.append(os.getcwd())
        module = importlib.import_module(source)
    function: Callable[..., Any] = getattr(module, name)
    if len(inspect.signature(function).parameters) > 1:
        return lambda resource: function(resource, dict(context))
    return function


def _ask(function: Callable[[Any], Any], resource: dict[str, Any]) -> Reply:
    given = copy.deepcopy(resource)
    try:
        answer = function(given)
    except Reject as rejection:
        return {"rejected": str(rejection.cause), "fix": str(rejection.fix)}
    answer = given if answer is None else answer
    if not isinstance(answer, dict):
        return {"misbehaved": f"returned a `{type(answer).__name__}`", "fix": "Return the resource, or None."}
    try:
        return {"resource": json.loads(json.dumps(answer, allow_nan=False))}
    except (TypeError, ValueError) as error:
        return {"misbehaved": f"returned what YAML cannot hold ({error})", "fix": "Use only plain values."}


def _judge(function: Callable[[Any], Any], resource: dict[str, Any]) -> Reply:
    reply = _ask(function, resource)
    if "resource" in reply and _ask(function, resource) != reply:  # or `watch` would start it afresh for ever
        return {"misbehaved": "gave two different answers", "fix": "Leave out the time, and anything random."}
    return reply


def _guarded(step: Callable[[], Reply], seconds: float) -> Reply:
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return step()
    except BaseException as error:
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
        own = [(os.path.relpath(file), line) for file, line in places if _is_the_users(file)]
        return {"raised": f"{type(error).__name__}: {error}", "at": own[-1] if own else None}


def _is_the_users(file: str) -> bool:
    return file.startswith(f"{os.getcwd()}/") and file != __file__ and not file.startswith(f"{sys.prefix}/")


def _main() -> None:
    request = json.load(sys.stdin)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # so that a hang ends even if skyctl has been killed
    loaded: list[Callable[[Any], Any]] = []

    def load() -> Reply:
        loaded.append(_load(request["hook"], request["context"]))
        return {}

    with open(request["replies"], "w") as replies:
        print(json.dumps(_guarded(load, request["seconds"])), file=replies, flush=True)
        for resource in request["resources"] if loaded else ():
            reply = _guarded(partial(_judge, loaded[0], resource), request["seconds"])
            print(json.dumps(reply), file=replies, flush=True)
    os._exit(0)  # without waiting for any thread that the hook has left


if __name__ == "__main__":
    _main()
