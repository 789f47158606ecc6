"""`skyctl init`: writes a new project's files, and never over one that exists."""

import os
from pathlib import Path
from typing import Any

from skyctl.cli.flows.importing import survey
from skyctl.cli.render import output
from skyctl.errors import SkyctlError
from skyctl.spec.schema import SCHEMAS, schema_text
from skyctl.spec.settings.project import DEFAULT_STATE, PROJECT_FILE, load_project
from skyctl.spec.values import is_name, name_from
from skyctl.spec.yaml.writer import to_yaml
from skyctl.templates import render

_SCHEMAS = ".skyctl"
_STATE_FILES = f"/{DEFAULT_STATE}*"  # with SQLite's logs, and backups
_HELLO = {"kind": "Job", "name": "hello", "run": 'echo "Hello from node $SKYPILOT_NODE_RANK."\n'}


def start_project(folder: Path, name: str | None, source: Path | None) -> None:
    is_new = not (folder / PROJECT_FILE).exists()
    if name is not None and not is_name(name):
        raise SkyctlError(f"`{name}` is not a valid name", f"Try `{name_from(name)}`.")
    if source is not None and not source.is_dir():
        raise SkyctlError(f"--from {source}: there is no such folder", "Check the path.")
    if not is_new and (source is None or name):
        raise SkyctlError(f"{folder / PROJECT_FILE} exists", "Edit it, or add SkyPilot files with --from DIR.")
    if is_new:
        settings = to_yaml([{"project": name or name_from(folder.resolve().name)}])
        _write(folder / PROJECT_FILE, render("project/skyctl.yaml", schemas=_SCHEMAS, settings=settings))
        _ignore_state(folder / ".gitignore")
    for schema in SCHEMAS:
        _write(folder / _SCHEMAS / f"{schema}.schema.json", schema_text(schema))
    if source is None:
        _write_manifest(folder, "hello.yaml", _HELLO)
    else:
        _import(folder, source)
    place = "" if folder == Path() else f" -C {folder}"
    output.note(f"\nNext: skyctl{place} plan")


def _import(folder: Path, source: Path) -> None:
    found = survey(load_project(folder.resolve()), source.resolve())
    for item in found:
        if item.manifest:
            _write_manifest(folder, item.path, item.manifest)
    if not found:
        output.note(f"There is no SkyPilot file under {source} that lacks a manifest.")
    if templates := [item for item in found if item.command]:
        print("\nThese take parameters, so they got no manifest and `apply` does not start them. To run one:")
        for item in templates:
            print(output.inert(f"  {item.command}"))
    if lacking := [item for item in found if item.lacks]:
        print("\nWhat each would lack here:")
        for item in lacking:
            print(output.inert("\n    ".join([f"  {item.task}", *item.lacks])))
    if any(item.manifest for item in found):
        output.note("\n`apply` runs every manifest, so delete those that should not run.")


def _write_manifest(folder: Path, path: str, manifest: dict[str, Any]) -> None:
    schemas = os.path.relpath(_SCHEMAS, os.path.dirname(path) or ".")
    _write(folder / path, render("project/manifest.yaml", schemas=schemas, manifest=to_yaml([manifest])))


def _write(file: Path, text: str) -> None:
    if not os.path.lexists(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")
        print(output.inert(f"Wrote {file}"))


def _ignore_state(file: Path) -> None:
    before = file.read_bytes() if file.exists() else b""
    if _STATE_FILES.encode() not in before.split():
        with file.open("ab") as appender:
            appender.write(b"\n" * (before[-1:] not in (b"", b"\n")) + f"{_STATE_FILES}\n".encode())
        print(f"Added {_STATE_FILES} to {file}")
