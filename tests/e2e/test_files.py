"""Which files reach a node, and in what form."""

from tests.e2e.support import (
    declare,
    job,
)


def test_a_script_from_a_crlf_manifest_runs_and_uploaded_files_stay_byte_exact(project):
    data = b"one\r\ntwo\r\n\x00\xff"
    project.write("src/data.bin", "").write_bytes(data)
    file = project.write(
        "main.yaml", "kind: Job\nname: a\nworkdir: src\nrun: |\n  if true; then\n    cp data.bin @OUT@\n  fi\n"
    )
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    project.apply()
    assert (project.out / "data.bin").read_bytes() == data


def test_an_anchored_ignore_pattern_spares_a_nested_folder_in_both_upload_and_hash(project):
    project.write(".gitignore", "dataset/*\n")
    project.write("dataset/big.bin", "1")
    project.write("src/dataset/loader.py", "1")
    declare(project, job("a", "find . -type f | sort >@OUT@/files", workdir="."))
    project.apply()
    assert [name for name in project.lines("files") if "dataset" in name] == ["./src/dataset/loader.py"]
    project.write("dataset/big.bin", "2")
    assert project.changes() == {}
    project.write("src/dataset/loader.py", "2")
    assert project.changes() == {"job/a": "replace"}


def test_files_that_would_not_do_what_they_seem_to_are_pointed_out(project):
    project.write("src/a.py", "")
    (project.root / "src/data").symlink_to("../data")
    declare(project, job("a", workdir="src", lifecycle={"triggers": ["src/*.py"]}, envs={"SKYPILOT_TASK_ID": "x"}))
    warnings = " ".join(project.json("plan")["warnings"])
    assert all(text in warnings for text in ("no file matches", "the link data", "`SKYPILOT_TASK_ID` is not honoured"))
    with (project.base / "huge").open("wb") as huge:
        huge.truncate(1 << 30)
    declare(project, job("a", file_mounts={"$HOME/huge": huge.name}))
    assert "over the limit" in project.run("plan", code=1).stderr
    declare(project, job("a", workdir="src", lifecycle={"triggers": ["!"]}))
    assert "is not a pattern" in project.run("validate", code=1).stderr
