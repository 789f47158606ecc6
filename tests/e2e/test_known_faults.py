"""Faults that have been seen in other orchestrators. Those that a promise's own test shows are in test_promises.py."""

import json
import shutil

from tests.e2e.support import (
    applied,
    assert_nothing_is_left,
    await_lines,
    await_text,
    cluster,
    declare,
    finish,
    hold,
    homes,
    is_alive,
    job,
    kill_node,
    note,
    release,
    statuses,
    use_faulty_provider,
)
from tests.harness import wait_until


def await_strikes(faults, fault, count=1):
    file = faults / f"{fault}.struck"
    wait_until(lambda: file.exists() and file.stat().st_size >= count)


def test_a_unit_that_shows_late_is_neither_forgotten_nor_doubled_after_a_kill(project):
    faults = use_faulty_provider(project)
    (faults / "units-hidden").touch()
    declare(project, cluster("dev"))
    first = project.spawn("apply", "--yes")
    [unit] = wait_until(project.units)
    first.kill()
    first.wait()

    (faults / "units-hidden.struck").unlink(missing_ok=True)
    second = project.spawn("apply", "--yes")
    await_strikes(faults, "units-hidden", 6)
    (faults / "units-hidden").unlink()
    finish(second)
    assert project.units() == [unit] == [item["id"] for item in project.status("dev")["units"]]


def test_a_create_that_errs_yet_succeeds_makes_one_tracked_unit(project):
    (use_faulty_provider(project) / "create-reply-lost").touch()
    declare(project, cluster("dev"))
    dev = applied(project)["cluster/dev"]
    assert dev["status"] == "UP"
    assert project.units() == [unit["id"] for unit in dev["units"]]


def test_a_delete_that_fails_or_is_not_confirmed_stays_in_state_and_is_tried_again(project):
    faults = use_faulty_provider(project)
    declare(project, cluster("dev"))
    project.apply()
    (faults / "delete-fails").touch()
    assert "could not delete its nodes: the network is down" in project.run("destroy", "--yes", code=1).stderr
    assert statuses(project) == {"cluster/dev": "DELETING"}

    (faults / "delete-fails").rename(faults / "delete-ignored")
    destroy = project.spawn("destroy", "--yes")
    await_strikes(faults, "delete-ignored", 2)
    (faults / "delete-ignored").unlink()
    finish(destroy)
    assert_nothing_is_left(project)


def test_units_of_another_state_are_reported_and_never_touched(project):
    declare(project, cluster("dev"))
    project.apply()
    units, other = project.units(), {"SKYCTL_STATE": str(project.base / "other.db")}
    assert "skyctl state recover" in project.apply(env=other, code=1).stderr

    declare(project, job("a"))
    assert f"the unit {units[0]}" in project.apply(env=other).stderr
    project.run("destroy", "--yes", env=other)
    assert project.units() == units


def test_removing_a_resource_while_it_is_being_created_leaves_no_unit(project):
    faults = use_faulty_provider(project)
    (faults / "create-hangs").touch()
    declare(project, cluster("dev"), job("a", hold()))
    apply = project.spawn("apply", "--yes")
    await_strikes(faults, "create-hangs")
    destroy = project.spawn("destroy", "--yes")
    await_text(destroy.stderr, "Following it")
    (faults / "create-hangs").unlink()
    finish(destroy)
    assert "another command has changed or deleted cluster/dev and job/a" in finish(apply, 1)
    assert_nothing_is_left(project)


def test_a_create_that_lands_after_its_unit_was_deleted_is_reaped(project):
    declare(project, cluster("dev"))
    project.apply()
    late = shutil.copytree(project.home / "local", project.base / "late")
    project.run("destroy", "--yes")
    shutil.copytree(late, project.home / "local", dirs_exist_ok=True)
    project.run("destroy", "--yes")
    assert_nothing_is_left(project)


def test_a_setup_and_a_stop_that_lose_their_driver_are_taken_up_again(project):
    stubborn = "trap '" + note("term").replace("\n", "; ") + hold("end").strip() + "; exit' TERM\n"
    declare(project, cluster("dev", setup=note("setup") + hold(), run=stubborn + note("run") + hold("never")))
    for command, evidence, gate in (("apply --yes", "setup", "go"), ("stop dev", "term", "end")):
        driver = project.spawn(*command.split())
        await_lines(project, evidence)
        driver.kill()
        driver.wait()
        release(project, gate)
        status = applied(project)["cluster/dev"]["status"]
        assert status == ("UP" if gate == "go" else "STOPPED")
        await_lines(project, "run")
    assert project.lines("setup") == project.lines("run") == ["1"]


def test_a_live_holder_keeps_the_lease_and_a_displaced_one_starts_nothing(project):
    declare(project, job("a", hold()), job("b", note("b"), depends_on="job/a"))
    first = project.spawn("apply", "--yes")
    await_text(first.stderr, "RUNNING")
    assert f"pid {first.pid}" in project.apply("--detach").stderr
    assert f"pid {first.pid}" in project.run("state", "unlock", "--yes").stderr

    second = project.spawn("apply", "--yes")
    release(project)
    finish(second)
    finish(first)
    assert project.lines("b") == ["1"]


def test_protection_is_in_state_so_it_outlives_the_manifest(project):
    declare(project, cluster("dev", lifecycle={"prevent_destroy": True}), job("a"))
    project.apply()
    declare(project, job("a"))
    for command in ("apply", "destroy"):
        assert "prevent_destroy" in project.run(command, "--yes", code=1).stderr
    assert len(project.units()) == 1

    declare(project, cluster("dev"), job("a"))
    project.apply()
    project.run("destroy", "--yes")
    assert_nothing_is_left(project)


def test_a_script_from_a_crlf_manifest_runs_and_uploaded_files_stay_byte_exact(project):
    data = b"one\r\ntwo\r\n\x00\xff"
    project.write("src/data.bin", "").write_bytes(data)
    file = project.write(
        "main.yaml", "kind: Job\nname: a\nworkdir: src\nrun: |\n  if true; then\n    cp data.bin @OUT@\n  fi\n"
    )
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    project.apply()
    assert (project.out / "data.bin").read_bytes() == data


def test_a_finished_job_is_not_run_again_however_long_the_loop_goes_on(project):
    faults = use_faulty_provider(project)
    declare(project, job("once", note("once")), job("long", note("long") + hold(), depends_on="job/once"))
    driver = project.spawn("apply", "--yes")
    await_lines(project, "long")
    (faults / "nodes-unreachable").touch()  # each pass now leaves a mark
    await_strikes(faults, "nodes-unreachable", 5)
    driver.kill()
    (faults / "nodes-unreachable").unlink()
    release(project)
    project.apply()
    assert project.lines("once") == ["1"]


def test_a_node_that_does_not_answer_is_unknown_and_its_job_is_not_relaunched(project):
    faults = use_faulty_provider(project)
    declare(project, job("a", note("a") + hold()))
    driver = project.spawn("apply", "--yes")
    await_text(driver.stderr, "RUNNING")
    (faults / "nodes-unreachable").touch()
    await_text(driver.stderr, "UNKNOWN")
    (faults / "nodes-unreachable").unlink()
    await_text(driver.stderr, "RUNNING")
    release(project)
    finish(driver)
    assert project.lines("a") == ["1"]


def test_autostop_spares_a_long_setup_a_long_run_and_a_second_job(project):
    # Each sleep is longer than the idle limit.
    dev = cluster("dev", setup="sleep 4", run="sleep 4\n" + note("run"), resources={"autostop": {"idle_minutes": 0}})
    declare(project, dev, job("guest", hold("run") + "sleep 4", runs_on="cluster/dev"))
    guest = applied(project)["job/guest"]
    assert [run["status"] for run in guest["runs"]] == ["SUCCEEDED"]
    assert project.lines("run") == ["1"]


def test_a_run_whose_process_died_is_failed_and_lets_autodown_fire(project):
    autostop = {"autostop": {"idle_minutes": 0, "down": True}}
    declare(project, cluster("dev", resources=autostop), job("a", "kill -KILL $$", runs_on="cluster/dev"))
    assert "exited with code 137" in project.apply(code=1).stderr
    wait_until(lambda: not project.processes())
    assert applied(project)["cluster/dev"]["status"] == "STOPPED"
    assert_nothing_is_left(project)


def test_a_node_lost_in_setup_is_recovered_but_a_setup_that_fails_is_final(project):
    recovery = {"job_recovery": {"max_restarts_on_errors": 3}}
    declare(
        project,
        job("lost", setup=note("lost") + hold()),
        job("wrong", note("ran"), setup=note("wrong") + "exit 4", resources=recovery),
    )
    driver = project.spawn("apply", "--yes")
    await_lines(project, "lost")
    kill_node(project, homes(project, "lost")[0])
    release(project)
    assert "setup exited with code 4" in finish(driver, 1)
    assert statuses(project) == {"job/lost": "SUCCEEDED", "job/wrong": "FAILED_SETUP"}
    assert [project.lines(name) for name in ("lost", "wrong", "ran")] == [["1", "2"], ["1"], []]


def test_a_rank_that_fails_stops_the_others_even_with_no_driver_and_is_named(project):
    fails = f"if [ $SKYPILOT_NODE_RANK = 2 ]; then {hold()} echo rank two broke; exit 9; fi\n"
    declare(project, job("gang", fails + hold("never"), num_nodes=4))
    project.apply("--detach")
    release(project)
    wait_until(lambda: not project.processes())
    stderr = project.apply(code=1).stderr
    assert "run exited with code 9 on rank 2" in stderr
    assert "| rank two broke" in stderr


def test_losing_a_worker_restarts_the_gang_and_no_old_rank_meets_a_new_one(project):
    second = 'for pid in $(cat @OUT@/pids); do kill -0 $pid && echo "$pid" >>@OUT@/survivors; done; true'
    run = f"if [ $SKYCTL_ATTEMPT = 1 ]; then {note('pids', '$$')} {hold('never')} else {second}; fi"
    declare(project, job("gang", note("ids", "$SKYPILOT_TASK_ID") + run, num_nodes=3))
    driver = project.spawn("apply", "--yes")
    pids = await_lines(project, "pids", 3)
    kill_node(project, homes(project, "gang")[2], disk_too=True)
    assert "it was cut short on rank 2" in finish(driver)
    assert not any(map(is_alive, pids))
    assert len(project.lines("ids")) == 6
    assert len(set(project.lines("ids"))) == 1
    assert_nothing_is_left(project)


def test_another_unit_at_the_same_address_does_not_pass_for_the_lost_one(project):
    declare(project, cluster("dev"))
    project.apply()
    [unit] = project.units()
    for suffix in ("", ".json"):
        (project.home / f"local/{unit}{suffix}").rename(project.home / f"local/newcomer{suffix}")
    assert project.changes() == {"cluster/dev": "repair"}


def test_env_values_reach_the_task_exactly_as_typed(project):
    plain = ["no", "on", "3.10", "010", "12:30", "1e-4", "1.0e-5"]
    quoted = ['it\'s "so"', "$HOME ${X} `id` $(id)", "back\\slash\\n", "two\nlines\n", "naïve 日本", "", "{{ x }} !"]
    envs = "".join(f"  V{index}: {text}\n" for index, text in enumerate([*plain, *map(json.dumps, quoted)]))
    values = " ".join(f'"$V{index}"' for index in range(len(plain + quoted)))
    project.env["SECRET"] = "".join(quoted)
    run = f"printf '%s\\0' {values} \"$SECRET\" >@OUT@/values"
    project.write("main.yaml", f"kind: Job\nname: a\nsecrets: {{SECRET: null}}\nenvs:\n{envs}run: |\n  {run}\n")
    project.apply()
    assert (project.out / "values").read_text().split("\0")[:-1] == [*plain, *quoted, "".join(quoted)]
    assert project.changes() == {}


def test_a_duplicate_key_or_name_is_an_error_with_its_place_and_nothing_is_applied(project):
    project.write("a.yaml", "kind: Job\nname: a\nrun: one\nrun: two\n")
    project.write("b.yaml", "kind: Job\nname: b\nrun: one\n---\nkind: Job\nname: b\nrun: two\n")
    stderr = project.apply(code=1).stderr
    assert "a.yaml:4" in stderr
    assert "b.yaml:6" in stderr or "b.yaml:5" in stderr
    assert not project.state.exists()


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


def test_long_names_with_one_prefix_give_short_and_distinct_units(project):
    declare(project, *(cluster("x" * 62 + last) for last in "ab"))
    nodes = [node["id"] for item in applied(project).values() for node in item["units"][0]["nodes"]]
    assert len(set(nodes)) == 2
    assert max(map(len, nodes)) <= 63
