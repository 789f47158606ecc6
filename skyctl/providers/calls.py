"""Logs calls to providers for `--debug`, and words their failures for the user."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from skyctl.diagnostics.tracebacks import report_unexpected
from skyctl.errors import SkyctlError
from skyctl.model.provider import Busy

_log = logging.getLogger(__name__)


@contextmanager
def logged_call(provider: str, what: str) -> Iterator[None]:
    """Logs the call's start too, so that one which hangs can be found."""
    began = time.monotonic()
    _log.debug("%s: %s", provider, what)
    try:
        yield
    except Busy as busy:
        _log.debug("%s: %s is not done yet: %s", provider, what, busy.cause)
        raise
    except Exception:
        _log.debug("%s: %s failed after %.3f s", provider, what, time.monotonic() - began, exc_info=True)
        raise
    _log.debug("%s: %s took %.3f s", provider, what, time.monotonic() - began)


def explained(error: Exception) -> str:
    """An expected error's cause and fix. Any other is named, with the file that its traceback is now saved in."""
    return error.in_full if isinstance(error, SkyctlError) else report_unexpected(error)
