"""What commands say beside their results."""

from skyctl.cli.render.progress import Lines
from skyctl.model.world import Event, World


class Events(list):
    def events(self, after=0, last=None):
        return [event for event in self if event.id > after]


def test_progress_keeps_its_columns_as_resources_go(capsys):
    lines = Lines(store := Events())
    for number, address in enumerate(("cluster/long-gone", "job/a"), 1):
        store.append(Event(id=number, time=0, address=address, status="DELETED", message=""))
    lines.update(World())
    store.append(Event(id=3, time=0, address="job/b", status="DELETED", message=""))
    lines.catch_up()
    shown = capsys.readouterr().err.splitlines()
    assert (len(shown), len({line.index("DELETED") for line in shown})) == (3, 1)


def test_recovering_into_corrupt_state_does_not_blame_the_manifests(project):
    project.write("state/skyctl.db", "not a database, though it is long enough to be one\n")
    told = project.run("state", "recover", code=1).stderr
    assert (told.count("is corrupt"), "manifests" in told) == (1, False)
