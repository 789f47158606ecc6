"""The log that `skyctl --debug` prints. Modules write to it with `logging.getLogger(__name__).debug`."""

import logging
import re
import sys

from skyctl.diagnostics.masking import masked

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class MaskingFormatter(logging.Formatter):
    """Masks the finished text, so that arguments, reprs and tracebacks are all covered."""

    def format(self, record: logging.LogRecord) -> str:
        return _CONTROL.sub(lambda match: repr(match[0])[1:-1], masked(super().format(record)))


def enable() -> None:
    """Turns on skyctl's own loggers only: those of botocore, paramiko and urllib3 would print credentials."""
    handler = logging.StreamHandler(sys.stderr)
    layout = "debug: %(asctime)s.%(msecs)03d [%(threadName)s] %(name)s: %(message)s"
    handler.setFormatter(MaskingFormatter(layout, "%H:%M:%S"))
    logger = logging.getLogger("skyctl")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.DEBUG)


def is_enabled() -> bool:
    return logging.getLogger("skyctl").isEnabledFor(logging.DEBUG)
