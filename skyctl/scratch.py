"""A private folder for temporary files that must last as long as the process.

skyctl's processes end with `os._exit`, which runs no `atexit` handler, so a library cannot remove its own files.
"""

import atexit
import shutil

_made: list[str] = []


def folder() -> str:
    """Threads that race here may each make one, and `remove` finds them all."""
    import tempfile  # every command imports this module, and few need a folder

    if not _made:
        _made.append(tempfile.mkdtemp(prefix="skyctl-"))
    return _made[0]


@atexit.register
def remove() -> None:
    """Call it before `os._exit`."""
    for path in _made:
        shutil.rmtree(path, ignore_errors=True)
