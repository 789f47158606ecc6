"""Runs bash on this machine."""

from collections.abc import Sequence

from skyctl.providers.bash import BashRunner, narrow_environment


class LocalRunner(BashRunner):
    def __init__(self, pass_env: Sequence[str] = ()) -> None:
        super().__init__(narrow_environment(["HOME", *pass_env]))  # a node takes it for the account's
