"""Real OpenSSH servers for one test. Hosts count from 1, and their disks can be read from outside."""

import json
import os
import subprocess
from contextlib import suppress

import psutil

from tests import harness
from tests.harness import REPOSITORY, require, wait_until
from tests.providers.ssh.engine import Engine

# For tasks, which see the /tmp of their host.
HOLD = "until [ -e /tmp/go ]; do sleep 0.2; done\n"
ON_LAB = {"infra": "ssh/lab"}
# An `nvidia-smi` with two GPUs. Someone trains on the first, and the second draws a desktop.
BUSY_GPUS = """#!/bin/sh
case $1 in
  *compute-apps*) printf '%s\\n' 'GPU-a, 9000' 'GPU-b, 200' 'GPU-b, [N/A]' ;;
  *) printf '%s\\n' '0, NVIDIA L4, 23034, GPU-a' '1, NVIDIA L4, 23034, GPU-b' ;;
esac
"""


def note(name, text="$SKYCTL_ATTEMPT"):
    return f'echo "{text}" >>/tmp/{name}\n'


def free_port():
    return harness.free_port("127.0.0.11")


def require_sshd():
    require(os.geteuid() == 0 and os.path.exists("/usr/sbin/sshd"), "needs root and sshd")


class Lab:
    def __init__(self, base):
        self.folder = base / "testbed/ssh"
        self.config = self.folder / "ssh_config"
        self.known_hosts = self.folder / "known_hosts"
        self.key = self.folder / "id_ed25519"
        self.port = free_port()
        self.hosts = []
        self.engines = {}

    def _command(self, *args):
        settings = [f"TESTBED_HOME={self.folder.parent}", f"TESTBED_SSH_PORT={self.port}"]
        return ["env", *settings, REPOSITORY / "tests/testbed/ssh-hosts", *map(str, args)]

    def do(self, *args):
        subprocess.run(self._command(*args), check=True, stdout=subprocess.DEVNULL)

    def up(self, count, project=None, **settings):
        self.do("up", count)
        self.hosts = list(range(1, count + 1))
        if project:
            self.serve(project, **settings)

    def group(self, **settings):
        group = {"hosts": [f"host{host}" for host in self.hosts], "ssh_config": str(self.config)} | settings
        return {"groups": {"lab": {key: value for key, value in group.items() if value}}}

    def serve(self, project, name="test", **settings):
        project.write("skyctl.yaml", json.dumps({"project": name, "providers": {"ssh": self.group(**settings)}}))

    def configure(self, text):
        """Puts these lines first in the SSH config, where they win."""
        self.config.write_text(f"{text}\n{self.config.read_text()}")

    def home(self, host):
        return self.folder / f"host{host}/home/tester"

    def tmp(self, host):
        return self.folder / f"host{host}/tmp"

    def install(self, host, name, script):
        (self.home(host) / "bin" / name).write_text(script)
        (self.home(host) / "bin" / name).chmod(0o755)

    def docker(self, host):
        """Gives the host a Docker engine of its own, with no image yet."""
        self.engines[host] = engine = Engine()
        engine.up(self.home(host).parent, self._command("enter", host))
        return engine

    def end_engines(self):
        while self.engines:
            self.engines.popitem()[1].down()

    def fake_gpus(self, host, count):
        rows = "".join(f"{index}, NVIDIA L4, 23034, GPU-{index}\n" for index in range(count))
        self.install(host, "nvidia-smi", f"#!/bin/sh\ncat <<END\n{rows}END\n")

    def lines(self, name, *hosts):
        files = (self.tmp(host) / name for host in hosts or self.hosts)
        return [line for file in files if file.exists() for line in file.read_text().splitlines()]

    def await_lines(self, name, count=1):
        wait_until(lambda: len(self.lines(name)) >= count)
        return self.lines(name)

    def release(self, *hosts):
        for host in hosts or self.hosts:
            (self.tmp(host) / "go").touch()

    def logins(self, host):
        return (self.folder / f"host{host}/sshd.log").read_text().count("Accepted publickey")

    def units(self, *hosts):
        return [file.stem for host in hosts or self.hosts for file in self.home(host).glob(".skyctl-nodes/*/*.json")]

    def processes(self, *hosts):
        """Those of the hosts' user, apart from sshd's."""
        found = []
        for host in hosts or self.hosts:
            pid = int((self.folder / f"host{host}/pid").read_text().split()[0])
            for process in psutil.Process(pid).children(recursive=True):
                with suppress(psutil.Error):
                    if process.uids().real and not process.name().startswith("sshd"):
                        found.append(process)
        return found

    def assert_nothing_is_left(self):
        assert [path for host in self.hosts for path in self.home(host).glob(".skyctl*")] == []
        wait_until(lambda: not self.processes())
