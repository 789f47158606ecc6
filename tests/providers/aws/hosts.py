"""The machines behind mock instances: hosts of the SSH testbed, which boot the user data that they were given."""

import subprocess
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from tests.providers.ssh.lab import Lab

HERE = Path(__file__).parent


class Hosts(Lab):
    def __init__(self, base):
        super().__init__(base / "ec2")
        self._wardens = {}

    def make(self, host, user_data):
        """Of the user data it runs only the warden, unprivileged: the rest would change this machine."""
        self.do("add", host)
        self.hosts.append(host)
        self.install(host, "sudo", (HERE / "sudo").read_text())
        self.install(host, "docker", (HERE.parent / "ssh/docker").read_text())
        (self.tmp(host) / "host_key.pub").write_text((self.folder / f"host{host}/host_key.pub").read_text())
        (self.tmp(host) / "warden.sh").write_text(YAML(typ="safe").load(user_data)["write_files"][0]["content"])
        self._start_warden(host)

    def power_on(self, host):
        (self.tmp(host) / "console").unlink(missing_ok=True)
        self.do("boot", host)
        self._start_warden(host)

    def power_off(self, host):
        if warden := self._wardens.pop(host, None):
            self.do("kill", host)
            warden.kill()
            warden.wait()
        for name in ("poweroff", "reboot"):
            (self.tmp(host) / name).unlink(missing_ok=True)

    def reboot(self, host):
        self.shut_down(host, "reboot")
        self.do("boot", host)
        self._start_warden(host)

    def shut_down(self, host, target="poweroff"):
        """As systemd does it, which lets services end."""
        if warden := self._wardens.get(host):
            (self.tmp(host) / "jobs").write_text(f"1 {target}.target start waiting\n")
            for script in psutil.Process(warden.pid).children():
                script.terminate()
            warden.wait()
        self.power_off(host)

    def _first_process(self, host):
        return psutil.Process(int((self.folder / f"host{host}/pid").read_text().split()[0])).children()[0].pid

    def _start_warden(self, host):
        user = str(61000 + host)
        enter = ["nsenter", "-t", str(self._first_process(host)), "-p", "-m", "-u", "-i", "-S", user, "-G", user]
        self._wardens[host] = subprocess.Popen(
            [*enter, "bash", "/tmp/warden.sh"],
            env={"HOME": "/home/tester", "PATH": "/home/tester/bin:/usr/bin:/bin"},
            stdin=subprocess.DEVNULL,
        )

    def admit(self, host, key):
        with open(f"/proc/{self._first_process(host)}/root/run/authorized_keys", "a") as file:
            file.write(f"{key}\n")

    def console(self, host):
        return "".join(f"{line}\r\n" for line in self.lines("console", host))

    def asking_to(self, verb):
        return [host for host in list(self._wardens) if (self.tmp(host) / verb).exists()]

    def close(self):
        for host in list(self._wardens):
            self.power_off(host)
