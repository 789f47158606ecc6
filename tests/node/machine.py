"""One node on this machine, driven through the node's scripts alone."""

from pathlib import Path

from skyctl.model.provider import Busy
from skyctl.model.unit import Node
from skyctl.node import control
from skyctl.node.bundle import Bundle
from skyctl.node.probe import probe
from skyctl.providers.local.runner import LocalRunner
from tests.harness import wait_until

FOREVER = "while :; do sleep 0.1; done\n"


class Machine:
    def __init__(self, project, name="node", within=""):
        self.project, self.runner = project, LocalRunner()
        self.home = project.base / within / name
        (self.home / ".skyctl").mkdir(parents=True)
        self.node = Node(f"{project.node_id}-{name}", "127.0.0.1", "local", str(self.home))

    def script(self, text):
        return text and text.replace("@OUT@", str(self.project.out))

    def start(self, run=None, setup=None, run_id="r-1", **keys):
        bundle = Bundle(run_id, (self.node,), "sky_workdir", setup=self.script(setup), run=self.script(run), **keys)
        control.start(self.runner, bundle, 0)

    def report(self, run_id="r-1"):
        return probe(self.runner, {self.node: [run_id]})[self.node]

    def rank(self, run_id="r-1"):
        return self.report(run_id).ranks[run_id]

    def outcome(self, run_id="r-1"):
        wait_until(lambda: self.rank(run_id).over)
        return self.rank(run_id)

    def log(self, run_id="r-1"):
        return control.read_log(self.runner, self.node, run_id, 0, 1 << 24, False)[1].decode()

    def supervisor(self, run_id="r-1"):
        return int(Path(self.home, ".skyctl/runs", run_id, "journal").read_text().split()[1])

    def stop(self, run_id="r-1"):
        control.stop(self.runner, self.node, run_id, was_delivered=True)

    def halt(self):
        """Gives whether it is done."""
        try:
            control.halt(self.runner, self.node)
        except Busy:
            return False
        return True
