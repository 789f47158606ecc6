"""An instance gets the tools that it lacks, and one that it could not get is refused before it is rented."""

from tests.providers.aws.cloud import CATALOG
from tests.runtime.support import require_mirror


def test_a_tool_is_provided_on_x86_and_refused_on_arm_where_it_has_no_build(project, cloud, skyctl, monkeypatch):
    require_mirror()
    monkeypatch.setenv("SKYCTL_MIRROR", project.env["SKYCTL_MIRROR"])
    project.write("prices.csv", f"{CATALOG}m7g.large,,,2,8,0.08,0.03,us-east-1,us-east-1a\n")
    job = "kind: Job\nname: a\nresources: {{instance_type: {}}}\nrun: s5cmd version\n"
    project.write("a.yaml", job.format("m7g.large"))
    assert "needs s5cmd, which its image lacks, and skyctl has no build of it for linux-aarch64" in skyctl(
        "plan", code=1
    )
    project.write("a.yaml", job.format("m6i.2xlarge"))
    skyctl("apply", "--yes")
    assert skyctl("status", "a", "-o", "json")["resources"][0]["status"] == "SUCCEEDED"
