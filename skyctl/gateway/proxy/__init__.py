"""The embedded gateway's process.

It is copied to nodes and run there as the top-level package `proxy`, on Python 3.10 or newer. So its imports are
relative, and it uses nothing else of skyctl.

A request goes from aiohttp's server to `handler`, which asks `balancer` for a replica. An `exchange` then streams it
through `client`, which is aiohttp's. Routes come in through `routes_file`, and counts go out through `report`.
"""

import sys
from importlib.util import find_spec

if sys.version_info[:2] == (3, 10) and not find_spec("async_timeout"):
    from . import timeouts

    sys.modules["async_timeout"] = timeouts
