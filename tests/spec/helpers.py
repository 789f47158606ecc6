"""Loads manifests in this process."""

import json
import os
import textwrap
from pathlib import Path

import pytest

from skyctl.errors import Rejected
from skyctl.spec.loading.loader import load_file, load_revision
from skyctl.spec.loading.variables import Inputs
from skyctl.spec.settings.project import load_project
from skyctl.spec.yaml.writer import to_yaml
from tests.harness import require


def forms(revision):
    return [item.manifest.normal_form() for item in revision.declared.values()]


def canonical(revision):
    return [item.manifest.canonical() for item in revision.declared.values()]


class Folder:
    def __init__(self, root):
        self.root = root

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return file

    def file(self, content, name="task.yaml", **inputs):
        return load_file(self.write(name, content), None, Inputs(**inputs))

    def one(self, content, **inputs):
        [form] = forms(self.file(content, **inputs))
        return form

    def project(self, files, workspace="default", **inputs):
        for path, content in ({"skyctl.yaml": "project: test"} | files).items():
            self.write(path, content)
        return load_revision(load_project(self.root, workspace), Inputs(**inputs))

    def by_name(self, files, **options):
        return {form["name"]: form for form in forms(self.project(files, **options))}

    def problems(self, content, **options):
        """Of a project if given files by path, else of one file."""
        with pytest.raises(Rejected) as caught:
            (self.project if isinstance(content, dict) else self.file)(content, **options)
        return caught.value.problems

    def assert_renders_to_itself(self, revision):
        for text in (to_yaml(forms(revision)), json.dumps(forms(revision))):
            again = self.file(text.encode(), "rendered.yaml")
            assert forms(again) == forms(revision)
            assert canonical(again) == canonical(revision)


def corpus_rows():
    root = Path(os.environ.get("SKYCTL_CORPUS", "unset"))
    require((root / "expected.jsonl").is_file(), "$SKYCTL_CORPUS does not name the corpus")
    rows = map(json.loads, (root / "expected.jsonl").read_text("utf-8").splitlines())
    return [row | {"file": root / row["file"]} for row in rows]
