import json
import re

from hypothesis import given
from hypothesis import strategies as st

from skyctl.cli.render.annotations import Defuser

GITHUB = {"GITHUB_ACTIONS": "true"}


def commands(text):
    """The lines that GitHub's runner would look into."""
    return [line for line in re.split("[\r\n]", text) if line.lstrip().startswith("::") or "##[" in line]


def test_problems_land_on_their_lines_from_the_repositorys_root(project):
    (project.base / ".git").mkdir()
    project.write("jobs/a,b: 100%.yaml", "kind: Job\nname: a\nrun: x\nnum_node: 2\n")
    project.write("b.yaml.j2", "{# no line #}\nkind: Job\nname: b\nrun: x\nnum_node: 2\n")
    done = project.run("validate", "-o", "json", env=GITHUB, code=1, cwd=project.root / "jobs")
    assert len(json.loads(done.stdout)["errors"]) == 2
    rendered, plain = commands(done.stderr)
    assert rendered.startswith("::error title=skyctl,file=project/b.yaml.j2::b.yaml.j2 (rendered):")
    assert plain.startswith("::error title=skyctl,file=project/jobs/a%2Cb%3A 100%25.yaml,line=4::")
    assert plain.endswith("%0A  Did you mean `num_nodes`?")

    project.write("jobs/skyctl.yml", "kind: Job\nname: a\nrun: x\nsecrets: {A: b}\n")
    done = project.run("validate", "./skyctl.yml", env=GITHUB, cwd=project.root / "jobs")
    [warning] = commands(done.stderr)
    assert warning.startswith("::warning title=skyctl,file=project/jobs/skyctl.yml,line=4::the value of the secret")


def test_neither_a_plan_nor_a_log_issues_a_command(project):
    script = "cat <<END\n::error::mine\nso ##[error]mine\nEND\nexit 1\n"
    project.write("job.yaml", json.dumps({"kind": "Job", "name": "a", "run": script}))
    applied = project.apply(env=GITHUB, code=1)
    [failure] = commands(applied.stdout + applied.stderr)
    assert failure.startswith("::error title=skyctl::job/a")
    log = project.run("logs", "a", env=GITHUB).stdout
    assert ":\\:error::mine\nso ##\\[error]mine\n" in log
    as_json = project.run("logs", "a", "-o", "json", env=GITHUB).stdout
    assert not commands(log + as_json)
    assert "::error::mine\nso ##[error]mine\n" in json.loads(as_json)["log"]
    with (project.out / "log").open("w") as file:
        project.spawn("logs", "a", env=GITHUB, stdout=file).communicate()
    assert "::error::mine" in project.lines("log")


@given(st.lists(st.lists(st.sampled_from([":", "::", "#", "##", "[", " ", "\u2003", "\r", "\n", "a"])).map("".join)))
def test_a_command_cannot_be_split_over_writes(pieces):
    defuse = Defuser()
    text = b"".join(defuse(piece.encode()) for piece in pieces).decode()
    assert not commands(text)
    assert text.replace("\\", "") == "".join(pieces)
    assert commands("".join(pieces)) or "\\" not in text
