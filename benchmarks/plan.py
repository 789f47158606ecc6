"""A no-change plan of many finished Jobs, beside OpenTofu's of as many `terraform_data`."""

import json
import shutil
import uuid
from functools import partial
from pathlib import Path

from measure import SKYCTL, Reports, alone, at_most, calling, compare, faster, median, once, unmeasured
from projects import accept, finish, project, project_of_jobs

RESOURCES = 10_000


def _input(number: int) -> dict[str, str]:
    return {"seed": str(number), "lr": "3e-4", "cpus": "1+", "memory": "1GB", "run": "python train.py --seed $SEED"}


def _declare(root: Path, count: int) -> None:
    resources = {f"job-{number}": {"input": _input(number)} for number in range(count)}
    (root / "main.tf.json").write_text(json.dumps({"resource": {"terraform_data": resources}}))


def _fill_tofu_state() -> None:
    """Applying them all would take minutes, so one is applied, and its record is the pattern for the others."""
    root = Path.cwd()
    _declare(root, 1)
    once(["tofu", "apply", "-auto-approve"], root)
    state = json.loads((file := root / "terraform.tfstate").read_text())
    pattern = json.dumps(state["resources"].pop())
    for number in range(RESOURCES):
        state["resources"].append(record := json.loads(pattern) | {"name": f"job-{number}"})
        attributes = record["instances"][0]["attributes"]
        attributes["id"] = str(uuid.uuid4())
        attributes["input"]["value"] = attributes["output"]["value"] = _input(number)
    file.write_text(json.dumps(state))
    _declare(root, RESOURCES)


def bench_plan(folder: Path) -> Reports:
    """Either plan exits with 2 if it finds a change, which ends the benchmark."""
    what = f"no-change plan of {RESOURCES:,} resources"
    work = f"{what}, beside OpenTofu"
    accept(root := project_of_jobs(folder, RESOURCES))
    plan = partial(once, [SKYCTL, "plan", "--detailed-exitcode"], finish(root))
    before = [plan(), plan()]
    if not shutil.which("tofu"):
        yield alone(what, median([*before, plan()]))
        yield unmeasured(work, "`tofu` is not on PATH")
        return
    once(calling(_fill_tofu_state), peer := project(folder, {}))
    theirs = once(["tofu", "plan", "-detailed-exitcode"], peer)
    ours = median([*before, plan(), plan()])
    yield compare(what, ours, "OpenTofu, terraform_data", theirs)
    yield faster(work, theirs.wall / ours.wall, least=8)
    yield at_most(work, ours.over(theirs).megabytes, "memory", most=0.5)
