"""The driver's cache of packages. It is laid out as the channel is, so a copy of it is a mirror."""

import hashlib
import tarfile
import urllib.request
from collections.abc import Iterable, Iterator
from http.client import HTTPException
from pathlib import Path

from skyctl.errors import SkyctlError
from skyctl.home import skyctl_home
from skyctl.locks import locked
from skyctl.runtime.lock import Package, Pins
from skyctl.runtime.mirror import Mirror
from skyctl.runtime.tools import INSTALLER

_SILENCE_SECONDS = 30
_REACH_SECONDS = 5
_PIECE_BYTES = 1 << 20
_MIRROR_FIX = "Check the network and `runtime.mirror` in skyctl.yaml, or put the tool in the image."


class WrongChecksum(SkyctlError):
    """Trying again would not help."""


def cache_folder() -> Path:
    return skyctl_home() / "packages"


def download(package: Package, mirror: Mirror, folder: Path) -> Path:
    """The package's file under `folder`, which is fetched unless it is there already and whole."""
    return _keep(package, _fetched(package, mirror), folder, f"from {mirror}")


def for_node(package: Package, pins: Pins, mirror: Mirror) -> Path:
    """As `download`, for the installer's program too: a bare node cannot unpack the archive that holds it."""
    if package != pins.program:
        return download(package, mirror, cache_folder())
    archive = download(pins.installer, mirror, cache_folder())
    return _keep(package, map(program_in, [archive]), cache_folder(), f"in {archive}")


def program_in(archive: Path) -> bytes:
    with tarfile.open(archive, "r|bz2") as members:  # in one pass, as bzip2 is slow
        program = members.extractfile(next(member for member in members if member.name == f"bin/{INSTALLER}"))
        assert program
        return program.read()


def why_unavailable(packages: Iterable[Package], mirror: Mirror) -> str:
    """Why this machine could not get these packages, or nothing. A server is asked for only the first."""
    uncached = [package for package in packages if not (cache_folder() / package.path).exists()]
    for package in uncached if mirror.is_folder else uncached[:1]:
        try:
            urllib.request.urlopen(f"{mirror.url}/{package.path}", timeout=_REACH_SECONDS).close()
        except (OSError, HTTPException, ValueError) as error:
            return _failure(package, mirror, error)
    return ""


def _failure(package: Package, mirror: Mirror, error: Exception) -> str:
    reason = getattr(error, "reason", error)
    return f"{package.path} could not be fetched from {mirror}: {getattr(reason, 'strerror', None) or reason}"


def _fetched(package: Package, mirror: Mirror) -> Iterator[bytes]:
    try:
        with urllib.request.urlopen(f"{mirror.url}/{package.path}", timeout=_SILENCE_SECONDS) as response:
            while piece := response.read(_PIECE_BYTES):
                yield piece
            if getattr(response, "length", 0):
                raise ConnectionError("the transfer was cut short")
    except (OSError, HTTPException, ValueError) as error:
        raise SkyctlError(_failure(package, mirror, error), _MIRROR_FIX) from None


def _keep(package: Package, pieces: Iterable[bytes], folder: Path, origin: str) -> Path:
    """Reads `pieces` only if the folder lacks the package."""
    file, partial = folder / package.path, folder / f"{package.path}.part"
    try:
        if file.exists() and _sha256(file) == package.sha256:
            return file
        file.parent.mkdir(parents=True, exist_ok=True)
        with locked(file.parent):
            if file.exists() and _sha256(file) == package.sha256:  # another has fetched it meanwhile
                return file
            with partial.open("wb") as output:
                output.writelines(pieces)
            if (found := _sha256(partial)) != package.sha256:
                partial.unlink()
                cause = f"{package.path} {origin} has the checksum {found}, and not the pinned {package.sha256}"
                raise WrongChecksum(cause, "The file was damaged or changed there, so it is not installed.")
            return partial.replace(file)
    except OSError as error:
        raise SkyctlError(f"{file} could not be written: {error.strerror}") from None


def _sha256(file: Path) -> str:
    with file.open("rb") as data:
        return hashlib.file_digest(data, "sha256").hexdigest()
