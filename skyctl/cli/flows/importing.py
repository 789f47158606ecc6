"""`skyctl init --from`: finds SkyPilot files, and works out a manifest and the open questions for each."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skyctl.errors import Rejected
from skyctl.model.world import World
from skyctl.reconcile.observe.capacity import capacity_to_plan_with
from skyctl.reconcile.plan.checks.support import Support
from skyctl.reconcile.session import Session
from skyctl.spec.loading.assemble import stem_of
from skyctl.spec.loading.discovery import discover
from skyctl.spec.loading.loader import Revision, load_file, load_revision
from skyctl.spec.loading.skypilot import looks_like_task
from skyctl.spec.loading.variables import Inputs
from skyctl.spec.models.manifest import Task
from skyctl.spec.models.mounts import is_url
from skyctl.spec.settings.project import Project
from skyctl.spec.values import name_from
from skyctl.spec.yaml.reader import read_documents
from skyctl.spec.yaml.text import read_text

_FOLDER = "manifests"


@dataclass(frozen=True)
class Found:
    task: str  # from the project's root
    decisions: list[str]
    path: str = ""
    manifest: dict[str, Any] | None = None  # none for a file that cannot be read


def survey(project: Project, source: Path) -> list[Found]:
    taken, has_manifest = _present(project)
    taken |= {file.stem.lower() for file in (project.root / _FOLDER).glob("*.yaml")}
    found = []
    for relative in discover(source, ["**/*.yaml", "**/*.yml"]):
        file = source / relative
        task = os.path.relpath(file, project.root)
        try:
            if task not in has_manifest and _is_skypilot_file(file, task):
                found.append(_propose(project, source, file, taken))
            elif task not in has_manifest and file.is_relative_to(project.root) and _has_kind(file, task):
                load_file(file, project, Inputs())  # another tool's `kind` would make the whole project fail to load
        except Rejected as rejected:
            problems = (f"line {problem.line}: {problem.cause}. {problem.fix}" for problem in rejected.problems)
            found.append(
                Found(task, [*problems, "It got no manifest. Fix it and run this again, or list it under `exclude`."])
            )
    return found


def _present(project: Project) -> tuple[set[str], set[str]]:
    """The names that are taken, and the files that have a manifest."""
    revisions = []
    try:
        revisions.append(load_revision(project, Inputs()))
    except Rejected:  # one broken file must not make the others look new
        for path in discover(project.root, project.settings.include, project.settings.exclude):
            with suppress(Rejected):
                if not _is_skypilot_file(project.root / path, path):
                    revisions.append(load_file(project.root / path, project, Inputs()))
    names = {item.manifest.name.lower() for revision in revisions for item in revision.declared.values()}
    return names, {path for revision in revisions for path in revision.manifest_files}


def _is_skypilot_file(file: Path, label: str) -> bool:
    return not _has_kind(file, label) and any(map(looks_like_task, _data_in(file, label)))


def _has_kind(file: Path, label: str) -> bool:
    return any(isinstance(data, dict) and "kind" in data for data in _data_in(file, label))


def _data_in(file: Path, label: str) -> list[Any]:
    return [document.data for document in read_documents(read_text(file, label), label)]


def _propose(project: Project, source: Path, file: Path, taken: set[str]) -> Found:
    revision = load_file(file, None, Inputs())
    manifests = [item.manifest for item in revision.declared.values()]
    tasks = [manifest for manifest in manifests if isinstance(manifest, Task)]
    wanted = manifests[0].name if len(manifests) == 1 else name_from(stem_of(file.name))
    longer = name_from(stem_of(str(file.relative_to(source)).replace("/", "-")))[:120].strip("-._")
    name = next(
        n for n in (wanted, longer, *(f"{longer}-{i}" for i in range(2, len(taken) + 3))) if n.lower() not in taken
    )
    taken.add(name.lower())
    here = project.root / _FOLDER
    manifest = {"kind": manifests[0].kind, "name": name, "task": os.path.relpath(file, here)}
    # SkyPilot's paths start wherever it was run, so look for the folder from which they all exist.
    paths = [path for task in tasks for path in _relative_paths(task)]
    bases = [source, *reversed([folder for folder in file.parents if folder.is_relative_to(source)]), project.root]
    if source.is_relative_to(project.root):
        bases.insert(0, project.root)
    base = max(bases, key=lambda folder: sum((folder / path).exists() for path in paths))
    if paths and base != project.root:
        manifest["base_dir"] = os.path.relpath(base, here)
    decisions = [
        f"The path `{path}` was not found. Set `base_dir` to the folder that it starts from."
        for path in paths
        if not (base / path).exists()
    ]
    decisions += _open_questions(project, revision, tasks)
    return Found(
        os.path.relpath(file, project.root), list(dict.fromkeys(decisions)), f"{_FOLDER}/{name}.yaml", manifest
    )


def _relative_paths(task: Task) -> Iterator[str]:
    for path in (task.workdir, *task.file_mounts.values()):
        if isinstance(path, str) and not is_url(path) and not path.startswith(("~", "/", "$")):
            yield path


def _open_questions(project: Project, revision: Revision, tasks: list[Task]) -> Iterator[str]:
    for task in tasks:
        if task.kind == "Cluster":
            yield "It has no `run`, so it became a Cluster, which stays up."
        if required := [name for name, value in task.envs.items() if value is None]:
            yield f"It needs a value for {', '.join(required)}. Set `envs` in its manifest, or pass --env."
        if task.secrets:
            yield f"It needs {', '.join(task.secrets)} in the environment, or a source under `secrets`."
    problems = list(revision.warnings)
    session = Session(project)
    support = Support(session.providers, revision.declared, World(), capacity_to_plan_with(session, {}, World()))
    problems += (
        p for item in revision.declared.values() if isinstance(item.manifest, Task) for p in support.refusals(item)
    )
    for problem in problems:
        cause = problem.cause
        for address in revision.declared:  # its manifest may give it another name
            cause = cause.replace(f"{address}: ", "").replace(f"{address} ", "it ")
        yield f"Line {problem.line}: {cause}. {problem.fix}".rstrip()
