"""Pins the channel's latest builds of every tool in `lock.json`. Run it as `python -m skyctl.runtime.relock`."""

import asyncio
import hashlib
import json
import sys
import tempfile
from pathlib import Path

from rattler import GenericVirtualPackage, PackageName, RepoDataRecord, Subdir, Version, solve
from rattler.exceptions import SolverError
from rattler.package.build_string import BuildString

from skyctl.runtime.download import download, program_in
from skyctl.runtime.lock import LOCK_FILE, Package, program_path
from skyctl.runtime.mirror import Mirror
from skyctl.runtime.tools import CHANNEL, INSTALLER, PLATFORMS, TOOLS

_OLDEST_SYSTEM = {"__unix": "0", "__linux": "3.10", "__glibc": "2.17"}


async def _solved(platform: str, specs: tuple[str, ...]) -> list[RepoDataRecord]:
    system = [GenericVirtualPackage(PackageName(n), Version(v), BuildString("0")) for n, v in _OLDEST_SYSTEM.items()]
    try:
        return await solve([CHANNEL], specs, platforms=[Subdir(platform), "noarch"], virtual_packages=system)
    except SolverError:
        return []


def _package(record: RepoDataRecord) -> Package:
    assert record.sha256 and record.size
    return Package(f"{record.subdir}/{record.file_name}", record.sha256.hex(), record.size)


def _program(installer: Package) -> Package:
    with tempfile.TemporaryDirectory() as folder:
        program = program_in(download(installer, Mirror(), Path(folder)))
    return Package(program_path(installer.path), hashlib.sha256(program).hexdigest(), len(program))


async def _lock() -> dict[str, object]:
    platforms: dict[str, dict[str, object]] = {platform: {} for platform in PLATFORMS}
    files: set[Package] = set()
    for platform, tools in platforms.items():
        for name, specs in {INSTALLER: (INSTALLER,), **{name: tool.specs for name, tool in TOOLS.items()}}.items():
            names = tuple(spec.partition("=")[0] for spec in specs)
            # Another version of Python is better than no tool.
            if records := await _solved(platform, specs) or await _solved(platform, names):
                [main] = (record for record in records if record.name.normalized == names[0])
                packages = [_package(record) for record in records]  # in the order of their dependencies
                tools[name] = {"version": str(main.version), "files": [package.path for package in packages]}
                files.update(packages, [_program(*packages)] if name == INSTALLER else ())
            else:
                print(f"{name} is left out on {platform}, as the channel has no build of it", file=sys.stderr)
    return {"platforms": platforms, "files": {path: facts for path, *facts in sorted(files)}}


if __name__ == "__main__":
    LOCK_FILE.write_text(json.dumps(asyncio.run(_lock()), indent=1) + "\n")
