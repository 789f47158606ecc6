"""Gives a run's nodes the tools that they lack, before the run is claimed.

A node fetches the packages itself if it can, and otherwise the driver sends them. That takes a while, so it goes on in
threads of its own, and the delivery is repeated until they have ended.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from skyctl.backoff import Backoff
from skyctl.errors import SkyctlError
from skyctl.model.provider import Busy, CannotStart, Runner
from skyctl.model.unit import Node
from skyctl.node.bundle import END_OF_TAR, tar_member
from skyctl.runtime.download import WrongChecksum, for_node
from skyctl.runtime.lock import Package, pins, why_no_build
from skyctl.runtime.needs import Tools
from skyctl.runtime.scripts import MOST_STARTS, install_script, link_script, receive_script
from skyctl.runtime.tools import TOOLS

_POLL_SECONDS = 0.3
_DOWNLOAD_TRIES, _DOWNLOAD_BACKOFF = 4, Backoff(1, 8)
_BATCH_BYTES = 16 << 20  # a batch is held in memory, and is sent again whole if its transfer is cut
_KEPT_SECONDS = 600

_sending = threading.Semaphore(4)
_guard = threading.Lock()
_store_locks: WeakValueDictionary[tuple[str, str], threading.Lock] = WeakValueDictionary()
_under_way: dict[tuple[str, str], "_Provision"] = {}  # by node and run


def provide(node: Node, run_id: str, tools: Tools, shell: Runner, store: str, keeper: Runner) -> None:
    """Returns once the node has its tools. Raises Busy until then, and CannotStart if it cannot have them.

    `store` is the host's, if it has one, and `keeper` is a shell that can write there.
    """
    key = node.id, run_id
    if (provision := _under_way.get(key)) is None:
        provision = _Provision(node, tools, shell, store, keeper)
        if not provision.link():
            return
        with _guard:
            for old in [old for old, each in _under_way.items() if time.monotonic() - each.asked_at > _KEPT_SECONDS]:
                del _under_way[old]  # its run was cancelled
            _under_way[key] = provision
        threading.Thread(target=provision.run, name="tools", daemon=True).start()
    provision.asked_at = time.monotonic()
    if not provision.outcome.done():
        raise Busy(provision.doing)
    with _guard:
        _under_way.pop(key, None)
    provision.outcome.result()


class _Provision:
    def __init__(self, node: Node, tools: Tools, shell: Runner, store: str, keeper: Runner) -> None:
        self.outcome: Future[None] = Future()
        self.asked_at = time.monotonic()
        self.doing = ""
        self._node = node
        self._needs, self._mirror = tools.needs, tools.mirror
        self._shell, self._keeper = shell, keeper
        self._hosts_store = store
        self._platform = self._store = ""
        self._missing: list[str] = []

    def link(self) -> bool:
        """Gives the node what its store has. Returns whether it still lacks a tool."""
        if lines := self._shell.run(link_script(self._node, self._needs, self._hosts_store)).decode().splitlines():
            self._platform, self._store, *missing = lines
            self._missing = [tool for tool in TOOLS if tool in missing]
            self.doing = f"installing {self._missing[0]}"
        return bool(lines)

    def run(self) -> None:
        try:
            installed: set[str] = set()
            while True:
                for tool in self._missing:
                    if tool in installed:
                        raise CannotStart(f"{tool} was installed in {self._store}, but its node does not see it there")
                    self._obtain(tool)
                    installed.add(tool)
                if not self.link():
                    return self.outcome.set_result(None)
        except Exception as error:
            self.outcome.set_exception(error)

    def _obtain(self, tool: str) -> None:
        self.doing = f"installing {tool}"
        with _guard:  # of the nodes that share a store, one installs and the others wait
            place = self._node.machine if self._store == self._hosts_store else self._node.id, self._store
            lock = _store_locks.setdefault(place, threading.Lock())
        try:
            with lock:
                self._install(tool)
        except CannotStart as failure:
            if self._needs.requires(tool):
                raise CannotStart(f"its node lacks {tool}, and {failure.cause}", failure.fix) from None
            self._needs = self._needs.without(tool)

    def _install(self, tool: str) -> None:
        if why := why_no_build(tool, self._platform):
            raise CannotStart(why, "Install it in the image or in `setup`.")
        pinned, shell = pins()[self._platform], self._keeper if self._store == self._hosts_store else self._shell
        build = pinned.builds[tool]
        script = install_script(self._node, self._store, self._platform, build, self._mirror)
        starts = 0
        while starts <= MOST_STARTS:
            self.doing = f"installing {tool}"
            match shell.run(script).decode(errors="replace").split():
                case ["installed"]:
                    return
                case ["started" | "working" as state]:
                    starts += state == "started"
                    time.sleep(_POLL_SECONDS)
                case ["send", *paths]:
                    self.doing = f"sending {tool} to its node"
                    self._send(shell, [each for each in (pinned.program, *build.packages) if each.path in paths])
                case words:
                    raise CannotStart(f"installing it failed: {' '.join(words[1:])}")
        raise CannotStart("its installer was ended each time", "Check that the node has memory and disk space left.")

    def _send(self, shell: Runner, packages: Sequence[Package]) -> None:
        for batch in _batches(packages):
            files = list(map(self._download, batch))
            with _sending:
                shell.run(receive_script(self._node, self._store, batch), _archive(files))

    def _download(self, package: Package, tries: int = 1) -> Path:
        try:
            return for_node(package, pins()[self._platform], self._mirror)
        except SkyctlError as error:
            if isinstance(error, WrongChecksum) or self._mirror.is_folder or tries == _DOWNLOAD_TRIES:
                raise CannotStart(error.cause, error.fix) from None
        time.sleep(_DOWNLOAD_BACKOFF.delay(tries, package.path))
        return self._download(package, tries + 1)


def _batches(packages: Sequence[Package]) -> Iterator[list[Package]]:
    batch: list[Package] = []
    for package in packages:
        if batch and sum(each.size for each in batch) + package.size > _BATCH_BYTES:
            yield batch
            batch = []
        batch.append(package)
    yield batch


def _archive(files: Sequence[Path]) -> Iterator[bytes]:
    """A tar in which each file is named by its index."""
    for index, file in enumerate(files):
        with file.open("rb") as data:
            yield from tar_member(str(index), 0o644, file.stat().st_size, iter(partial(data.read, 1 << 20), b""))
    yield END_OF_TAR
