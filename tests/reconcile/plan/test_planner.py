"""The pure planner, on values alone."""

from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skyctl.cli.render.plan_text import plan_text
from skyctl.errors import SkyctlError
from skyctl.model.capacity import Capacity
from skyctl.model.change import Plan
from skyctl.model.observed import Absent, Unknown
from skyctl.model.resource import Content, Resource
from skyctl.model.tree import Entry, digest_of, encode_tree
from skyctl.model.unit import Marks, Phase, Run, Unit
from skyctl.model.world import World
from skyctl.reconcile.plan import planner
from skyctl.reconcile.plan.planner import plan_changes
from skyctl.reconcile.request.request import Desired, Request
from skyctl.spec.models.manifest import KINDS

NOW = 100_000
TREES = {}


def wanted(address, files=None, rotated=(), **fields):
    kind, name = address.split("/")
    snapshots = {}
    if files is not None:
        tree = {path: Entry("file", digest_of(text.encode()), 1) for path, text in files.items()}
        TREES[snapshots.setdefault("workdir", digest_of(encode_tree(tree)))] = tree
        fields["workdir"] = "src"
    manifest = KINDS[kind.title()].model_validate({"kind": kind.title(), "name": name, **fields})
    content = Content(manifest.canonical(), snapshots)
    return {
        address: Desired(
            content, tuple(manifest.needs), fields.get("group", ""), manifest.lifecycle.renamed_from, rotated
        )
    }


def plan(desired, world=None, views=None, **options):
    return {
        c.address: c for c in plan_changes(Request(desired, **options), world or World(), views or {}, TREES.get, NOW)
    }


def applied(desired, world=None, **options):
    resources = dict(world.resources if world else {})
    for address, change in plan(desired, world, **options).items():
        resources.pop(change.moved_from or address, None)
        if not change.after.deleting:
            resources[address] = Resource(address, 1, replace(change.after, task_id="id"))
    return World(resources.values())


def running(world, address, on=None):
    if on is None:
        marks = Marks("p", "w", "s", address, "h", "t")
        world.put_unit(
            Unit(
                "u",
                address,
                "local",
                "local",
                ("here",),
                marks,
                (Capacity(),),
                (Capacity(),),
                generation=1,
                hardware=1,
                created_at=0,
                phase=Phase.READY,
            )
        )
    world.put_run(Run(f"run-{address}", address, "u", 1, 1, (0,), (Capacity(),), NOW - 3 * 3600))
    return world


def actions(changes):
    return {address: change.action for address, change in changes.items()}


def diffs(change):
    return [(diff.path, diff.before, diff.after) for diff in change.diff]


@pytest.mark.parametrize(
    ("kind", "before", "after", "action", "diff"),
    [
        ("job", {"envs": {"LR": "1e-4"}}, {"envs": {"LR": "3e-4"}}, "replace", [("envs.LR", "1e-4", "3e-4")]),
        ("job", {}, {"envs": {"A": "1", "B": ""}}, "replace", [("envs.A", None, "1"), ("envs.B", None, "")]),
        ("job", {}, {"num_nodes": 2}, "replace", [("num_nodes", 1, 2)]),
        ("job", {}, {"secrets": {"T": None}}, "replace", [("secrets.T", None, "(secret, from $T)")]),
        ("job", {"secrets": {"T": None}}, {"secrets": {"T": {"env": "U"}}}, "update", None),
        ("job", {"secrets": {"T": None}}, {"secrets": {"T": None}, "rotated": ("T",)}, "update", None),
        ("job", {}, {"lifecycle": {"prevent_destroy": True}}, "update", [("lifecycle.prevent_destroy", False, True)]),
        ("job", {"runs_on": "cluster/a"}, {"runs_on": "cluster/b"}, "update", None),
        ("job", {"resources": {"memory": "16"}}, {"resources": {"memory": "16GB", "disk_size": 256}}, None, None),
        (
            "job",
            {"resources": {"accelerators": "L4"}},
            {"resources": {"accelerators": "A100:8"}},
            "replace",
            [("resources.accelerators", {"L4": 1}, {"A100": 8})],
        ),
        ("job", {"resources": {"accelerators": "L4"}}, {"resources": {"accelerators": ["L4", "T4"]}}, "replace", None),
        ("cluster", {}, {"setup": "x"}, "update", [("setup", None, "x")]),
        ("cluster", {"files": {"a": "1"}}, {"files": {"a": "2"}}, "update", None),
        ("cluster", {"resources": {"accelerators": "a100"}}, {"resources": {"accelerators": "A100:1"}}, None, None),
        ("cluster", {}, {"stopped": True}, "update", None),
        ("cluster", {}, {"resources": {"autostop": 5}}, "update", None),
        (
            "cluster",
            {"resources": {"cpus": "1", "any_of": [{"memory": 1}, {"memory": 2}]}},
            {"resources": {"cpus": "1", "autostop": 5, "any_of": [{"memory": 1}, {"memory": 2}]}},
            "update",
            None,
        ),
        ("cluster", {}, {"resources": {"cpus": "2"}}, "replace", [("resources.cpus", None, "2")]),
        ("cluster", {}, {"num_nodes": 2, "setup": "x"}, "replace", None),
    ],
)
def test_what_a_change_does(kind, before, after, action, diff):
    address = f"{kind}/a"
    world = applied(wanted(address, **before))
    changes = plan(wanted(address, **after), world)
    assert actions(changes) == ({address: action} if action else {})
    assert diff is None or diffs(changes[address]) == diff
    if action and "rotated" not in after:
        assert changes[address].reason
        assert plan(wanted(address, **after), applied(wanted(address, **after), world)) == {}


@pytest.mark.parametrize(
    ("edit", "on_change", "disruption"),
    [
        ({"run": "new"}, None, "stops a run that is 3 h old"),
        ({"files": {"a": "2"}}, None, "waits for a run that is 3 h old"),
        ({"run": "new"}, "wait", "waits for a run that is 3 h old"),
        ({"files": {"a": "2"}}, "replace", "stops a run that is 3 h old"),
    ],
)
def test_a_manifest_stops_a_running_attempt_and_files_wait_for_it(edit, on_change, disruption):
    fields = {"files": {"a": "1"}, "lifecycle": {"on_change": on_change}}
    world = running(applied(wanted("job/a", **fields)), "job/a")
    change = plan(wanted("job/a", **fields | edit), world)["job/a"]
    assert change.disruption == disruption
    assert (change.after.stop_before == 2) is disruption.startswith("stops")


def test_triggers_and_ignore_changes_narrow_what_counts_but_a_new_run_gets_everything():
    def job(code="1", notes="1", note="1", **lifecycle):
        lifecycle |= {"triggers": ["**/*.py"], "ignore_changes": ["envs.NOTE"]}
        return wanted("job/a", {"x/a.py": code, "notes.md": notes}, envs={"NOTE": note}, lifecycle=lifecycle)

    world = applied(job())
    assert plan(job(notes="2", note="2"), world) == {}
    kept = plan(job(notes="2", note="2", prevent_destroy=True), world)["job/a"].after.content
    assert (kept.files, kept.manifest.envs) == (job()["job/a"].content.files, {"NOTE": "1"})
    change = plan(job("2", "2", "2"), world)["job/a"]
    assert change.reason == "src/x/a.py changed"
    assert [diff.path for diff in change.diff] == ["envs.NOTE", "file:src/notes.md", "file:src/x/a.py"]
    assert change.after.content == job("2", "2", "2")["job/a"].content


def chain(first="1", second="1"):
    steps = wanted("job/a", run=first) | wanted("job/b", run=second, depends_on=["job/a"])
    return steps | wanted("job/c", depends_on=["job/b"]) | wanted("job/other")


def test_a_changed_step_reruns_those_after_it_and_says_why():
    changes = plan(chain(second="2"), applied(chain()))
    assert {key: change.reason for key, change in changes.items()} == {
        "job/b": "run changed",
        "job/c": "it depends on job/b, which changed",
    }


def test_a_target_brings_what_it_needs_and_the_rest_shows_afterwards():
    assert list(plan(chain(), targets=("job/b",))) == ["job/a", "job/b"]
    world = applied(chain(first="2"), applied(chain()), targets=("job/a",))
    assert list(plan(chain(first="2"), world)) == ["job/b", "job/c"]
    assert set(plan({}, world, destroy=True, targets=("job/b",))) == {"job/b", "job/c"}


def test_replace_reruns_only_what_it_names():
    assert actions(plan(chain(), applied(chain()), replace=("job/a",))) == {"job/a": "replace"}


def test_a_rename_reruns_nothing():
    world = applied(wanted("job/a") | wanted("job/b", depends_on=["job/a"]))
    desired = wanted("job/z", lifecycle={"renamed_from": "job/a"}) | wanted("job/b", depends_on=["job/z"])
    changes = plan(desired, world)
    assert actions(changes) == {"job/z": "move", "job/b": "update"}
    assert not any(change.starts_afresh for change in changes.values())
    assert plan(desired, applied(desired, world)) == {}


def test_a_rename_and_a_change_of_hardware_keep_the_protection():
    world = applied(wanted("cluster/a", lifecycle={"prevent_destroy": True}))
    with pytest.raises(SkyctlError, match="cluster/a would be replaced"):
        plan(wanted("cluster/b", num_nodes=2, lifecycle={"renamed_from": "cluster/a"}), world)


def test_a_group_reruns_together():
    def group(run):
        return wanted("job/a", run=run, group="g") | wanted("job/b", group="g")

    assert plan(group("2"), applied(group("1")))["job/b"].reason == "it starts together with job/a"


def test_replacing_a_cluster_names_all_that_is_lost():
    guest = wanted("job/j", runs_on="cluster/a")
    world = running(running(applied(wanted("cluster/a") | guest), "cluster/a"), "job/j", on="u")
    changes = plan(wanted("cluster/a", num_nodes=2) | guest, world)
    assert list(changes) == ["cluster/a"]
    assert (
        changes["cluster/a"].disruption
        == "stops a run that is 3 h old; its disk is lost; stops job/j, which runs on it"
    )


@pytest.mark.parametrize("address", ["cluster/a", "job/a"])
def test_only_what_is_seen_to_be_gone_is_drift(address):
    world = running(applied(wanted(address)), address)
    assert actions(plan(wanted(address), world, {"u": Absent("it was preempted")})) == {address: "repair"}
    assert plan(wanted(address), world, {"u": Unknown("no answer")}) == {}


def test_the_digest_covers_the_changes_and_not_the_time():
    def digest(desired, world):
        return Plan(tuple(plan(desired, world).values())).digest

    first = digest(chain("2"), applied(chain()))
    assert first == digest(chain("2"), running(applied(chain()), "job/a"))
    assert first != digest(chain("3"), applied(chain()))
    assert digest(wanted("job/a", {"a": "1"}), None) != digest(wanted("job/a", {"a": "2"}), None)


def test_the_text_has_line_diffs_and_file_names_and_no_control_characters():
    script = "".join(f"line {number}\n" for number in range(8))
    world = running(applied(wanted("job/a", {"a.py": "1", "old.py": ""}, run=script, envs={"LR": "1"})), "job/a")
    desired = wanted("job/a", {"a.py": "2", "new.py": ""}, run=script.replace("line 4", "\x1b[2Jnew"), envs={"LR": "2"})
    assert plan_text(Plan(tuple(plan(desired, world).values()))).splitlines() == [
        "-/+ job/a will run again: envs.LR and run changed; src/a.py, src/new.py and src/old.py changed",
        "    ! stops a run that is 3 h old",
        '    ~ envs.LR = "1" -> "2"',
        "    ~ run     = |",
        "          line 2",
        "          line 3",
        "        - line 4",
        "        + \\x1b[2Jnew",
        "          line 5",
        "          line 6",
        "    ~ file src/a.py",
        "    + file src/new.py",
        "    - file src/old.py",
        "",
        "Plan: 1 to replace.",
    ]


@st.composite
def projects(draw):
    desired = {}
    for name in draw(st.lists(st.sampled_from("abcd"), min_size=1, unique=True)):
        lifecycle = {
            "triggers": draw(st.sampled_from([None, ["a"]])),
            "ignore_changes": draw(st.sampled_from([[], ["envs.A"], ["resources.cpus"], ["workdir"]])),
        }
        desired |= wanted(
            f"{'cluster' if name == 'a' else 'job'}/{name}",
            draw(st.none() | st.fixed_dictionaries(dict.fromkeys("ab", st.sampled_from("12")))),
            envs=draw(st.dictionaries(st.sampled_from("AB"), st.sampled_from("12"))),
            resources={"cpus": draw(st.sampled_from([None, "1"])), "priority": draw(st.integers(0, 1))},
            depends_on=draw(st.lists(st.sampled_from(sorted(desired)))) if desired else [],
            lifecycle=lifecycle,
        )
    return desired


@given(st.lists(projects(), min_size=2, max_size=4))
def test_after_any_history_the_plan_is_empty_and_what_is_accepted_is_whole(history):
    world = None
    for desired in history:
        changes = plan(desired, world)
        with patch.object(planner._Planner, "is_untouched", return_value=False):
            assert plan(desired, world) == changes  # the shortcut hides no change
        world = applied(desired, world)
        assert plan(desired, world) == {}
        for address, resource in world.resources.items():
            content = resource.accepted.content
            assert bool(content.manifest.workdir) == ("workdir" in content.files)
            assert resource.accepted.needs == desired[address].needs


def test_renaming_a_volume_leaves_what_mounts_it_alone():
    def project(volume, **lifecycle):
        users = wanted("cluster/c", volumes={"/d": volume}) | wanted("job/j", volumes={"/d": volume})
        return users | wanted(f"volume/{volume}", size=1, lifecycle=lifecycle)

    desired, world = project("b", renamed_from="volume/a"), applied(project("a"))
    assert actions(plan(desired, world)) == {"volume/b": "move", "cluster/c": "update", "job/j": "update"}
    assert not any(change.starts_afresh for change in plan(desired, world).values())
    assert applied(desired, world).resources["cluster/c"].accepted.needs == ("volume/b",)
