"""Turns a loaded revision into what the planner compares: canonical specs and snapshots of their files."""

import os
from pathlib import Path

from skyctl.errors import Problem, Rejected, SkyctlError
from skyctl.home import skyctl_home
from skyctl.model.resource import Content
from skyctl.model.world import World
from skyctl.reconcile.git_source import GitSources
from skyctl.reconcile.ignore import repository_of
from skyctl.reconcile.request import Desired
from skyctl.reconcile.secrets import local_path, salted_digest
from skyctl.reconcile.session import Session
from skyctl.reconcile.snapshot import LocalFiles
from skyctl.spec.draft import Declared
from skyctl.spec.loader import Revision
from skyctl.spec.manifest import Job, Task
from skyctl.spec.mounts import GitSource, is_url


class Snapshotter:
    def __init__(self, session: Session, revision: Revision, world: World) -> None:
        self._session = session
        self._revision = revision
        self._world = world
        self._root = root = session.project.root
        self._repository = repository_of(root)
        self._problems: list[Problem] = []
        self._resolved: dict[str, Path] = {}
        self.warnings: list[Problem] = []

        tasks = [item.manifest for item in revision.declared.values() if isinstance(item.manifest, Task)]
        sources = (source for task in tasks for source in task.secrets.values())
        self._secret_files = {self._path(source.file) for source in sources if source and source.file}
        has_files = any(task.workdir or task.file_mounts for task in tasks)
        self.files = LocalFiles(self._left_out() if has_files else ())
        self._git = GitSources(self.files, session.cleanup)

    def _left_out(self) -> set[Path]:
        state = self._session.project.state_path
        beside_state = {Path(f"{state}{suffix}") for suffix in ("", "-wal", "-shm")}
        manifests = {self._path(path) for path in self._revision.manifest_files}
        manifests |= {self._root / path for path in self._revision.manifest_files}  # a link to one, too
        return {self._root / "state", skyctl_home(), *beside_state, *manifests, *self._secret_files}

    def _path(self, path: str) -> Path:
        if path not in self._resolved:
            self._resolved[path] = local_path(self._root, path)
        return self._resolved[path]

    def desired(self, one_off: bool) -> dict[str, Desired]:
        declared = self._revision.declared
        self._session.secrets.inline = {address: item.inline_secrets for address, item in declared.items()}
        result = {address: self._desired(address, item, one_off) for address, item in declared.items()}
        if self._problems:
            raise Rejected(self._problems)
        return result

    def _desired(self, address: str, item: Declared, one_off: bool) -> Desired:
        manifest = item.manifest
        renamed_from = manifest.lifecycle.renamed_from
        before = self._world.resources.get(address) or self._world.resources.get(renamed_from or "")
        content, rotated = Content(manifest.canonical()), []
        if isinstance(manifest, Task) and (manifest.workdir or manifest.file_mounts or manifest.secrets):
            content = self._with_files(item, manifest, content.spec, before.accepted.content if before else None)
            values, missing = self._session.secrets.values(address, content)
            for what in missing:
                cause = f"{address}: not checked: {what}"
                self.warnings.append(item.problem(("secrets",), cause, "A run of it waits until that can be read."))
            if before and (store := self._session.store()):
                digests = before.accepted.secret_digests
                rotated = [
                    key for key in values.keys() & digests if digests[key] != salted_digest(store.salt, values[key])
                ]
        group = manifest.group.name if isinstance(manifest, Job) and manifest.group else ""
        return Desired(content, tuple(manifest.needs), group, renamed_from, tuple(sorted(rotated)), one_off)

    def _with_files(self, item: Declared, task: Task, spec: str, before: Content | None) -> Content:
        files, private, commit = {}, {}, ""
        try:
            if isinstance(task.workdir, GitSource):
                commit, files["workdir"] = self._git.pin(task.workdir, self._root, before)
            elif task.workdir:
                if not self._path(task.workdir).is_dir():
                    raise SkyctlError(f"{task.workdir} is not a folder", _PATHS_START)
                files["workdir"] = self.files.take(self._path(task.workdir), self._repository)
        except SkyctlError as error:
            self._problems.append(item.problem(("workdir",), f"workdir: {error.cause}", error.fix))
        for target, source in task.file_mounts.items():
            if not isinstance(source, str) or is_url(source):
                continue
            path = self._path(source)
            try:
                if source.startswith("~") or path in self._secret_files or not path.is_relative_to(self._repository):
                    private[target] = source
                elif not os.path.exists(path):
                    raise SkyctlError(f"{source} does not exist", _PATHS_START)
                else:
                    files[f"file_mounts.{target}"] = self.files.take(path)
            except SkyctlError as error:
                self._problems.append(item.problem(("file_mounts", target), f"file_mounts: {error.cause}", error.fix))
        return Content(spec, files, private, tuple(sorted(item.inline_secrets)), commit)


_PATHS_START = "Paths start at the manifest's folder; in a `task:` file, at the project's root or at `base_dir`."
