"""Makes a manifest's local paths start at the project's root, so that they mean the same in every clone."""

import posixpath
from collections.abc import Callable
from typing import Any

from skyctl.spec.models.mounts import is_url

_HOLD_PATHS = frozenset({"workdir", "source", "file_mounts", "secrets", "service"})


class Anchored(str):
    """A path that remembers its folder through overlays and `$VAR` expansion."""

    base: str

    def with_text(self, text: str) -> "Anchored":
        return _anchored(text, self.base)


def _anchored(text: str, base: str) -> Anchored:
    path = Anchored(text)
    path.base = base
    return path


def from_root(base: str, path: str) -> str:
    if not path.strip() or is_url(path):
        return str(path)
    if path.startswith(("~", "$")):
        return posixpath.normpath(path)
    joined = posixpath.normpath(posixpath.join(base, path))
    return f"./{joined}" if joined.startswith(("~", "$")) and not base.startswith("~") else joined


def anchor_paths(data: dict[str, Any], base: str) -> dict[str, Any]:
    return _map_paths(data, lambda path: _anchored(path, base))


def resolve_paths(data: dict[str, Any]) -> dict[str, Any]:
    return _map_paths(data, lambda path: from_root(getattr(path, "base", "."), path))


def seen_from(data: dict[str, Any], folder: str) -> dict[str, Any]:
    """The normal form, with its paths made relative to `folder`."""

    def move(path: str) -> str:
        return (
            path
            if is_url(path) or path.startswith(("~", "$", "/"))
            else from_root(".", "./" + posixpath.relpath(path, folder))
        )

    return data if folder == "." else _map_paths(data, move)


def _map_paths(data: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    if _HOLD_PATHS.isdisjoint(data):
        return dict(data)

    def move(value: Any) -> Any:
        if isinstance(value, list):
            return [move(item) for item in value]
        return change(value) if isinstance(value, str) else value

    def move_keys(section: Any, *keys: str) -> Any:
        if not isinstance(section, dict):
            return section
        return section | {key: move(section[key]) for key in keys if key in section}

    result: dict[str, Any] = move_keys(data, "workdir", "source")
    if isinstance(git := data.get("workdir"), dict) and ":" not in str(git.get("url")):
        result["workdir"] = move_keys(git, "url")
    if isinstance(mounts := data.get("file_mounts"), dict):
        result["file_mounts"] = {target: move(move_keys(source, "source")) for target, source in mounts.items()}
    if isinstance(secrets := data.get("secrets"), dict):
        result["secrets"] = {name: move_keys(source, "file") for name, source in secrets.items()}
    if isinstance(service := data.get("service"), dict):
        service = result["service"] = dict(service)
        if "tls" in service:
            service["tls"] = move_keys(service["tls"], "keyfile", "certfile")
        if isinstance(gateway := service.get("gateway"), dict) and "auth" in gateway:
            service["gateway"] = gateway | {"auth": move_keys(gateway["auth"], "file")}
    return result
