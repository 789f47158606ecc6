"""The `state` commands."""


def test_recovering_into_corrupt_state_does_not_blame_the_manifests(project):
    project.write("state/skyctl.db", "not a database, though it is long enough to be one\n")
    told = project.run("state", "recover", code=1).stderr
    assert (told.count("is corrupt"), "manifests" in told) == (1, False)
