"""State that each format wrote must open, whole, in every later version. Never edit a file in formats/: add one.

Each is a dump of a SQLite state with every kind in it, on test providers, beside the statuses that it held.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from skyctl.model.codec import encode
from skyctl.model.tree import blobs_in, read_tree
from skyctl.reconcile.kinds.shared.specs import version_of
from skyctl.reconcile.plan.compare import identity_of
from skyctl.reconcile.secrets.values import salted_digest
from skyctl.spec.models.manifest import KINDS
from skyctl.state import migrations, tables, tokens
from skyctl.state.writer import Writer

FORMATS = Path(__file__).with_name("formats")


def test_the_latest_format_has_a_file():
    assert (FORMATS / f"{migrations.known_versions()[-1]}.sql").exists()


def schema_of(path):
    """Each table's and index's definition, without its layout."""
    with closing(sqlite3.connect(path)) as raw:
        return {
            name: "".join((text or "").split()) for name, text in raw.execute("SELECT name, sql FROM sqlite_master")
        }


def test_a_new_state_has_the_schema_of_the_latest_format(tmp_path):
    with closing(sqlite3.connect(tmp_path / "stored.db")) as raw:
        raw.executescript((FORMATS / f"{migrations.known_versions()[-1]}.sql").read_text())
    Writer.create(tmp_path / "new.db", "test", "default").close()
    assert schema_of(tmp_path / "new.db") == schema_of(tmp_path / "stored.db")


def meant(record):
    """Format 0004 gave volumes, buckets and endpoints the keys of machines too, with values that say they have none."""
    found = json.loads(record)
    empty = {"shares": [], "room": [], "shares_host": False} if found.keys() & {"volume", "bucket", "serves"} else {}
    return {key: value for key, value in found.items() if (key, value) not in empty.items()}


@pytest.mark.parametrize("writable", [False, True])
@pytest.mark.parametrize("dump", sorted(FORMATS.glob("*.sql")), ids=lambda path: path.stem)
def test_it_opens_whole(dump, writable, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "state.db")) as raw:
        raw.executescript(dump.read_text())
        rows = {
            table: raw.execute(f"SELECT * FROM {table}").fetchall() for table in ("resource", "unit", "run", "event")
        }
    with closing(Writer.open(path, "test", "default", writable)) as store:
        with store.reading() as db:
            assert compare_metadata(MigrationContext.configure(db), tables.METADATA) == []
        resources = store.world().resources
        assert {key: item.status for key, item in resources.items()} == json.loads(
            dump.with_suffix(".json").read_text()
        )
        assert {item.accepted.content.manifest.kind for item in resources.values()} == KINDS.keys()
        assert {unit.address.partition("/")[0].title() for unit in store.units().values()} == KINDS.keys()

        # A field that is renamed or dropped would be passed over in silence.
        for _, address, _, *parts in rows["resource"]:
            item = resources[address]
            assert list(map(json.loads, parts)) == [
                json.loads(encode(p)) for p in (item.accepted, item.actions, item.progress)
            ]
        for table, found in (("unit", store.units().values()), ("run", store.runs())):
            assert {row[0]: meant(row[-1]) for row in rows[table]} == {x.id: meant(encode(x)) for x in found}

        # A spec that is spelt anew would look changed, and its Job would run again.
        for accepted in (item.accepted for item in resources.values() if not item.role):
            content, upstream = accepted.content, accepted.upstream
            assert content.manifest.canonical() == content.spec
            assert identity_of(content, upstream) == accepted.identity
            assert version_of(content, upstream, accepted.hardware) == accepted.version
        # With another digest, each secret would look rotated, and no token would be known.
        digest = salted_digest(store.salt, "a-secret-that-state-must-not-hold")
        assert resources["job/first"].accepted.secret_digests == {"TOKEN": digest}
        assert tokens.valid(store, "skyctl_of-the-fixture").name == "ci"

        tree = read_tree(store.blobs, resources["job/files"].accepted.content.files["workdir"])
        assert [b"".join(store.blobs.read(name)) for name in blobs_in(tree)] == [b"print('hello')\n"]
        assert len(store.events()) == len(rows["event"])
        assert store.history()[-1].source.subject == "Add a bucket"
        assert store.spans(0)
        assert store.sync().in_force.subject == "Add a bucket"
        assert store.secret_files() == {"token.txt"}
