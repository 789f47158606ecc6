"""Turns a loaded revision into what the planner compares: canonical specs and snapshots of their files."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from skyctl.errors import Problem, Rejected, SkyctlError
from skyctl.model.resource import Content
from skyctl.model.tree import Blobs, read_tree
from skyctl.model.world import World
from skyctl.reconcile.checks.buckets import BucketRules
from skyctl.reconcile.diff import triggered_by
from skyctl.reconcile.fronts import with_front_placed
from skyctl.reconcile.git.workdir import GitSources
from skyctl.reconcile.kinds.specs import COUNT_VARIABLE, PORT_VARIABLE
from skyctl.reconcile.left_out import LeftOut
from skyctl.reconcile.paths import local_path, repository_of
from skyctl.reconcile.request import Desired
from skyctl.reconcile.secrets import salted_digest
from skyctl.reconcile.session import Session
from skyctl.reconcile.snapshot import LocalFiles, outward_links
from skyctl.spec.draft import Declared
from skyctl.spec.limits import MIB
from skyctl.spec.loader import Revision
from skyctl.spec.manifest import Bucket, Job, Service, Task
from skyctl.spec.mounts import GitSource, is_url

_LARGEST_SOURCE = MIB
_PATHS_START = "Paths start at the manifest's folder; in a `task:` file, at the project's root or at `base_dir`."


class Snapshotter:
    def __init__(self, session: Session, revision: Revision, world: World, one_off: bool) -> None:
        self._one_off = one_off
        self._session = session
        self._revision = revision
        self._world = world
        self._root = root = session.project.root
        self._repository = repository_of(root)
        self._problems: list[Problem] = []
        self._resolved: dict[str, Path] = {}
        self._outward: dict[str, list[str]] = {}
        self.warnings: list[Problem] = []

        tasks = [item.manifest for item in revision.declared.values() if isinstance(item.manifest, Task)]
        has_files = any(task.workdir or task.file_mounts for task in tasks)
        has_files |= any(address.startswith("bucket/") for address in revision.declared)
        self._buckets = BucketRules(session.project.stores, revision.declared, world)
        left_out = LeftOut(session, revision, one_off) if has_files else None
        self._secret_files = left_out.secret_files if left_out else set()
        self.files = LocalFiles(left_out.paths if left_out else ())
        self._git = GitSources(self.files, session.cleanup)

    def _path(self, path: str) -> Path:
        if path not in self._resolved:
            self._resolved[path] = local_path(self._root, path)
        return self._resolved[path]

    def _is_private(self, source: str) -> bool:
        path = self._path(source)
        return source.startswith("~") or path in self._secret_files or not path.is_relative_to(self._repository)

    def desired(self) -> dict[str, Desired]:
        declared = self._revision.declared
        self._session.secrets.inline |= {address: item.inline_secrets for address, item in declared.items()}
        result = {address: self._desired(address, item) for address, item in declared.items()}
        if self._problems:
            raise Rejected(self._problems)
        return result

    def _desired(self, address: str, item: Declared) -> Desired:
        manifest = self._buckets.settled(item.manifest)
        if isinstance(manifest, Service):
            manifest = with_front_placed(manifest, self._session.providers.unnamed)
        renamed_from = manifest.lifecycle.renamed_from
        before = self._world.resources.get(address) or self._world.resources.get(renamed_from or "")
        content, rotated = Content(manifest.canonical()), []
        if isinstance(manifest, Task) and (manifest.workdir or manifest.file_mounts or manifest.secret_sources):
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
        if isinstance(manifest, Bucket) and (tree := self._to_upload(item, ("source",), manifest.source)):
            content = replace(content, files={"source": tree})
        if isinstance(manifest, Task) and (words := _telling_words(manifest)):
            content = replace(content, reads=self._found_in(manifest, content, words))
        if isinstance(manifest, Job) and manifest.states_recovery:
            content = replace(content, asks_recovery=True)
        group = manifest.group.name if isinstance(manifest, Job) and manifest.group else ""
        needs, pipeline = tuple(manifest.needs), self._revision.pipeline_of.get(address, "")
        return Desired(content, needs, group, renamed_from, tuple(sorted(rotated)), self._one_off, pipeline)

    def _found_in(self, task: Task, content: Content, words: Iterable[str]) -> tuple[str, ...]:
        scripts = "\n".join(filter(None, (task.setup, task.run, *task.envs.values()))).encode(errors="replace")
        pattern = re.compile(rf"\b(?:{'|'.join(words)})\b".encode())
        found = set(pattern.findall(scripts))
        for name in content.files.values():
            if name not in self.files.trees:  # a git commit that was accepted before, and is not fetched again
                blobs: Blobs = self._session.existing_store().blobs
            else:
                blobs = self.files
            for entry in read_tree(blobs, name).values():
                if entry.kind != "link" and entry.size <= _LARGEST_SOURCE:
                    found.update(pattern.findall(b"".join(blobs.read(entry.content))))
        return tuple(sorted(word.decode() for word in found))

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
                if self._is_private(source):
                    private[target] = source
                    if os.access(path, os.R_OK):
                        self.files.check_size(path)
                elif not os.path.exists(path):
                    raise SkyctlError(f"{source} does not exist", _PATHS_START)
                else:
                    files[f"file_mounts.{target}"] = self.files.take(path)
            except SkyctlError as error:
                self._problems.append(item.problem(("file_mounts", target), f"file_mounts: {error.cause}", error.fix))
        self._warn_of_surprises(item, task, files)
        for target, mount in task.bucket_mounts.items():
            if tree := self._to_upload(item, ("file_mounts", target), mount.source):
                files[f"file_mounts.{target}"] = tree
        return Content(spec, files, private, tuple(sorted(item.inline_secrets)), commit)

    def _to_upload(self, item: Declared, at: tuple[str, ...], source: str | list[str] | None) -> str:
        """A folder's files go to the top of a bucket. A file, and each path of a list, goes there under its name."""
        sources = [source] if isinstance(source, str) else source or []
        if not sources or any(map(is_url, sources)):
            return ""
        taken: dict[str, str] = {}
        try:
            for each in sources:
                path = self._path(each)
                if self._is_private(each):
                    cause = f"{each} is outside the repository or holds a secret, so it cannot be part of a plan"
                    raise SkyctlError(cause, "Move it into the repository, or upload it yourself and remove `source`.")
                if not os.path.exists(path):
                    raise SkyctlError(f"{each} does not exist", _PATHS_START)
                name = os.path.basename(each)
                if name in taken or (name in (".", "..") and isinstance(source, list)):
                    raise SkyctlError(f"{each} has no name of its own in the bucket", "List paths whose names differ.")
                taken[name] = tree = self.files.take(path)
        except SkyctlError as error:
            self._problems.append(item.problem(at, f"{at[0]}: {error.cause}", error.fix))
            return ""
        if isinstance(source, list) or "" in self.files.trees[tree]:
            tree = self.files.side_by_side(taken)
        entries = self.files.trees[tree].items()
        if left := [key for key, entry in entries if entry.kind == "link" or key.startswith(".skyctl/")]:
            cause = f"{item.manifest.address}: {min(left)} is not uploaded, as it is a link or lies in `.skyctl`"
            self.warnings.append(item.problem(at, cause, "Put a file in its place, or list it in .skyignore."))
        return tree

    def _warn_of_surprises(self, item: Declared, task: Task, files: dict[str, str]) -> None:
        for key, name in files.items():
            section = key.partition(".")[0]
            if name not in self._outward:
                self._outward[name] = outward_links(self.files.trees.get(name, {}))
            if links := self._outward[name]:
                cause = f"{task.address}: the link {links[0]} leads out of its folder, so it arrives without its target"
                self.warnings.append(item.problem((section,), cause, "Mount what it leads to."))
        tree = self.files.trees.get(files.get("workdir", ""))
        if tree and task.lifecycle.triggers and not any(map(triggered_by(tuple(task.lifecycle.triggers)), tree)):
            cause = f"{task.address}: no file matches `triggers`, so no edit will count as a change"
            self.warnings.append(item.problem(("lifecycle", "triggers"), cause, "Its patterns start at `workdir`."))


def _telling_words(task: Task) -> list[str]:
    """Words whose presence in its scripts or files changes how it must be run."""
    if isinstance(task, Service):
        return [PORT_VARIABLE, *([str(task.declared_port)] if task.declared_port else [])]
    return [COUNT_VARIABLE] if isinstance(task, Job) and task.num_jobs > 1 else []
