"""What `apply` shows while it drives."""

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
