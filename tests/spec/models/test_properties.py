"""Rendering is a fixed point, and spelling makes no difference."""

import json

from hypothesis import given
from hypothesis import strategies as st

from skyctl.spec.models.manifest import from_canonical
from tests.spec.helpers import canonical

TRICKY = [
    "",
    "null",
    "~",
    "no",
    "010",
    "1e-05",
    "a: b",
    "a #b",
    " a",
    "a\n",
    "a\n\n",
    "\na",
    "a \nb",
    "---\n",
    "<<",
    "🚀",
]
texts = st.sampled_from(TRICKY) | st.text(
    st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=12
)
names = st.sampled_from(["A", "b_1", "on", "NO", "null", "y"])
scalars = texts | st.booleans() | st.integers(-9, 10**12) | st.floats(1e-9, 1e20) | st.none()
data = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2))


def some_of(**fields):
    return st.fixed_dictionaries({}, optional=fields)


entries = some_of(
    infra=st.sampled_from(["aws", "K8s/a/b", "*/r", "gcp/*/z"]),
    accelerators=st.sampled_from(["L4", "A100:8", "T4:0.25", "nvidia:80GB+:2"]),
    cpus=st.integers(1, 99) | st.just("0.5+"),
    memory=st.builds(
        "{}{}{}".format, st.integers(1, 999), st.sampled_from(["", "KB", "Mi", "TB"]), st.sampled_from(["", "+"])
    ),
    ports=st.lists(st.integers(1, 9), max_size=4),
    autostop=st.booleans() | st.builds("{}s".format, st.integers(0, 999)),
    labels=st.dictionaries(texts, texts, max_size=2),
    use_spot=st.booleans(),
)
resources = entries | st.builds(
    lambda outer, key, inner: outer | {key: inner},
    entries,
    st.sampled_from(["any_of", "ordered"]),
    st.lists(entries, min_size=1, max_size=3),
)
tasks = some_of(
    resources=resources,
    envs=st.dictionaries(names, scalars),
    secrets=st.dictionaries(names, st.sampled_from([None, {"env": "A"}, {"file": "./f"}])),
    run=texts,
    workdir=st.sampled_from([".", "./a b/", "../é", "~/x", "/abs", "./~x"]),
    config=some_of(plugin=data),
)


@given(task=tasks)
def test_a_render_of_a_render_is_unchanged(folder, task):
    revision = folder.file(json.dumps(task))
    folder.assert_renders_to_itself(revision)
    [text] = canonical(revision)
    assert from_canonical(text).canonical() == text


@given(draw=st.data(), size=st.integers(1, 512), hours=st.integers(1, 99))
def test_equal_spellings_give_one_canonical_form(folder, draw, size, hours):
    def pick(*ways):
        return draw.draw(st.sampled_from(ways))

    def shuffled(*parts):
        return dict(draw.draw(st.permutations([item for part in parts for item in part.items()])))

    def spelling():
        hardware = shuffled(
            {"memory": pick(size, f"{size}GB", f"{size}.0", f"{size * 1024}Mi"), "cpus": pick(size, f"{size}.0")},
            {"autostop": pick(f"{hours}h", hours * 60, {"idle_minutes": hours * 60})},
            {"ports": pick("1-3", [3, 2, 1], "1, 2-3")},
            pick({"infra": "aws/r"}, {"cloud": "AWS", "region": "r"}),
            pick({"gpus": {"L4": 1, "T4": 2}}, {"any_of": [{"accelerators": "T4:2"}, {"accelerators": "L4"}]}),
            pick({}, {"disk_size": 256, "use_spot": False, "disk_tier": "Medium", "labels": {}}),
        )
        manifest = shuffled(
            {"kind": pick("Job", "job"), "name": "a", "resources": hardware, "workdir": pick("a", "./a/", "b/../a")},
            {"envs": shuffled({"A": pick(1, "1"), "B": "x"}), "timeout": pick(f"{hours}h", hours * 3600)},
            pick({}, {"num_nodes": 1, "setup": None, "secrets": {}, "lifecycle": {"prevent_destroy": False}}),
        )
        return canonical(folder.file(json.dumps(manifest)))

    assert spelling() == spelling()
