"""Puts a host's name in the errors that come from it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from skyctl.model.provider import ProviderError, Runner, Stream


@contextmanager
def naming(host: str) -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        if not error.cause.startswith(f"{host}: "):
            error.cause = f"{host}: {error.cause}"
            error.args = (error.cause,)
        raise


@dataclass(frozen=True)
class NamingRunner:
    host: str
    runner: Runner

    def run(self, script: str, stdin: Iterable[bytes] = ()) -> bytes:
        with naming(self.host):
            return self.runner.run(script, stdin)

    def attach(self, script: str) -> int:
        with naming(self.host):
            return self.runner.attach(script)

    def dial(self, port: int) -> Stream:
        with naming(self.host):
            return self.runner.dial(port)
