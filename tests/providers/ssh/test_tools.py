"""A host keeps the tools that it was sent, for an account that is not root and for its containers."""

from tests.runtime.support import notes, require_mirror

JOB = "kind: Job\nname: {}\nresources: {{infra: ssh/lab{}}}\nrun: s5cmd version\n"


def test_a_host_is_sent_a_tool_once_and_its_containers_read_it_there(project, lab, engine):
    require_mirror()
    project.write("first.yaml", JOB.format("on-host", ""))
    [note] = notes(project)["job/on-host"]
    assert note.startswith("gets s5cmd ") and "unless" not in note
    project.apply()
    [build] = lab.home(1).glob(".skyctl-nodes/*/tools/builds/*")
    assert build.stat().st_uid != 0

    project.env |= {"SKYCTL_MIRROR": str(project.out), "SKYCTL_HOME": str(project.base / "no-cache")}
    in_image = JOB.format("in-container", ", image_id: 'docker:skyctl.test/base:1'")
    project.write("second.yaml", f"{JOB.format('again', '')}---\n{in_image}")
    project.apply()
    assert list(build.parent.iterdir()) == [build]
