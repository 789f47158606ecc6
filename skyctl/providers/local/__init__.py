"""Nodes on this machine: each is a folder, and the processes that were started from it."""

from skyctl.providers.local.provider import LocalProvider

__all__ = ["LocalProvider"]
