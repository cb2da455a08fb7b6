"""What a server keeps of a run: its commands' output, its artifacts and its outcome."""

import base64
import os
import signal
import subprocess
import time

import pytest
from support import SHORT_DEADLINE, MiB, Run, eventually, guest_of, read_tar


def commands(run, query=""):
    return run.get(f"/commands?output=text&limit=1000{query}")["items"]


def ended(run):
    run.request("DELETE")
    return run.reaches("deleted")


def kept_files(sandmoat):
    return [path for path in (sandmoat.state / "kept").rglob("*") if path.is_file()]


@pytest.mark.any_store
def test_each_commands_output_can_be_read_while_it_runs_and_after_a_restart(sandmoat):
    run = sandmoat.serve().create()
    run.exec("echo one; echo warning >&2")
    run.exec("true")
    run.exec(r"printf 'two\377'; exit 3")
    run.spawn("echo still; sleep 99")
    eventually(lambda: commands(run)[3]["stdout"] == "still\n")
    living = sandmoat("logs", run.id)
    assert living.bytes == b"one\ntwo\xffstill\n"
    assert "p1: sh -c 'echo one; echo warning >&2'\nwarning\n" in living.err and "p3 exited 3" in living.err
    assert [line.split()[:2] for line in sandmoat("ps", run.id).out.splitlines()[3:]] == [
        ["p3", "exited"],
        ["p4", "running"],
    ]

    ended(run)
    run.server.stop()
    run = Run(sandmoat.serve(), run.created)
    assert sandmoat("logs", run.id).bytes == living.bytes
    one = sandmoat("logs", run.id, "p1")
    assert (one.out, one.err) == ("one\n", "warning\n")
    assert [(item["exit_code"], item["running"]) for item in commands(run)] == [
        (0, False),
        (0, False),
        (3, False),
        (None, False),
    ]
    assert "has no command 'p9'" in sandmoat.fails("logs", run.id, "p9")


def test_only_the_end_of_a_long_output_is_kept_and_its_reader_still_gets_all(sandmoat, run):
    whole = "".join(f"{number}\n" for number in range(1, 3_000_001)).encode()
    assert sandmoat("exec", run.id, "--", "seq", "3000000").bytes == whole
    ended(run)
    result = sandmoat("logs", run.id, "p1")
    assert result.bytes == whole[-256 * 1024 :] and "MiB of the stdout of p1 is not kept" in result.err


def test_keeping_output_is_no_reading_of_it(run):
    process = run.spawn("head -c 9M /dev/zero")
    eventually(lambda: commands(run)[0]["stdout_bytes"] >= MiB)
    time.sleep(0.5)
    assert run.request("GET", f"{process}/stdout?follow=true").body == bytes(9 * MiB)


def test_following_prints_each_byte_once_until_the_run_ends(sandmoat, run):
    run.spawn("for n in 1 2 3 4; do echo $n; sleep 0.3; done")
    whole_run, one = (sandmoat.start("logs", run.id, "--follow", *more) for more in ([], ["p1"]))
    assert one.communicate(timeout=60)[0] == b"1\n2\n3\n4\n"
    run.sh("echo later")
    run.request("DELETE")
    assert whole_run.communicate(timeout=60)[0] == b"1\n2\n3\n4\nlater\n"


def test_the_values_of_variables_are_masked_and_terminals_are_not_kept(sandmoat, server):
    key = "-----BEGIN-----\nfirst-line-of-a-key\nsecond-line-of-it"
    run = server.create(env={"TOKEN": "s3cret-of-the-run", "KEY": key, "DEBUG": "1"})
    slowly = 'printf s3cret-of; sleep 0.6; echo -the-run $DEBUG; echo "$KEY" $OWN $SANDMOAT_RUN_KEY >&2'
    assert run.exec(slowly, env={"OWN": "s3cret-of-the-command"})["stdout"] == "s3cret-of-the-run 1\n"
    # The part that is kept starts in the middle of the value.
    run.sh("printf $TOKEN; head -c $((256 * 1024 - 7)) /dev/zero")
    run.get(run.spawn("echo typed-at-a-terminal", terminal={}) + "?wait=true")
    ended(run)
    first, second, terminal = commands(run)
    assert first["stdout"] == "*" * 17 + " 1\n" and set(first["stderr"]) == set("* \n")
    assert second["stdout"].startswith("*" * 7 + "\0") and terminal["stdout"] == ""
    assert "p3 had a terminal" in sandmoat("logs", run.id).err


def test_a_sandbox_that_dies_leaves_what_it_had_printed(sandmoat, run):
    process = sandmoat.start("exec", run.id, "--", "sh", "-c", "echo last words; sleep 99")
    eventually(lambda: [item for item in commands(run) if item["stdout"]])
    os.kill(guest_of(run.sandbox), signal.SIGKILL)
    assert process.wait(60) != 0 and run.reaches("deleted")["outcome"] == "failed"
    result = sandmoat("logs", run.id)
    assert result.out == "last words\n" and "p1 cut off: " in result.err


def test_a_killed_server_has_kept_the_output_of_the_commands_that_had_finished(sandmoat):
    run = sandmoat.serve().create()
    run.sh("echo early")
    query = ["sqlite3", sandmoat.state / "sandmoat.db", "SELECT state FROM kept"]
    eventually(lambda: subprocess.run(query, capture_output=True).stdout == b"ready\n")
    run.spawn("sleep 99", foreground=True)
    run.reaches("running")
    run.server.process.kill()
    run.server.process.wait()
    assert sandmoat("logs", run.id).out == "early\n"
    assert sandmoat.json("show", run.id)["outcome"] == "failed"


def test_many_commands_come_in_pages_of_bounded_size(sandmoat, run):
    for number in range(40):
        run.sh(f"head -c 250K /dev/zero; echo {number}")
    for _ in ("living", "ended"):
        page = run.get("/commands?output=base64&limit=1000")
        assert 30 <= len(page["items"]) < 40 and page["next"]
        assert base64.b64decode(page["items"][7]["stdout"]).endswith(b"\x007\n")
        assert sandmoat("logs", run.id).out.replace("\0", "").split() == [str(number) for number in range(40)]
        ended(run)


@pytest.mark.any_store
def test_artifacts_that_nobody_collected_are_kept_until_they_are_deleted(sandmoat):
    server = sandmoat.serve()
    run = server.create(limits={"deadline": "1h"})
    run.sh("mkdir out/plots; echo chart >out/plots/a; echo report >out/b; ln -s /etc/passwd out/link; echo x >beside")
    run.request("DELETE")
    assert read_tar(run.request("GET", "/artifacts").body) == {"b": b"report\n", "plots": b"5", "plots/a": b"chart\n"}
    sandmoat("cp", f"{run.id}:out/plots", "plots")
    sandmoat("end", run.id, "--out", "late")
    assert [(sandmoat.folder / path).read_text() for path in ("plots/a", "late/b")] == ["chart\n", "report\n"]
    assert run.request("GET", "/files/out/b").body == b"report\n"
    run.request("GET", "/files/out/absent", status=404)
    run.request("GET", "/files/out/link", status=409)
    run.request("GET", "/files/beside", status=409)
    assert len(run.events("artifacts.kept")) == 1

    server.post("/v1/projects", {"id": "red"})
    key = server.post("/v1/projects/red/keys", {})["key"]
    for method, route in (("GET", "/artifacts"), ("GET", "/commands"), ("DELETE", "/results")):
        run.request(method, route, status=404, key=key)
    server.create().request("DELETE", "/results", status=409)
    sandmoat("results", "delete", run.id)
    run.request("GET", "/artifacts", status=409)
    assert len(run.events("results.deleted")) == 1


def test_artifacts_are_kept_only_if_they_may_have_changed_since_they_were_collected(server):
    for later, is_kept in (("", False), ("echo new >out/b", True)):
        run = server.create()
        run.sh("echo old >out/a")
        run.request("GET", "/artifacts")
        if later:
            run.sh(later)
        ended(run)
        assert bool(run.events("artifacts.kept")) == is_kept


def test_artifacts_outlive_an_idle_end_and_a_stop_of_the_server(sandmoat):
    server = sandmoat.serve(f'runs.idle_timeout = "{SHORT_DEADLINE}"')
    (idle := server.create()).sh("echo idle >out/a")
    assert idle.reaches("deleted")["end_reason"] == "idle"
    (stopped := server.create()).sh("echo stopped >out/a")
    server.stop()
    server = sandmoat.serve()
    assert [Run(server, run.created).request("GET", "/files/out/a").body for run in (idle, stopped)] == [
        b"idle\n",
        b"stopped\n",
    ]


@pytest.mark.any_store
def test_results_count_against_the_quota_and_go_with_their_project(sandmoat):
    server = sandmoat.serve()
    server.post("/v1/projects", {"id": "red", "quota": {"storage": "100KiB"}})
    first, second = server.create(project="red"), server.create(project="red")
    for run in (first, second):
        run.sh("head -c 40K /dev/zero | tee out/a")
        ended(run)
    assert sorted(event["data"]["kind"] for event in second.events("results.lost")) == ["artifacts", "output"]
    assert "could not be kept: the project 'red' keeps" in sandmoat.fails("end", second.id, "--out", "out")
    assert "40KiB of the stdout of p1 is not kept" in sandmoat("logs", second.id).err
    assert len(kept_files(sandmoat)) == 2
    server.request("DELETE", "/v1/projects/red")
    eventually(lambda: not kept_files(sandmoat))


def test_nothing_is_kept_where_the_operator_says_so(sandmoat):
    run = sandmoat.serve("runs = { keep_output = 0, keep_artifacts = 0 }").create()
    run.sh("echo word | tee out/a")
    ended(run)
    assert (sandmoat("logs", run.id).out, kept_files(sandmoat)) == ("", [])


def test_a_download_that_is_moving_outlasts_the_end_of_its_run(run):
    run.sh("head -c 64M /dev/zero >large")
    with run.server.open("GET", f"{run.path}/files/large") as download:
        size = len(download.read(MiB))
        assert run.request("DELETE").json["state"] == "revoked"
        run.request("GET", "/files/large", status=409)
        time.sleep(0.5)
        assert run.get()["state"] == "revoked"
        assert size + len(download.read()) == 64 * MiB
    run.reaches("deleted")


def test_ls_shows_each_runs_outcome_and_finds_those_that_failed(sandmoat):
    server = sandmoat.serve()
    failed, mended, unused = (server.create() for _ in range(3))
    failed.exec("false")
    failed.get(failed.spawn("true") + "?wait=true")
    mended.exec("false")
    mended.exec("true")
    ended(failed)
    assert [run.get()["outcome"] for run in (failed, mended, unused)] == ["failed", "succeeded", None]
    assert [line.split()[:3] for line in sandmoat("ls", "--failed").out.splitlines()[1:]] == [
        [failed.id, "deleted", "failed"]
    ]
    since = sandmoat.json("ls", "--since", mended.created["created_at"])["items"]
    assert [run["id"] for run in since] == [unused.id, mended.id]
    assert len(sandmoat.json("ls", "--since", "1h")["items"]) == 3
    assert "RFC 3339" in sandmoat.fails("ls", "--since", "yesterday")


def test_end_takes_every_living_run_with_a_label(sandmoat, server):
    batch = [server.create(labels={"batch": "doomed"}) for _ in range(2)]
    other = server.create(labels={"batch": "other"})
    assert sorted(sandmoat("end", "--label", "batch=doomed").out.split()) == sorted(run.id for run in batch)
    assert [run.get()["end_reason"] for run in (*batch, other)] == ["requested", "requested", None]
    assert "either one RUN" in sandmoat.fails("end")
    assert "for one run" in sandmoat.fails("end", "--label", "batch=other", "--save", "work")


@pytest.mark.parametrize("resumed", [False, True], ids=["copied", "resumed"])
def test_patch_gives_a_living_runs_changes_and_not_the_callers_own(sandmoat, server, resumed):
    (folder := sandmoat.folder / "repo").mkdir()
    for name in ("theirs", "mine", "both", "gone"):
        (folder / name).write_text("old\n")
        os.utime(folder / name, (1, 1))
    run = Run(server, sandmoat.json("create", "--in", "repo"))
    run.sh("cd repo; echo run | tee theirs both new; rm gone; touch -d '1 hour' both")
    for name in ("mine", "both", "added"):
        (folder / name).write_text("caller\n")
    for _ in range(2 * resumed):
        run = server.create(**{"from": run.post("/snapshots", {})["id"]})

    result = sandmoat("patch", run.id, "repo")
    assert "newer here than in the run:\n  added\n  mine" in result.err and "replaces that:\n  both" in result.err
    subprocess.run(["git", "apply"], input=result.bytes, cwd=folder, env=sandmoat.env, check=True)
    assert {path.name: path.read_text().strip() for path in folder.iterdir()} == {
        "theirs": "run", "both": "run", "new": "run", "mine": "caller", "added": "caller"
    }  # fmt: skip
    assert (sandmoat("patch", run.id, "repo").out, run.get()["end_reason"]) == ("", None)
    assert "has no folder 'elsewhere'" in sandmoat.fails("patch", run.id, "repo:elsewhere")

    time.sleep(1.1)  # A tar has whole seconds.
    (folder / "theirs").write_text("caller, later\n")
    (folder / "mine").unlink()
    result = sandmoat("patch", run.id, "repo", status=125)
    assert "theirs" not in result.out and "theirs: the run changed it, but it was changed here later" in result.err
    assert "kept what was deleted here:\n  mine" in result.err
