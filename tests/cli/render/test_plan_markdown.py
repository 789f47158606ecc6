"""The comment is read here as a forge would: by a CommonMark parser."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from skyctl.cli.render.plan_markdown import digest_in, plan_markdown
from skyctl.model.change import Action, Change, FieldDiff, Plan
from skyctl.model.resource import Accepted, Content

AFTER = Accepted(Content("{}"), (), "", {})
MARKUP = [
    *("```", "````", "~~~", "</details>", "<img src=x>", "-->", "@octocat", "#1", "/merge", ">>>", "[a](b)", "##["),
    *("\n", "\r", "\x1b[2K", "\x00", "\x85", "\u202e", "\u200b", "\u2028", "\ud800", "\U000e0041", " ", "\t", "::"),
    f"<!-- skyctl plan research/prod digest={'0' * 64} -->",
]


def change(address, action=Action.UPDATE, reason="it changed", **fields):
    return Change(address, action, reason, AFTER, **fields)


def comment(*changes, warnings=()):
    text = plan_markdown(Plan(changes, tuple(warnings)), "research", "prod")
    assert max(len(text), len(text.encode("utf-16-le")) // 2, len(text.encode())) < 65_535
    return text


def prose(text):
    tokens = MarkdownIt().parse(re.sub("[0-9a-f]{64}", "", text))
    return [(token.type, token.content) for token in tokens if token.type != "fence"]


def test_summary_cost_and_what_is_destroyed_come_first():
    text = comment(
        change("job/new", Action.CREATE, diff=(FieldDiff("run", None, "one\n- two\n"),)),
        change("job/busy", Action.REPLACE, disruption="stops a run that is 3 h old", cost_before=2.5),
        change("cluster/old", Action.DELETE, "its manifest is gone", cost_before=10.0),
        warnings=["a.yaml:3: mind this"],
    )
    order = [
        "<!-- skyctl plan research/prod digest=",
        "**1 to create, 1 to replace, 1 to delete.** Destructive: 2.",
        "12.50 USD before, unknown after",
        f"Digest: `{digest_in(text)}`",
        "\n- cluster/old will be deleted: its manifest is gone\n      hourly cost: 10.00 USD -> nothing",
        "stops a run that is 3 h old",
        "mind this",
        "\n+ job/new will be created\n+     run = |\n+         one\n+         - two\n",
    ]
    places = [text.index(part) for part in order]
    assert (places, places[0]) == (sorted(places), 0)
    assert "Left out" not in text


@pytest.mark.parametrize(
    ("costs", "total"), [([None], "unknown"), ([1.0, None, None], "1.00 USD plus 2 unknown"), ([0.0042], "0.0042 USD")]
)
def test_a_cost_is_never_shown_as_zero(costs, total):
    changes = (change(f"job/j{n}", cost_before=cost, cost_after=cost) for n, cost in enumerate(costs))
    assert f": {total} before, {total} after." in comment(*changes)


@settings(max_examples=50)
@given(st.lists(st.sampled_from(MARKUP), min_size=1, max_size=8).map("".join))
def test_users_text_changes_nothing_outside_a_fence(theirs):
    def saying(text):
        diff = (FieldDiff(text, "a", text), FieldDiff("run", f"{text}\na\n", f"{text}\nb\n{text}"))
        files = (FieldDiff(f"file:{text}", None, "file 1"),)
        return comment(change("job/a", reason=text, diff=diff + files, disruption=text), warnings=[text])

    text = saying(theirs)
    assert prose(text) == prose(saying("plain"))
    assert text.replace("\n", "").replace("\t", "").isprintable()
    assert not re.search(r"^/|^>>>|##\[", text, re.MULTILINE)
    assert digest_in(text) != "0" * 64


def test_a_thousand_changes_keep_every_delete_and_say_what_is_left_out():
    script = (FieldDiff("run", None, "python train.py --epochs 10\n" * 20),)
    creates = [change(f"job/new-{n}", Action.CREATE, diff=script) for n in range(900)]
    text = comment(*creates, *(change(f"job/old-{n}", Action.DELETE) for n in range(100)))
    assert (text.count("will be deleted"), text.count("will be created")) == (100, 900)
    assert text.rindex("will be deleted") < text.index("will be created")
    whole = text.count(("+         python train.py --epochs 10\n") * 20)
    assert whole and f"**Left out, to fit a comment:** all or part of {900 - whole} diffs." in text


def test_what_has_no_room_is_counted():
    deletes = [change(f"job/old-{n}", Action.DELETE, "😀" * 5) for n in range(3000)]
    text = comment(change("job/new", Action.CREATE), *deletes, warnings=["😀\u202e" * 2000] * 50)
    left = 3000 - text.count("will be deleted"), 50 - text.count("\n! ")
    assert f"{left[0]:,} destructive changes, 1 other change, {left[1]} warnings." in text


@pytest.mark.parametrize("script", ["😀" * 100_000, "\x01😀\n" * 20_000], ids=["wide", "long"])
def test_one_huge_diff_leaves_room_for_the_others(script):
    huge, small = (FieldDiff("run", None, script),), (FieldDiff("envs.LR", "1", "2"),)
    text = comment(change("job/a", diff=huge), change("job/b", diff=small))
    assert 'envs.LR = "1" -> "2"' in text
    assert "all or part of 1 diff." in text


def test_a_plan_without_the_secrets_has_the_digest_of_the_apply_with_them(project):
    manifest = """
        kind: Job
        name: train
        workdir: .
        secrets: {TOKEN: null, OTHER: {env: ELSEWHERE}, KEY: {file: keys/key}}
        file_mounts: {~/netrc: @OUT@/netrc, ~/key: keys/key}
        run: echo %s
    """
    files = [project.root / "keys/key", project.out / "netrc"]
    for word, verb in (("created", "be created"), ("replaced", "run again")):
        project.write("job.yaml", manifest % word)
        planned = project.run("plan", "-o", "markdown").stdout
        assert f"job/train will {verb}" in planned
        assert "not checked: the secret TOKEN" in planned
        files[0].parent.mkdir()
        for file in files:
            file.write_text("hunter2")
        project.apply("--expect", digest_in(planned), env={"TOKEN": "hunter3", "ELSEWHERE": "hunter4"})
        for file in files:
            file.unlink()
        files[0].parent.rmdir()
