"""Files as editors save them, and the limits on them."""

import pytest

from skyctl.errors import Rejected
from skyctl.spec import limits
from skyctl.spec.loading.ignore import Ignored
from tests.spec.helpers import canonical

CLEAN = "kind: Job\nname: a\nworkdir: mes données\nresources: {gpus: [A100:8]}\nrun: |\n  echo 日本 🚀\n  ls\n"
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "notepad": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "markers": f"# note\n---\n{CLEAN}---\n",
    "directive": f"%YAML 1.1\n---\n{CLEAN}...\n",
    "lower case": CLEAN.replace("Job", "job"),
    "spaces": CLEAN.replace("name: a", "name :   a  "),
    "anchors": CLEAN.replace("{gpus: [A100:8]}", "{<<: &base {gpus: L4}, gpus: [A100:8]}"),
}


@pytest.mark.parametrize("way", SAVED)
def test_the_way_of_saving_changes_nothing(folder, way):
    assert canonical(folder.file(SAVED[way], "ma tâche.yaml")) == canonical(folder.file(CLEAN))


@pytest.mark.parametrize("text", [CLEAN, "run: ls\n"], ids=["accents", "ascii"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_only_utf8_is_read(folder, text, encoding):
    [problem] = folder.problems(text.encode(encoding))
    assert (problem.cause.startswith("is not UTF-8 text"), problem.fix) == (True, "Save it as UTF-8.")


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"envs:\n\tA: b\n", 2, "tab"),
        (b"envs:\n  A: b\n\tB: c\n", 3, "tab"),
        (b"name: a\n<<<<<<< HEAD\nrun: a\n=======\nrun: b\n>>>>>>> x\n", 2, "merge-conflict"),
        ("name: a\nrun: café\n".encode("cp1252"), 2, "another encoding"),
        (b"\xef\xbb\xbfa: b\n\xe9: c\n", 2, "byte 0xe9"),
        ("run: 日本\n".encode("shift-jis"), 1, "another encoding"),
        ("name: é\nrun: \x1b[0m\n".encode(), 2, "U+001B"),
        (b"resources:\n  accelerators: A100: 8\n", 2, "not valid YAML"),
        (b"```yaml\nrun: a\n```\n", 1, "code fence"),
        ("name:\xa0a\nrun: b\n".encode(), 1, "no-break space"),
        (b"run: *gone\n", 1, "no finished anchor"),
        (b"envs: &a {A: *a}\n", 1, "no finished anchor"),
        (b"run: {{ x }}\n", 1, "not text"),
        (b"just words\n", 1, "must be a map"),
        (b"", 1, "is empty"),
    ],
)
def test_the_cause_is_named(folder, content, line, cause):
    [problem] = folder.problems(content)
    assert (problem.line, cause in problem.cause) == (line, True), problem


def test_colons_between_brackets_are_read_in_a_large_file(folder):
    form = folder.one("resources: {gpus: [A100:8]}\nenvs: {\"A\":'b:c', B: s3://b/c}\n" + "#" * 300_000)
    assert form["envs"] == {"A": "b:c", "B": "s3://b/c"}


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
MERGES = "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: *a{n}, k{n}: [*a{n}]}}\n" for n in range(40))
PAST_A_LIMIT = {
    "size": (lambda: "#" * (limits.FILE_BYTES + 1), "16 MiB"),
    "values": (lambda: "a: [" + "x," * limits.FILE_VALUES + "]", "1,000,000 keys"),
    "flow nesting": (lambda: "[" * 1_000_000, "100 levels"),
    "block nesting": (lambda: "- " * 1_000_000, "100 levels"),
    "nesting in the pure parser": (lambda: 'a: "\\ud83d\\ude80"\nb: ' + "[" * 100_000, "100 levels"),
    "nesting by aliases": (lambda: f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", "100 levels"),
    "aliases": (lambda: LAUGHS, "1,000,000 values"),
    "merges": (lambda: MERGES, "1,000,000 values"),
    "aliased text": (lambda: f"a: &a {'x' * limits.MIB}\nb: [{'*a, ' * 300}]", "256 MiB"),
    "candidates": (lambda: f"resources: {{any_of: [{'{}, ' * (limits.CANDIDATES + 1)}]}}", "1,000 candidates"),
    "nodes": (lambda: f"num_nodes: {limits.NODES + 1}", "4,096 nodes"),
    "matrix": (lambda: "run: x\nmatrix:\n" + "".join(f"  A{n}: [1, 2]\n" for n in range(99)), "10,000 trials"),
    "num_jobs": (lambda: f"run: x\nnum_jobs: {limits.TRIALS + 1}", "10,000 trials"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_refusal_names_the_limit(folder, name):
    make, limit = PAST_A_LIMIT[name]
    [problem] = folder.problems(make().encode())
    assert "limit of" in problem.cause
    assert limit in problem.cause


@pytest.mark.parametrize(
    ("template", "limit"),
    [
        ("{% for _ in range(99999) %}{{ 'x' * 9999 }}{% endfor %}", "limit of 16 MiB"),
        ("{% for _ in range(99999) %}{% for _ in range(99999) %}{% endfor %}{% endfor %}", "limit of 5 seconds"),
    ],
)
def test_a_template_is_bounded(folder, template, limit):
    assert limit in folder.problems({"a.yaml.j2": template})[0].cause


def test_an_ignore_file_in_utf16_is_refused_rather_than_matching_nothing(tmp_path):
    (tmp_path / ".skyignore").write_bytes("# café\n.env\n".encode("cp1252"))
    assert Ignored.in_snapshot(tmp_path, None, set()).verdict(".env")
    (tmp_path / ".skyignore").write_bytes(".env\n".encode("utf-16"))
    with pytest.raises(Rejected, match="Save it as UTF-8"):
        Ignored.in_snapshot(tmp_path, None, set()).verdict(".env")
