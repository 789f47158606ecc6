"""Each way to write a field, and the one form that it is read as."""

import pytest

from skyctl.spec.models.manifest import from_canonical
from tests.spec.helpers import canonical, forms

# The first of each row is the normal form's value, and the rest are ways to write it.
RESOURCES = [
    ("infra", "aws", "infra: AWS", "cloud: aws", "infra: aws/*", "cloud: Aws, region: ''"),
    ("infra", "aws/r/z", "infra: aws/r/z", "cloud: aws, region: r, zone: z"),
    ("infra", "*/r", "infra: '*/r'", "region: r"),
    ("infra", "gcp/*/z", "infra: gcp/*/z", "cloud: gcp, zone: z"),
    ("infra", "kubernetes/arn:a/b/c", "infra: k8s/arn:a/b/c", "cloud: kubernetes, region: arn:a/b/c"),
    ("infra", "ssh/lab", "infra: ssh/lab", "cloud: ssh, region: ssh-lab"),
    ("infra", "slurm/c/p", "infra: slurm/c/p"),
    ("infra", None, "infra: '*'", "infra: null"),
    ("infra", "gcp", "accelerators: tpu-v4-8"),
    ("infra", "kubernetes", "accelerators: tpu-v5-lite-podslice:4"),
    ("accelerators", {"A100": 1}, "accelerators: A100", "gpus: A100:1", "accelerators: {A100}", "gpus: [A100, A100]"),
    ("accelerators", {"A100": 8}, "accelerators: {A100: 8}", "accelerators: {A100:8}", "accelerators: [A100:8]"),
    ("accelerators", {"L4": 0.5}, "accelerators: L4:0.5", "accelerators: {L4: .5}"),
    ("accelerators", {"4090": 1}, "accelerators: 4090:1"),
    ("accelerators", {"RTX 4090": 2}, "accelerators: RTX 4090:2"),
    ("accelerators", {"80GB+": 4}, "accelerators: 80GB+:4", "accelerators: 80gb+:4"),
    ("accelerators", {"nvidia:80GB+": 1}, "accelerators: nvidia:80GB+", "accelerators: NVIDIA:80GB+:1"),
    ("cpus", "4", "cpus: 4", "cpus: 4.0", "cpus: '4'"),
    ("cpus", "0.5+", "cpus: 0.5+", "cpus: .50+"),
    ("memory", "16", "memory: 16", "memory: 16GB", "memory: 16Gi", "memory: 16384mb", "memory: 16 GB"),
    ("memory", "0.5+", "memory: 512MB+"),
    ("memory", "4x", "memory: 4x"),
    ("use_spot", True, "use_spot: true", "use_spot: yes", "use_spot: On"),
    ("disk_size", 1024, "disk_size: 1024", "disk_size: 1TB", "disk_size: 1024Gi"),
    ("disk_size", 256, "", "disk_size: 256", "disk_size: null"),
    ("disk_tier", "ultra", "disk_tier: ULTRA"),
    ("network_tier", "best", "network_tier: Best"),
    ("local_disk", "nvme:100+", "local_disk: nvme", "local_disk: 100+", "local_disk: NVME:100+"),
    ("local_disk", "ssd:500", "local_disk: ssd:500"),
    ("ports", ["8080-8081"], "ports: [8081, 8080]", "ports: 8080-8081", "ports: '8080, 8081'"),
    ("ports", ["80", "443"], "ports: [443, '80', 80]"),
    ("image_id", "docker:a:1", "infra: k8s, image_id: a:1", "infra: k8s, image_id: docker:a:1"),
    ("image_id", {"r": "ami-1", "docker": "a"}, "image_id: {r: ami-1, docker: a}", "image_id: {docker: a, r: ami-1}"),
    ("labels", {"a": "1"}, "labels: {a: '1'}", "labels: {a: 1}"),
    ("autostop", None, "autostop: false", ""),
    ("autostop.idle_minutes", 0, "autostop: true", "autostop: {}", "autostop: 0"),
    ("autostop.idle_minutes", 120, "autostop: 120", "autostop: 2h", "autostop: {idle_minutes: 120, down: false}"),
    ("autostop.idle_minutes", 10080, "autostop: 1w", "autostop: 7d"),
    ("autostop.wait_for", "none", "autostop: {wait_for: none, hook: sync, hook_timeout: 5}"),
    ("job_recovery.strategy", "FAILOVER", "job_recovery: failover", "spot_recovery: FAILOVER"),
    ("job_recovery.strategy", "EAGER_NEXT_REGION", "", "job_recovery: none", "job_recovery: {strategy: null}"),
    ("job_recovery.recover_on_exit_codes", [3], "job_recovery: {recover_on_exit_codes: 3}"),
    ("job_recovery.recover_on_exit_codes", [1, 3], "job_recovery: {recover_on_exit_codes: [3, 1, 3]}"),
    ("accelerator_args.tpu_vm", True, "accelerator_args: {runtime_version: v2}"),
    ("max_hourly_cost", 2, "max_hourly_cost: 2", "max_hourly_cost: 2.0"),
    ("priority", -5, "priority: -5, priority_class: low"),
    ("volumes", [{"path": "/d", "disk_size": 10}], "volumes: [{path: /d, disk_size: 10}]"),
    ("ephemeral_storage", 50, "ephemeral_storage: 50GB"),
]
BUCKET = {"mode": "MOUNT", "persistent": True}
FIELDS = [
    ("kind", "Cluster", "name: task", "run:\nservice:\npool:\nsecrets:\nresources:\nfile_mounts:\nenvs:"),
    ("name", "my-run", "name: my run", "name: my rún", "name: my ru\u0301n", "name: my-run\n---\nname: inner"),
    ("num_nodes", 2, "num_nodes: 2"),
    ("workdir", "src", "workdir: ./src/", "workdir: src"),
    ("workdir", {"url": "git@host:a/b", "ref": "1.10"}, "workdir: {url: git@host:a/b, ref: 1.10}"),
    ("secrets", {"A": None}, "secrets: {A: null}", "secrets: [secrets:A]", "secrets: [secrets:workspace.A]"),
    ("secrets", {"A": None}, "secrets: {A: {env: A}}", "secrets: {A: written}", "secrets: {A: }\nenvs: {A: x}"),
    ("managed_secrets", ["A", {"B": {"mount_path": "/b"}}], "managed_secrets: [A, {B: {mount_path: /b}}]"),
    ("inputs", {"s3://b": 0.00001}, "inputs: {s3://b: 0.00001}"),
    ("event_callback", "echo", "event_callback: echo\napi_server_access: false\n_metadata: {}"),
    ("file_mounts", {"/d": "s3://b/c"}, "file_mounts: {/d: s3://b/c}"),
    (
        "file_mounts./d",
        BUCKET | {"source": "gs://b", "store": "gcs"},
        "file_mounts: {/d: {source: gs://b}}",
        "file_mounts: {/d: {source: gs://b, store: GCS, mode: mount}}",
    ),
    ("file_mounts./d.source", ["a", "b"], "file_mounts: {/d: {name: n, source: [./a, b], mode: COPY}}"),
    ("file_mounts./d.persistent", False, "file_mounts: {/d: {name: n, store: volume, config: {disk_size: 10}}}"),
    (
        "file_mounts./d.config.mount_cached.transfers",
        8,
        "file_mounts: {/d: {name: n, mode: MOUNT_CACHED, type: DATASET_RO, config: {mount_cached: {transfers: 8}}}}",
    ),
    ("volumes./v.name", "v", "volumes: {/v: v}", "volumes: {/v: {name: v}}"),
    ("volumes./v.size", 10, "volumes: {/v: {size: 10Gi}}"),
    ("volumes./v.mode", "rw", "volumes: {/v: {host_path: /h, mode: rw}}"),
    ("kind", "Volume", "name: v\ntype: k8s-pvc\ninfra: k8s\nsize: 10Gi\nconfig: {access_mode: ReadWriteMany}"),
    (
        "config",
        {"kubernetes": {"provision_timeout": -1}},
        "config: {kubernetes: {provision_timeout: -1}, gcp: null}",
        "experimental: {config_overrides: {kubernetes: {provision_timeout: -1}}}",
    ),
    ("config", {"plugin": {"any": True}}, "config: {plugin: {any: yes}}"),
    ("config.gcp.vpc_name", 7, "config: {gcp: {vpc_name: 7}, hooks: [{run: sync, events: [stop]}]}"),
    ("service.readiness_probe.path", "/h", "service: {readiness_probe: /h}", "service: {readiness_probe: {path: /h}}"),
    (
        "service.readiness_probe.initial_delay_seconds",
        1.5,
        "service: {readiness_probe: {path: /, initial_delay_seconds: 1.5}}",
    ),
    (
        "service.readiness_probe.post_data",
        {"n": 1},
        "service: {readiness_probe: {path: /, post_data: {n: 1}}}",
        """service: {readiness_probe: {path: /, post_data: '{"n": 1}'}}""",
    ),
    (
        "service.replica_policy.min_replicas",
        2,
        "service: {replicas: 2}",
        "service: {replica_policy: {min_replicas: 2}}",
    ),
    ("service.replica_policy.min_replicas", 1, "service: {}", "service: {replicas: 1, readiness_probe: /}"),
    ("service.update.drain", "2m", "service: {update: {strategy: blue_green, max_surge: 2, drain: 120s}}"),
    ("service.gateway.auth", {"env": "T"}, "service: {gateway: {type: haproxy, port: 8000, auth: {env: T}}}"),
    ("pool", {"workers": 2}, "pool: {workers: 2}", "service: {pool: {workers: 2}}", "pool: {workers: 2}\nrun: x"),
    ("pool.min_workers", 1, "pool: {max_workers: 3}", "pool: {workers: 1, max_workers: 3, upscale_delay_seconds: 300}"),
    ("timeout", "90m", "run: x\ntimeout: 1h30m", "run: x\ntimeout: 5400", "run: x\ntimeout: 1.5h"),
    ("depends_on", ["job/a"], "depends_on: Job/a", "depends_on: [job/a, job/a]"),
    ("matrix", {"LR": ["1e-4", "0.10"]}, "run: x\nmatrix: {LR: [1e-4, 0.10]}\nnum_jobs: 2\nmax_parallel: 1"),
    ("schedule.cron", "0 0 * * *", "run: x\nschedule: {cron: '@daily'}", "run: x\nschedule: {cron: 0  0 * * *}"),
    ("schedule.cron", "*/5 1-3,07 * jan mon-fri", "run: x\nschedule: {cron: '*/5 1-3,07 * JAN mon-fri'}"),
    ("source", "s3://b", "kind: Bucket\nname: b\nsource: s3://b\nlifecycle: {on_delete: delete}"),
]


def check(folder, texts, part, path, expected):
    revisions = [folder.file(text) for text in texts]
    for revision in revisions:
        value = part(forms(revision)[0])
        for key in path.split("."):
            value = value.get(key)
        assert value == expected
        folder.assert_renders_to_itself(revision)
        assert [from_canonical(text).canonical() for text in canonical(revision)] == canonical(revision)
    assert len({canonical(revision)[0] for revision in revisions}) == 1


@pytest.mark.parametrize("row", RESOURCES, ids=lambda row: row[2])
def test_resources(folder, row):
    texts = [f"resources: {{{text}}}" for text in row[2:]]
    check(folder, texts, lambda form: form["resources"]["any_of"][0], *row[:2])


@pytest.mark.parametrize("row", FIELDS, ids=lambda row: row[2])
def test_fields(folder, row):
    check(folder, row[2:], lambda form: form, *row[:2])


@pytest.mark.parametrize(
    ("written", "key", "expected"),
    [
        ("accelerators: [L4, A100:8]", "ordered", ["L4", "A100"]),
        ("accelerators: {L4, A100:8}", "any_of", ["A100", "L4"]),
        (
            "accelerators: {L4: 1, T4: 1}, any_of: [{infra: aws}, {infra: gcp}]",
            "any_of",
            ["L4 aws", "L4 gcp", "T4 aws", "T4 gcp"],
        ),
        ("gpus: L4, cloud: aws, ordered: [{region: b}, {gpus: T4}]", "ordered", ["L4 aws/b", "T4 aws"]),
        ("gpus: L4, infra: aws/a, ordered: [{infra: gcp}, {}]", "ordered", ["L4 gcp", "L4 aws/a"]),
        ("ordered: [{gpus: L4}, {gpus: L4:1}]", "any_of", ["L4"]),
    ],
)
def test_candidates(folder, written, key, expected):
    candidates = folder.one(f"resources: {{{written}}}")["resources"][key]
    assert [" ".join([*item["accelerators"], item.get("infra", "")]).strip() for item in candidates] == expected


def test_a_value_that_waits_for_a_required_env_is_not_judged_yet(folder):
    text = "envs: {S: , P: }\nfile_mounts: {/d: {name: n, store: $S}}\nservice: {readiness_probe: $P}"
    folder.assert_renders_to_itself(folder.file(text))
    assert folder.one(text, envs={"S": "GCS"})["file_mounts"]["/d"]["store"] == "gcs"
    assert len(folder.problems(text, envs={"S": "gcp", "P": "health"})) == 2


def test_labels_merge_into_entries(folder):
    form = folder.one("resources: {labels: {a: x, b: x}, any_of: [{labels: {b: y}}]}")
    assert form["resources"]["any_of"][0]["labels"] == {"a": "x", "b": "y"}


@pytest.mark.parametrize(
    "value", ["3.10", "010", "1:30", "1e-4", "1.0e-4", "0x1F", "1_000", "+5", ".inf", "2024-01-02"]
)
def test_env_values_arrive_as_typed(folder, value):
    assert folder.one(f"envs:\n  on: {value}")["envs"] == {"on": value}


def test_booleans_are_capitalised_only_in_skypilot_files(folder):
    envs = "envs: {A: no, B: true, C: 'true', D: '', E: ~, F: [a, 1]}"
    rest = {"C": "true", "D": "", "E": None, "F": "['a', 1]"}
    assert folder.one(envs)["envs"] == {"A": "False", "B": "True"} | rest
    assert folder.one(f"kind: Job\nname: a\n{envs}")["envs"] == {"A": "no", "B": "true"} | rest


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("resources: {any_of: [{spot_recovery: failover}]}", "read as `job_recovery`"),
        ("experimental: {config_overrides: {}}", "read as `config`"),
        ("resources: {job_recovery: {plugin_knob: 1}}", "`job_recovery.plugin_knob` is not honoured"),
        ("secrets: [secrets:global.A]", "scope is not honoured"),
        ("secrets: {A: written}", "written in the file"),
        ("pool: {workers: 1}\nrun: x", "`run` is not honoured"),
        ("service: {pool: {workers: 1}, readiness_probe: /}", "`service.readiness_probe` is not honoured"),
        ("name: my run", "so it is `my-run`"),
        ("volume_mounts: [x]", "not honoured"),
        ("name: g\nexecution: parallel\ncolour: red\n---\nname: a", "`colour` in the header"),
        ("name: g\nexecution: parallel\n---\nname: a\nrun: x\nrun: y", "duplicate key `run`"),
    ],
)
def test_what_is_read_but_dropped_gets_a_note(folder, text, note):
    [warning] = folder.file(text).warnings
    assert note in warning.cause
