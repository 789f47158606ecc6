"""A running `skyctl watch`, and a git remote for it to follow."""

import json
import os
import signal
import subprocess

from tests.harness import has_crashed, wait_until


class Watch:
    def __init__(self, project, *args, **options):
        self._log = project.base / f"watch-{len(list(project.base.glob('watch-*')))}.log"
        with self._log.open("w") as log:
            self.process = project.spawn("watch", "-o", "json", *args, stdout=log, stderr=log, **options)
        self._seen = 0

    @property
    def text(self):
        return self._log.read_text()

    def await_line(self, status=None, address=None, text=""):
        """The next such line, after the last that was waited for."""

        def found():
            assert self.process.poll() is None, self.text
            for index, line in list(enumerate(self.text.split("\n")[:-1]))[self._seen :]:
                entry = json.loads(line)
                if (
                    status in (None, entry["status"])
                    and address in (None, entry["address"])
                    and text in entry["message"]
                ):
                    self._seen = index + 1
                    return entry
            return None

        try:
            return wait_until(found, 90)
        except AssertionError as error:
            raise AssertionError(f"no line with {status} {address} {text!r} in:\n{self.text}") from error

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.text
        assert not has_crashed(self.text)


def git(folder, *args):
    identity = ["-c", "user.name=Test Author", "-c", "user.email=author@example.test"]
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(
        ["git", "-C", folder, *identity, *map(str, args)], env=environment, check=True, capture_output=True, text=True
    ).stdout.strip()


def publish(project):
    """Makes the project a clone of a new remote, and gives that."""
    remote = project.base / "remote.git"
    git(project.base, "init", "--bare", "--initial-branch=main", remote)
    git(project.root, "init", "--initial-branch=main")
    git(project.root, "remote", "add", "origin", remote)
    project.write(".gitignore", "state/\n")
    return remote


def push(project, subject, *settings):
    git(project.root, "add", "--all")
    git(project.root, *settings, "commit", "--allow-empty", "-m", subject)
    git(project.root, "push", "origin", "main")
    return git(project.root, "rev-parse", "HEAD")
