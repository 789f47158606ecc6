import os
import subprocess
from contextlib import suppress
from dataclasses import replace

import pytest

from skyctl.model.capacity import Capacity
from skyctl.model.provider import NoCapacity, ProviderError
from skyctl.providers.local import hardware
from skyctl.testing.contract import ProviderContract, RepairableContract, StoppableContract
from tests.e2e.support import declare, job
from tests.harness import require
from tests.providers.ssh.lab import BUSY_GPUS


class TestLocal(ProviderContract, StoppableContract, RepairableContract):
    @pytest.fixture
    def provider(self, local):
        return local

    def test_a_gpu_is_given_to_one_unit_at_a_time(self, project, provider, new_unit):
        project.fake_gpus("NVIDIA L4")
        share = (Capacity(gpus=provider.sweep().offers[0].total.gpus),)
        first, second = (replace(new_unit(), shares=share) for _ in range(2))
        provider.create(first)
        with pytest.raises(NoCapacity):
            provider.create(second)
        provider.stop(first)
        provider.create(second)
        with pytest.raises(NoCapacity):
            provider.start(first)

    def test_a_damaged_record_fails_the_whole_sweep(self, project, provider, launch):
        record = project.home / f"local/{launch().id}.json"
        whole = record.read_bytes()
        record.write_bytes(whole[:20])
        with pytest.raises(ProviderError, match="damaged"):
            provider.sweep()
        record.write_bytes(whole)


def test_looking_creates_nothing(project, local):
    assert local.sweep().units == ()
    assert not project.home.exists()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b\n", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": str(1 << 29)}),
        (
            "4:memory:/a\n2:cpu,cpuacct:/a\n",
            {
                "cpu,cpuacct/a/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/a/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": str(1 << 29),
            },
        ),
    ],
)
def test_cgroup_limits_narrow_the_offer(tmp_path, monkeypatch, membership, files):
    for path, text in (files | {"membership": membership}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    monkeypatch.setattr(hardware, "_PROC_CGROUP", tmp_path / "membership")
    monkeypatch.setattr(hardware, "_CGROUPS", tmp_path)
    assert (hardware.cpus(), hardware.memory()) == (0.5, 0.5)


@pytest.mark.parametrize(("visible", "ids"), [("1,2", ["1", "2"]), ("", []), ("GPU-00000002", ["2"])])
def test_only_the_callers_visible_gpus_are_offered(project, local, monkeypatch, visible, ids):
    project.fake_gpus("NVIDIA L4", "NVIDIA L4", "NVIDIA L4")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.id for gpu in local.sweep().offers[0].total.gpus] == ids


def test_a_failing_nvidia_smi_is_not_taken_for_no_gpus(project, local):
    project.fake_gpus()
    (project.base / "bin/nvidia-smi").write_text("#!/bin/sh\necho Driver mismatch; exit 18\n")
    assert local.sweep().offers[0].gpu_error == "nvidia-smi failed: Driver mismatch"


def test_a_gpu_that_another_program_computes_on_is_not_free(project, local):
    project.fake_gpus()
    (project.base / "bin/nvidia-smi").write_text(BUSY_GPUS)
    offer = local.sweep().offers[0]
    assert (len(offer.total.gpus), [gpu.id for gpu in offer.free.gpus]) == (2, ["1"])


def test_a_full_disk_takes_no_new_nodes_and_its_units_can_be_destroyed(project):
    require(os.geteuid() == 0, "needs root, to mount a small disk")
    (folder := project.home / "local").mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], check=True)
    try:
        declare(project, busy := job("busy", "sleep 600"))
        project.apply("--detach")
        with suppress(OSError):
            (folder / "filler").write_bytes(bytes(4 << 20))
        told = "the disk of this machine cannot be written to: No space left on device"
        assert told in project.run("check", code=1).stdout
        declare(project, busy, job("a"))
        assert told in project.apply("--detach", code=1).stderr
        project.run("destroy", "--yes")
        assert os.listdir(folder) == ["filler"]
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
