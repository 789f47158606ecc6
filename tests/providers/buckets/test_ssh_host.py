"""A bucket on a real SSH host, as a user that is not root."""

import shutil

from tests.e2e.support import declare, files_holding, job
from tests.providers.ssh.conftest import lab  # noqa: F401
from tests.providers.ssh.lab import ON_LAB
from tests.s3 import SECRET


def test_a_host_copies_a_prefix_and_is_left_with_no_credentials(project, s3, lab):  # noqa: F811
    lab.up(1, project)
    shutil.copy(s3.rclone, lab.home(1) / "bin")
    name = s3.bucket({"runs/in": "data\n"})
    script = "cat ~/b/in >/tmp/seen; find ~/.skyctl -name credentials >>/tmp/seen"
    declare(project, job("a", script, resources=ON_LAB, file_mounts={"~/b": f"s3://{name}/runs"}))
    project.apply()
    assert (lab.lines("seen"), files_holding(SECRET, lab.home(1), lab.tmp(1))) == (["data"], [])


def test_a_host_mounts_a_prefix_and_sends_what_was_written(project, s3, fuse, lab):  # noqa: F811
    lab.up(1, project)
    shutil.copy(s3.rclone, lab.home(1) / "bin")
    # With the mode that udev gives it, and in this host's mount namespace alone.
    lab.do("run", 1, "mknod -m 666 /run/fuse c 10 229 && mount --bind /run/fuse /dev/fuse")
    name = s3.bucket({"runs/in": "data\n"})
    mount = {"source": f"s3://{name}/runs/", "mode": "MOUNT"}
    declare(project, job("a", "sort ~/b/in >~/b/out", resources=ON_LAB, file_mounts={"~/b": mount}))
    project.apply()
    assert s3.objects(name)["runs/out"] == "data\n"
    project.run("destroy", "--yes")
    lab.assert_nothing_is_left()
