"""The soak's project, and the random edits to it. An edition is never used again, so it stands for one spec."""

import itertools
import json
from pathlib import Path

from tests.e2e.serving import service
from tests.e2e.support import cluster, job
from tests.providers.kubernetes.conftest import IMAGE
from tests.soak.evidence import CHAIN

LOCAL, KUBERNETES = "local", "kubernetes"
REPLICAS = 2
_OUT_IN_PODS = "/evidence"


class Manifests:
    def __init__(self, project, chance):
        self._project, self._chance = project, chance
        self._numbers = itertools.count(1)
        self.editions = dict.fromkeys((*CHAIN, "guest", "sweep", "dev", "workers", "api"), 0)
        self.trials, self.workers, self.has_guest = ["t0"], 1, True
        self._cluster_infra, self._pool_infra = chance.sample((LOCAL, KUBERNETES), 2)
        self._chain_infras = [KUBERNETES, LOCAL, chance.choice((LOCAL, KUBERNETES))]
        # The test cluster's one node is this machine, so pods can write to the same folder as local tasks.
        pod = {
            "volumes": [{"name": "evidence", "hostPath": {"path": str(project.out)}}],
            "containers": [{"volumeMounts": [{"name": "evidence", "mountPath": _OUT_IN_PODS}]}],
        }
        settings = {"image": IMAGE, "pod_config": {"spec": pod}, "provision_timeout": -1}
        project.write("skyctl.yaml", json.dumps({"project": "soak", "providers": {LOCAL: {}, KUBERNETES: settings}}))
        project.write("src/work.sh", Path(__file__).with_name("work.sh").read_text())
        self._write()

    @property
    def specs(self):
        """What must have run to its end, once all is at rest."""
        jobs = (*CHAIN, *["guest"] * self.has_guest)
        trials = {(f"sweep-{trial}", str(self.editions["sweep"])) for trial in self.trials}
        return {(name, str(self.editions[name])) for name in jobs} | trials

    @property
    def word(self):
        return f"v{self.editions['api']}"

    def edit(self):
        """One change that gives a Job something to do, and one of any other sort."""
        self._chance.choice((self._change_the_chain, self._change_the_chain, self._change_the_sweep))()
        other = self._chance.choice(("api", "api", "dev", "workers", "size", "guest"))
        if other == "size":
            self.workers = 3 - self.workers
        else:
            self.editions[other] = next(self._numbers)
            self.has_guest ^= other == "guest"
        self._write()

    def _change_the_chain(self):
        step = self._chance.randrange(len(CHAIN))
        self.editions |= dict.fromkeys(CHAIN[step:], next(self._numbers))
        self._chain_infras[step] = self._chance.choice((LOCAL, KUBERNETES))

    def _change_the_sweep(self):
        self.trials = [*self.trials[-2:], f"t{next(self._numbers)}"]
        if self._chance.random() < 0.3:
            self.editions["sweep"] = next(self._numbers)

    def _task(self, name, infra):
        out = str(self._project.out) if infra == LOCAL else _OUT_IN_PODS
        return {
            "workdir": "src",
            "envs": {"SLOT": name, "EDITION": self.editions[name], "OUT": out, "SOAK": str(self._project.base)},
            "secrets": {"TOKEN": None},
            "run": "exec bash work.sh",
        }

    def _job(self, name, infra, **keys):
        resources = {"job_recovery": {"max_restarts_on_errors": 100}} | ({} if "runs_on" in keys else {"infra": infra})
        return job(name, **self._task(name, infra), resources=resources, **keys)

    def _write(self):
        pool = {"pool": {"workers": self.workers}, "setup": f"echo {self.editions['workers']}"}
        api = service(self.word, {"timeout_seconds": 300}, {"resources": {"infra": LOCAL}}, replicas=REPLICAS)
        manifests = [
            self._job("first", self._chain_infras[0]),
            self._job("second", self._chain_infras[1], depends_on="job/first", num_nodes=2),
            self._job("third", self._chain_infras[2], depends_on="job/second"),
            cluster("dev", **self._task("dev", self._cluster_infra), resources={"infra": self._cluster_infra}),
            *[self._job("guest", self._cluster_infra, runs_on="cluster/dev")] * self.has_guest,
            {"kind": "Pool", "name": "workers", "resources": {"infra": self._pool_infra}, **pool},
            self._job("sweep", self._pool_infra, runs_on="pool/workers", matrix={"TRIAL": self.trials}),
            api,
        ]
        # Whole or not at all, as a driver may be reading.
        self._project.write("../draft", "\n---\n".join(map(json.dumps, manifests))).replace(
            self._project.root / "main.yaml"
        )
