"""The pure parts, on objects as the API gives them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skyctl.model.observed import Ending
from skyctl.placement.fit import gpu_matches
from skyctl.providers.kubernetes.endings import ended_rank
from skyctl.providers.kubernetes.gang import Gang
from skyctl.providers.kubernetes.hardware import shapes_of
from skyctl.providers.kubernetes.names import label_value
from skyctl.providers.kubernetes.objects import merged


@pytest.mark.parametrize(
    ("label", "value", "wanted"),
    [
        ("nvidia.com/gpu.product", "NVIDIA-A100-SXM4-80GB", "A100-80GB"),
        ("nvidia.com/gpu.product", "NVIDIA-A100-SXM4-80GB", "80GB+"),
        ("cloud.google.com/gke-accelerator", "nvidia-tesla-t4", "T4"),
        ("karpenter.k8s.aws/instance-gpu-name", "a10g", "A10G"),
        ("skypilot.co/accelerator", "h100", "H100"),
    ],
)
def test_gpus_are_known_by_each_kind_of_label(label, value, wanted):
    has = {"cpu": "7910m", "memory": "32Gi", "nvidia.com/gpu": "4"}
    [shape] = shapes_of([{"metadata": {"labels": {label: value}}, "status": {"allocatable": has}}] * 2)
    assert (shape.gpu_label, round(shape.capacity.cpus, 2), shape.capacity.memory) == (label, 7.91, 32)
    assert [gpu_matches(wanted, gpu) for gpu in shape.capacity.gpus] == [True] * 4
    assert not gpu_matches("L4", shape.capacity.gpus[0])


@given(st.from_regex(r"[A-Za-z0-9]{1,70}([._-][A-Za-z0-9]{1,25}){0,2}", fullmatch=True))
def test_label_values_are_valid_and_distinct(name):
    values = {label_value(f"job/{name}{end}") for end in "ab"}
    assert len(values) == 2
    assert all(re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", value) for value in values)


@given(st.text())
def test_a_trial_of_any_values_has_a_valid_label(value):
    assert re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", label_value(f"job/sweep/LR=0.1,X={value}"), re.ASCII)


def test_lists_of_maps_merge_by_name_and_others_replace():
    lower = {"env": [{"name": "A", "value": "1"}], "args": ["a"], "mounts": [{"name": "x", "mountPath": "/dev/shm"}]}
    upper = {
        "env": [{"name": "A", "value": "2"}, {"name": "B"}],
        "args": ["b"],
        "mounts": [{"name": "y", "mountPath": "/dev/shm"}],
    }
    assert merged(lower, upper) == upper


def pod(end=None, **status):
    containers = [{"name": "main", "state": {"terminated": end}}] if end else []
    return {"metadata": {}, "spec": {}, "status": {"phase": "Failed", "containerStatuses": containers, **status}}


@pytest.mark.parametrize(
    ("found", "ending", "cause"),
    [
        (pod({"exitCode": 137, "reason": "OOMKilled"}), Ending.FAILED, "it ran out of memory"),
        (
            pod({"exitCode": 128, "reason": "StartError", "message": "no bash"}),
            Ending.FAILED_SETUP,
            "with bash and tar",
        ),
        (
            pod(reason="Evicted", message="The node was low on memory."),
            Ending.LOST,
            "evicted: The node was low on memory",
        ),
        (pod({"exitCode": 137, "reason": "Error"}), Ending.LOST, ""),
        (
            pod({"exitCode": 143, "message": "claimed 1 x\nready\nrunning\nended ok 0 5\n"}, reason="Evicted"),
            Ending.OK,
            "",
        ),
    ],
)
def test_how_a_pod_ended(found, ending, cause):
    rank = ended_rank(found)
    assert (rank.ending, rank.over) == (ending, True)
    assert cause in rank.cause


def test_a_job_that_a_queue_holds_is_never_given_up_on():
    service = {"metadata": {"annotations": {"skyctl.dev/launch": '{"timeout": 0}'}}}
    gang = Gang(2, service, job={"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}, "spec": {"suspend": True}})
    assert gang.note() == "waiting for its queue to admit it"
    assert not gang.gives_up(now=2e9, has_elsewhere=True)
