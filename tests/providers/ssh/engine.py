"""A real Docker engine for one host of a `Lab`, and a real registry for it."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import bcrypt

from tests.harness import REPOSITORY, require, wait_until

CACHE = Path(os.environ.get("TESTBED_HOME", "/var/tmp/skyctl-testbed"))
REGISTRY = "127.0.0.1:5000"  # on the engine's own network
IMAGE = f"docker:{REGISTRY}/small:1"
_SCRIPT = REPOSITORY / "tests/testbed/docker"


class Engine:
    """Calling it runs Docker's client, and gives the words that it prints."""

    def __init__(self):
        require((CACHE / "docker/pushed").exists(), "needs `tests/testbed/docker install`")
        self._folder = Path(tempfile.mkdtemp())  # short, as it holds a socket
        self._env = os.environ | {"TESTBED_DOCKER_RUN": f"{self._folder}/run"}
        self._registry = None
        self.log = self._folder / "run/engine.log"
        self.registry_log = self._folder / "registry.log"

    def __call__(self, *args):
        command = [CACHE / "docker/deb/usr/bin/docker", "--host", f"unix://{self._folder}/run/socket", *args]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()

    def _do(self, *command):
        subprocess.run(command, env=self._env, check=True, stdout=subprocess.DEVNULL)

    def up(self, homes, enter):
        """`homes` is the host's /home. `enter` is a command that runs another on the host's network."""
        self._do(*enter, "env", f"TESTBED_HOME={CACHE}", _SCRIPT, "up")
        self._do(_SCRIPT, "share", homes)

    def load(self, archive=CACHE / "kube/base.tar"):
        self("load", "--input", archive)

    def registry(self, user="", password=""):
        """Starts the registry, which asks for this login if there is one."""
        logins = self._folder / "htpasswd"
        logins.write_text(f"{user}:{bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()}\n")
        with self.registry_log.open("w") as log:
            command = [_SCRIPT, "registry", *([logins] if user else [])]
            self._registry = subprocess.Popen(command, env=self._env, stdout=log, stderr=log)
        wait_until(lambda: "listening on" in self.registry_log.read_text())

    def freeze_registry(self):
        """It takes connections, and says nothing."""
        self._registry.send_signal(signal.SIGSTOP)

    def down(self):
        if self._registry:
            self._registry.kill()
            self._registry.wait()
        self._do(_SCRIPT, "down")
        shutil.rmtree(self._folder)
