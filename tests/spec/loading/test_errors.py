"""Every refusal has a file, a line, a cause and a fix."""

import contextlib
import json

import pytest

from skyctl.errors import Rejected
from skyctl.spec.models.manifest import from_canonical
from tests.spec.helpers import canonical

WRONG = {
    "resouces: {}": "Did you mean `resources`?",
    "working_dir: .": "Use `workdir`",
    "accelerators: L4": "under `resources`",
    "infra: aws": "under `resources`",
    "replicas: 2": "under a Service's `service`",
    "workers: 2": "under a Pool's `pool`",
    "envs: {A: 1": "Close the bracket",
    "num_nodes: 0": "greater than or equal to 1",
    "num_nodes: two": "not a whole number",
    "setup: [a]": "a list is not text",
    'setup: "\\0"': "NUL",
    "setup: !include x": "YAML tag",
    "envs: !merge {}": "YAML tag",
    "envs: {1A: x}": "not a valid variable name",
    "envs: {SKYPILOT_DOCKER_SERVER: x}": "SKYPILOT_DOCKER_PASSWORD",
    "run: again": "duplicate key `run` (also on line 1)",
    "workdir: https://example.test/a.git": "{url: URL}",
    "workdir: {ref: main}": "`workdir.url` is missing",
    "resources: {cloud: awz}": "is not a known cloud",
    "resources: {cloud: [aws]}": "use `any_of`",
    "resources: {infra: aws/}": "not a place",
    "resources: {infra: aws, region: r}": "cannot be used with",
    "resources: {region: a/b}": "only a Kubernetes context",
    "resources: {infra: aws, gpus: tpu-v4-8}": "has no TPUs",
    "resources: {accelerators: L4:1+}": "not a count",
    "resources: {accelerators: L4:0}": "not a count",
    "resources: {accelerators: A100 8}": "`A100:8`",
    "resources: {gpus: 1}": "not an accelerator's name",
    "resources: {accelerators: L4, gpus: T4}": "means the same",
    "resources: {gpus: [L4, T4], any_of: [{}]}": "several accelerators",
    "resources: {any_of: [{}], ordered: [{}]}": "Keep one",
    "resources: {any_of: [{any_of: []}]}": "cannot be nested",
    "resources: {any_of: [{priority: 1}, {}]}": "differ in `priority`",
    "resources: {cpus: 0}": "not a number of CPUs",
    "resources: {memory: 16G}": "`16GB`",
    "resources: {disk_size: 100+}": "whole number of GB",
    "resources: {disk_size: 999999999PB}": "too large",
    "resources: {disk_tier: hihg}": "Did you mean `high`?",
    "resources: {ports: 80:22}": "not a port",
    "resources: {ports: 70000}": "not a port",
    "resources: {autostop: 1:30}": "not a duration",
    "resources: {use_spot: maybe}": "true or false",
    "resources: {job_recovery: failovr}": "Did you mean `FAILOVER`?",
    "resources: {job_recovery: {max_restart_on_errors: 1}}": "Did you mean `max_restarts_on_errors`?",
    "resources: {hooks: []}": "config.hooks",
    "file_mounts: {/d: s4://b}": "not a known kind of bucket",
    "file_mounts: {/d: {name: b, store: gcp}}": "Choose from",
    "file_mounts: {/d: {name: b, store: $UNKNOWN}}": "not a known value",
    "file_mounts: {/d: {name: b, source: {a: b}}}": "file_mounts./d.source: a map is not text",
    "file_mounts: {/d: {name: b, type: DATASET_RO}}": "MOUNT_CACHED",
    "volumes: {/v: {}}": "names no volume",
    "config: {kubernetes: {pod_confg: {}}}": "Did you mean `pod_config`?",
    "config: {hooks: [{run: x, events: [stpo]}]}": "Did you mean `stop`?",
    "config: {nvidia_gpus: {disable_ecc: maybe}}": "true or false",
    "service: {readiness_probe: health}": "must start with `/`",
    "service: {replicas: 1, replica_policy: {min_replicas: 1}}": "Keep one",
    "service: {replica_policy: {min_replicas: 1, max_replicas: 2}}": "target_qps_per_replica",
    "service: {replica_policy: {min_replicas: 1, auto_restart: true}}": "always replaced",
    "service: {load_balancing_policy: instance_aware_least_load}": "need each other",
    "service: {update: {strategy: roling}}": "Did you mean `rolling`?",
    "service: {update: {max_surge: 0}}": "no replica could be replaced",
    "service: {gateway: {prot: 1}}": "Did you mean `port`?",
    "service: {max_replicas: 2}": "under `replica_policy`",
    "schedule: '@daily'": "keys such as `cron`",
    "pool: {}": "has no size",
    "pool: {min_workers: 2}": "only with `max_workers`",
    "schedule: {cron: '* * *'}": "five fields",
    "schedule: {cron: '0 24 * * *'}": "not a valid hour",
    "schedule: {cron: '@daily', timezone: ../x}": "not a known time zone",
    "schedule: {cron: '@daily', overlap: skp}": "Did you mean `skip`?",
    "schedule: {cron: '@daily', catchup: true}": "Did you mean `catch_up`?",
    "matrix: {A: []}": "is empty",
    "timeout: 0": "no time to run",
    "runs_on: job/a": "a Cluster or a Pool",
    "runs_on: dev": "`cluster/dev`",
    "depends_on: prepare": "`job/prepare`",
    "stopped: true": "Only a Cluster",
    "lifecycle: {ignore_changes: [env.A]}": "Did you mean `envs`?",
    "lifecycle: {renamed_from: cluster/a}": "cannot change the kind",
}


@pytest.mark.parametrize("text", WRONG)
def test_refusal(folder, text):
    [problem] = folder.problems(f"run: x\n{text}")
    assert WRONG[text] in str(problem)
    assert (problem.file, problem.line) == (str(folder.root / "task.yaml"), 2)
    assert problem.fix


def test_all_errors_come_at_once_each_at_its_own_line(folder):
    problems = folder.problems(
        {
            "skyctl.yaml": "project: test\ndefaults:\n  resources:\n    memory: lots\n  evns: {}",
            "a.yaml": "kind: Job\nname: a\ntask: sky.yaml\nresources:\n  cpus: many\n---\nkind: Jbo\nname: b",
            "sky.yaml": "run: x\nrun: y\nresources:\n  any_of:\n    - {}\n    - ports: 0",
            "b.yaml": "knd: Job\nname: c",
            "c.yaml": "a: [",
            "d.yaml": "kind: Bucket\nname: d\ndepends_on: [job/a, job/gone]",
        }
    )
    places = "a.yaml:5 a.yaml:7 b.yaml:1 c.yaml:1 d.yaml:3 sky.yaml:2 sky.yaml:6 skyctl.yaml:4 skyctl.yaml:5"
    assert " ".join(problem.place for problem in problems) == places


@pytest.mark.parametrize(
    "text",
    [
        "secrets: hunter2",
        "secrets: [hunter2]",
        "secrets: {A: [hunter2]}",
        "secrets: {A=hunter2}",
        "secrets: {A:hunter2}",
        "secrets: {A: hunter2, A: hunter2}",
        "secrets: {A: {env: hunter2!}}",
        "secrets: {A: *hunter2}",
        "secrets: {A: !hunter2!x y}",
        "secrets:\n  A: hunter2: x",
        'secrets:\n  A: "hunter2',
        "secrets: {A: hunter2}\nfile_mounts: {/d: {name: b, store: $A}}\nnum_nodes: 0",
        "envs: A=hunter2",
        "workdir: {url: 'https://me:hunter2@example.test/a'}",
        "workdir: https://me:hunter2@example.test/a",
        "service: {gateway: {auth: hunter2}}",
        "service: {readiness_probe: {path: /, headers: Bearer hunter2}}",
    ],
)
def test_no_message_repeats_a_secret(folder, text):
    assert "hunter2" not in repr(folder.problems(text))


RESOURCES = {
    "cloud": "aws", "region": "r", "zone": "z", "accelerators": {"L4": 1}, "cpus": 1, "memory": 1, "disk_size": 9,
    "ports": [1], "image_id": {"r": "i"}, "labels": {"a": "b"}, "local_disk": "ssd", "autostop": {"idle_minutes": 1},
    "job_recovery": {"strategy": "none", "recover_on_exit_codes": [1]}, "volumes": [{"path": "/p"}],
    "max_hourly_cost": 1, "any_of": [{"infra": "gcp", "gpus": "T4"}],
}  # fmt: skip
SAMPLES = {
    "job": [{
        "kind": "Job", "name": "a", "task": "sky.yaml", "base_dir": ".", "resources": RESOURCES, "envs": {"A": "b"},
        "secrets": {"S": {"file": "f"}}, "workdir": {"url": "$A", "ref": "r"}, "volumes": {"/v": {"size": 1}},
        "file_mounts": {"/a": "$A", "/b": {"source": ["s"], "store": "s3", "config": {"mount": {"read_only": True}}}},
        "depends_on": ["job/b"], "lifecycle": {"ignore_changes": ["envs"], "renamed_from": "job/c", "triggers": "a"},
        "matrix": {"M": [1]}, "schedule": {"cron": "@daily", "timezone": "UTC"}, "group": {"name": "g"}, "timeout": 1,
        "experimental": {"config_overrides": {}}, "config": {"ssh": {"pod_config": {}}, "hooks": [{"run": "x"}]},
    }],
    "service": [{"service": {
        "readiness_probe": {"path": "/", "post_data": {}, "headers": {}}, "tls": {"keyfile": "k", "certfile": "c"},
        "replica_policy": {"min_replicas": 1, "max_replicas": 2, "target_qps_per_replica": 1},
        "update": {"drain": 1}, "gateway": {"auth": {"file": "f"}},
    }}],
    "pool": [{"name": "p", "type": None, "service": {"pool": {"max_workers": 2}}, "secrets": ["secrets:A"]}],
    "group": [
        {"name": "g", "execution": "parallel", "primary_tasks": ["a"], "termination_delay": {"b": 1}},
        {"name": "a", "run": "x", "envs": {"A": None}},
        {"name": "b"},
    ],
}  # fmt: skip
JUNK = [None, True, -1, 1e99, "", "nan", "$A", "\0", "\ud800", [], [None], [[{}]], {}, {"": None}, {"a": {"b": []}}]


def spoiled(value):
    """Copies of `value`, each with junk at one place."""
    yield from JUNK
    if isinstance(value, dict):
        yield from (value | {key: bad} for key, item in value.items() for bad in spoiled(item))
    elif isinstance(value, list):
        yield from ([*value[:at], bad, *value[at + 1 :]] for at, item in enumerate(value) for bad in spoiled(item))


@pytest.mark.parametrize("sample", SAMPLES)
def test_junk_at_any_key_is_refused_or_can_be_read_back_from_state(folder, sample):
    folder.write("sky.yaml", "run: x\nresources: {infra: aws, ordered: [{cpus: 1}]}\nenvs: {E: }\nsecrets: {T: }")
    for documents in list(spoiled(SAMPLES[sample]))[len(JUNK) :]:
        with contextlib.suppress(Rejected):
            for text in canonical(folder.file("\n---\n".join(map(json.dumps, documents)))):
                assert from_canonical(text).canonical() == text


def test_junk_in_the_project_file_is_refused_or_read(folder):
    settings = {
        "project": "p", "include": ["*.yaml"], "exclude": ["x"], "state": "s", "vars": {"a": 1},
        "providers": {"local": {}}, "budget": {"max_gpus": 1}, "workspaces": {"default": {"vars": {"a": 2}}},
        "defaults": {"resources": {"infra": "aws", "any_of": [{}]}, "envs": {"A": 1}, "secrets": {"B": None}},
    }  # fmt: skip
    job = "kind: Job\nname: a\nresources: {region: r}\nenvs: {B: 1}\nsecrets: {A: }"
    for bad in [*spoiled(settings), *(settings | {key: ["!", "[", "a\\"]} for key in ("include", "exclude"))]:
        with contextlib.suppress(Rejected):
            folder.project({"skyctl.yaml": json.dumps(bad), "a.yaml": job})
