"""Nodes on machines that are reached by SSH: each is a folder there, and the processes that were started from it."""

from skyctl.providers.ssh.provider import SshProvider

__all__ = ["SshProvider"]
