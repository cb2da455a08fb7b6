"""Snapshots: what they hold, who gets them, and what a failure leaves."""

import json
import os
import signal
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import SHORT_DEADLINE, MiB, Run, Server, as_toml, eventually, make_tar, peak_memory, read_tar, with_mounts

ODD_TREE = r"""
set -e
mkdir -p empty ro/deep closed/inner ~/go/pkg && echo module >~/go/pkg/a && chmod 555 ~/go/pkg ~/go
echo one >ro/deep/file && ln ro/deep/file hard && echo hidden >closed/inner/file && ln closed/inner/file second
ln -s /etc/passwd out/absolute && ln -s ../../nowhere dangling && mkfifo -m 640 pipe && : >nothing
printf x >"$(printf 'caf\351 \n name')" && printf y >"é$(printf %0250d 0)" && echo secret >unreadable
ln -s "$(printf 'e\314\201')" "$(printf 'e\314\201.link')"
seq 100000 >large && echo '#!/bin/sh' >tool && chmod 4751 tool && chmod 1777 empty
python3 -c "import socket; socket.socket(socket.AF_UNIX).bind('socket')"
truncate -s 1T holes void && echo middle | dd of=holes bs=1M seek=5000 conv=notrunc status=none
touch -d '2001-02-03 04:05:06.123456789' large && touch -d '1960-01-01 00:00:00.5' nothing
touch -h -d '2002-01-01 00:00:00.25' dangling && chmod 0 unreadable closed && chmod 555 ro/deep ro
"""
DESCRIBE = r"""
stat -c '%n %a %y' closed unreadable; chmod 700 closed; chmod 400 unreadable
find /workspace/* ~/* ! -type s -printf '%p %y %m %T@ %l' \( -type f -printf ' %s %n' -o -true \) -printf '\n' |
  sort | base64
find /workspace ~ -type f -size -9M -exec cksum {} + | sort | cksum
dd if=holes bs=1M skip=5000 count=1 status=none | head -n 1; test $(du -k holes | cut -f1) -lt 9000 && echo sparse
chmod 0 closed unreadable
"""


def saved(run, name=None):
    """Ends the run, and waits for its snapshot."""
    run.request("DELETE", f"?save={name}" if name else "")
    return run.get("/snapshot")


def with_file(server, text, name, **options):
    run = server.create(save=name, **options)
    run.sh(f"echo {text} >file")
    return saved(run)


def start_from(server, snapshot, **options):
    return server.create(**{"from": snapshot}, **options)


def text_in(server, snapshot):
    return read_tar(server.request("GET", f"/v1/snapshots/{snapshot}/archive").body)["workspace/file"].decode().strip()


def stored_files(sandmoat):
    return [path for path in (sandmoat.state / "kept").rglob("*") if path.is_file()]


def test_whatever_saves_restores_exactly_also_through_a_tar_file(sandmoat):
    first = sandmoat.sh(ODD_TREE + DESCRIBE, "--save", "work")
    assert first.out.endswith("middle\nsparse\n") and "saved work as snap-" in first.err
    assert sandmoat.sh(DESCRIBE + "test ! -e socket", "--from", "work").out == first.out
    sandmoat("snapshot", "export", "work", "work.tar")
    assert (sandmoat.folder / "work.tar").stat().st_size < 9 * MiB
    listing = subprocess.run(["tar", "-tf", "work.tar"], cwd=sandmoat.folder, capture_output=True, check=True).stdout
    assert listing.startswith(b"sandmoat-snapshot.json\nworkspace/\n") and b"\nhome/go/pkg/a\n" in listing
    copy = sandmoat("snapshot", "import", "work.tar", "--name", "copy").out.strip()
    assert sandmoat.sh(DESCRIBE, "--from", copy).out == first.out
    assert sandmoat.sh("ls -A . ~").out == ".:\nout\n\n/home/agent:\n", "a run is throwaway unless it asks"


def test_git_and_make_find_their_work_as_they_left_it(sandmoat):
    project = r"""
        git init -q && mkdir src && echo a >src/a && printf 'built: src/a\n\tcp src/a built\n' >Makefile
        echo built >.gitignore && git add . && git commit -qm first && make -s
        python3 -m venv --without-pip ~/venv"""
    sandmoat.sh(project, "--save", "work")
    tomorrow = "git status --short; make -q && git mv src lib && git status --short; ~/venv/bin/python -c 'print(1)'"
    assert sandmoat.sh(tomorrow, "--from", "work", "--save", "work").out == "R  src/a -> lib/a\n1\n"
    assert sandmoat.sh("ls", "--from", "work").out == "Makefile\nbuilt\nlib\nout\n"


@pytest.mark.any_store
def test_a_name_keeps_its_last_two_and_goes_back_when_one_is_deleted(sandmoat):
    server = sandmoat.serve()
    first, second, third = (with_file(server, text, "work")["id"] for text in ("one", "two", "three"))

    def expiring():
        return {one["id"]: bool(one["expires_at"]) for one in server.get("/v1/snapshots?name=work")["items"]}

    assert list(expiring().items()) == [(third, False), (second, False), (first, True)]
    assert start_from(server, "work").sh("cat file") == "three\n"
    assert f"now stands for the earlier {second}" in sandmoat("snapshot", "delete", "work").err
    assert (text_in(server, "work"), expiring()) == ("two", {second: False, first: False})
    assert second in sandmoat("snapshot", "list").out and "files" in sandmoat("snapshot", "show", first).out
    page = server.get("/v1/snapshots?limit=1")
    assert [one["id"] for one in server.get(f"/v1/snapshots?cursor={page['next']}")["items"]] == [first]
    kinds = [event["type"] for event in server.get("/v1/events?type=snapshot.deleted&type=snapshot.exported")["items"]]
    assert kinds == ["snapshot.deleted", "snapshot.exported"]


@pytest.mark.any_store
def test_a_snapshot_expires_when_its_owner_asked(sandmoat):
    server = sandmoat.serve()
    brief = sandmoat("snapshot", "create", server.create().id, "--name", "brief", "--expires", "2s").out.strip()
    assert server.get("/v1/snapshots/brief")["id"] == brief
    eventually(lambda: not server.get("/v1/snapshots")["items"])
    assert "has no snapshot 'brief'" in sandmoat.fails("create", "--from", "brief")


@pytest.mark.parametrize("identity", [False, True], ids=["key", "attested"])
def test_any_number_of_runs_start_from_one_and_pooled_ones_too(sandmoat, identity):
    server = sandmoat.serve(f"identity.enabled = {json.dumps(identity)}\nwarm_pool = {{ enabled = true, size = 1 }}")
    snapshot = with_file(server, "kept", "work")
    eventually(lambda: server.get("/v1/pools")["items"][0]["ready"], 70)
    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(lambda _: start_from(server, "work"), range(3)))
    assert "pool" in {run.created["source"] for run in runs}
    assert {(run.created["from"], run.sh("cat file; echo more >>file")) for run in runs} == {(snapshot["id"], "kept\n")}


def was_saved_for(run):
    record = eventually(lambda: (now := run.get())["snapshot"] and now, 60)
    assert (record["save_error"], text_in(run.server, "work")) == (None, "late")
    assert [one["data"] for one in run.events("snapshot.saved")] == [{"snapshot": record["snapshot"], "name": "work"}]
    return record["end_reason"]


@pytest.mark.parametrize("reason", ["deadline", "idle"])
def test_a_run_is_saved_when_its_time_is_up(sandmoat, reason):
    server = sandmoat.serve(f'runs.idle_timeout = "{SHORT_DEADLINE if reason == "idle" else "1h"}"')
    run = server.create(save="work", limits={"deadline": SHORT_DEADLINE if reason == "deadline" else "1h"})
    run.sh("echo late >file")
    assert was_saved_for(run) == reason


def test_a_run_is_saved_when_its_server_stops(sandmoat):
    run = sandmoat.serve().create(save="work")
    run.sh("echo late >file")
    run.server.stop()
    assert was_saved_for(Run(sandmoat.serve(), run.created)) == "host_stopped"


def test_a_command_that_passes_its_deadline_is_saved_too(sandmoat):
    result = sandmoat.sh("echo late >file; sleep 99", "--save", "work", "--deadline", SHORT_DEADLINE, status=124)
    assert "saved work as" in result.err and sandmoat.sh("cat file", "--from", "work").out == "late\n"


WRITER = """
import os, sqlite3
database = sqlite3.connect("data.db", isolation_level=None)
database.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 20; CREATE TABLE t (k PRIMARY KEY, v)")
open("started", "w")
while True:
    database.execute("REPLACE INTO t VALUES (?, ?)", (os.urandom(1), os.urandom(9000)))
"""


def test_a_database_that_is_being_written_is_whole_in_each_snapshot(run, tmp_path):
    run.request("PUT", "/files/writer.py", WRITER.encode())
    shell = run.post("/processes", {"argv": ["bash", "-mc", "python3 writer.py; echo the job was seen to stop"]})
    eventually(lambda: run.exec("test -e started")["exit_code"] == 0)
    for number in range(20):
        tar = run.server.request("GET", f"/v1/snapshots/{run.post('/snapshots', {})['id']}/archive").body
        (folder := tmp_path / str(number)).mkdir()
        for name, contents in read_tar(tar).items():
            if name.startswith("workspace/data.db"):
                (folder / os.path.basename(name)).write_bytes(contents)
        check = subprocess.run(["sqlite3", folder / "data.db", "PRAGMA integrity_check"], capture_output=True)
        assert check.stdout == b"ok\n", check
    assert run.get(f"/processes/{shell['id']}")["running"]
    before = run.sh("cksum data.db-wal")
    eventually(lambda: run.sh("cksum data.db-wal") != before)


@pytest.mark.any_store
def test_a_full_quota_is_met_at_the_start_or_leaves_the_files_for_another_try(sandmoat):
    server = sandmoat.serve('storage.quota = "1MiB"')
    with_file(server, "earlier", "work")
    run = start_from(server, "work", save="work")
    run.sh("echo later >file; head -c 2M /dev/urandom >noise")
    message = sandmoat.fails("end", run.id)
    assert "`quota.storage` of 1MiB" in message and f"sandmoat end {run.id} --save work" in message
    assert (text_in(server, "work"), len(stored_files(sandmoat)), run.get()["state"]) == ("earlier", 1, "revoked")
    assert run.request("GET", "/files/file").body == b"later\n"
    run.request("POST", "/exec", {"argv": ["true"]}, status=409)

    server.request("PATCH", "/v1/projects/default", {"quota": {"storage": "3MiB"}})
    assert "saved work as" in sandmoat("end", run.id, "--save", "work").err
    assert (text_in(server, "work"), run.reaches("deleted")["save_error"]) == ("later", None)
    assert [event["data"]["name"] for event in run.events("snapshot.failed")] == ["work"]
    refusal = server.request("POST", "/v1/runs", {"from": "work", "save": "work"}, status=429).json
    assert refusal["code"] == "over_quota" and "run" not in refusal
    assert "saved as 'work'" in sandmoat.fails("end", run.id, "--save", "other")


def test_a_run_that_did_not_get_its_files_saves_nothing(sandmoat):
    sandmoat.sh("echo earlier >file; head -c 9M /dev/urandom >noise", "--save", "work")
    [earlier] = sandmoat.json("snapshot", "list")["items"]
    daily = ["run", "--from", "work", "--save", "work"]
    assert "it holds 9MiB, and the run's `disk` limit is 4MiB" in sandmoat.fails(*daily, "--disk", "4MiB", "--", "true")
    (sandmoat.folder / "input").write_bytes(bytes(9 * MiB))
    assert "nothing was saved" in sandmoat.fails(*daily, "--disk", "12MiB", "--in", "input", "--", "true")
    [file] = stored_files(sandmoat)
    whole = file.read_bytes()
    file.write_bytes(whole[: 4 * MiB] + bytes([whole[4 * MiB] ^ 1]) + whole[4 * MiB + 1 :])
    assert "damaged" in sandmoat.fails(*daily, "--", "true")
    file.write_bytes(whole)
    assert sandmoat.json("snapshot", "list")["items"] == [earlier]
    assert sandmoat.sh("cat file", "--from", "work").out == "earlier\n"


def test_a_full_disk_leaves_the_name_where_it_was(sandmoat):
    (sandmoat.folder / "small").mkdir()
    sandmoat.configure(f'storage.folder = "{sandmoat.folder}/small"')
    prefix, flags = with_mounts("mount -t tmpfs -o size=40m small small")
    server = Server(sandmoat, flags, prefix=prefix)
    with_file(server, "earlier", "work")
    run = start_from(server, "work", save="work")
    run.sh("echo later >file; head -c 40M /dev/urandom >noise")
    assert "disk" in sandmoat.fails("end", run.id)
    assert (text_in(server, "work"), len(server.get("/v1/snapshots")["items"])) == ("earlier", 1)
    assert run.request("GET", "/files/file").body == b"later\n"


def test_a_host_that_is_killed_during_a_save_leaves_no_broken_snapshot(sandmoat):
    server = sandmoat.serve()
    earlier = with_file(server, "earlier", "work")
    run = server.create(save="work")
    run.sh("head -c 200M /dev/urandom >noise")
    run.request("DELETE")
    eventually(lambda: any(file.stat().st_size > MiB for file in stored_files(sandmoat)))
    server.process.send_signal(signal.SIGKILL)
    server.process.wait()
    run = Run(server := sandmoat.serve(), run.created)
    assert "its files died first" in run.reaches("deleted")["save_error"]
    assert (server.get("/v1/snapshots")["items"], text_in(server, "work")) == ([earlier], "earlier")
    with_file(server, "later", "work")
    assert len(stored_files(sandmoat)) == 2


@pytest.mark.any_store
def test_a_project_cannot_name_anothers(sandmoat):
    server = sandmoat.serve()
    keys = {}
    for project in ("red", "blue"):
        server.post("/v1/projects", {"id": project})
        keys[project] = server.post(f"/v1/projects/{project}/keys", {})["key"]
    secret = with_file(server, "secret", "work", key=keys["red"])["id"]
    for which in (secret, "work"):
        server.request("POST", "/v1/runs", {"from": which}, status=404, key=keys["blue"])
        server.request("POST", "/v1/runs", {"from": which, "project": "blue"}, status=404)
        for method, route in (("GET", ""), ("GET", "/archive"), ("DELETE", "")):
            server.request(method, f"/v1/snapshots/{which}{route}", status=404, key=keys["blue"])
            server.request(method, f"/v1/snapshots/{which}{route}?project=red", status=403, key=keys["blue"])
    server.request("POST", "/v1/snapshots?project=red", tar_of(), status=404, key=keys["blue"])
    assert server.get("/v1/snapshots", key=keys["blue"])["items"] == []
    assert "still has a snapshot" in server.request("DELETE", "/v1/projects/red", status=409).json["detail"]
    assert start_from(server, "work", key=keys["red"]).sh("cat file") == "secret\n"


FOLDER = {"type": tarfile.DIRTYPE, "mode": 0o755}


def tar_of(*members):
    return make_tar(("workspace", FOLDER), *members)


def link(target, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": target}


def test_a_tar_file_that_no_snapshot_could_be_is_refused_with_the_cause(sandmoat):
    server = sandmoat.serve()
    refused = {
        "must not hold '..'": tar_of(("workspace/../../escape", b"x")),
        "must not start with a slash": tar_of(("/etc/passwd", b"x")),
        "is in neither `workspace` nor `home`": tar_of(("etc/passwd", b"x")),
        "must follow its folder": tar_of(("workspace/out", link("/etc")), ("workspace/out/passwd", b"x")),
        "a hard link to a file outside": tar_of(("workspace/a", link("etc/passwd", tarfile.LNKTYPE))),
        "must be a folder": make_tar(("home", link("/"))),
        "needs a later sandmoat": make_tar(("sandmoat-snapshot.json", b'{"format": 2}'), ("home", FOLDER)),
        "lacks the mark of its end": tar_of(("workspace/a", b"x"), ("workspace/b", b"x"))[:1536],
        "not a whole tar file": tar_of(("workspace/a", bytes(9000)))[:4096],
        "has neither the folder": make_tar(("sandmoat-snapshot.json", b'{"format": 1}')),
    }
    for cause, tar in refused.items():
        with server.open("POST", "/v1/snapshots?name=work", tar) as reply:
            assert reply.status in (400, 422) and cause in json.load(reply)["detail"], cause
    assert (server.get("/v1/snapshots")["items"], stored_files(sandmoat)) == ([], [])
    assert "must not start with snap-" in sandmoat.fails("create", "--save", "snap-1")

    with_device = tar_of(("workspace/disk", {"type": tarfile.BLKTYPE}), ("workspace/file", b"by hand"))
    result = sandmoat("snapshot", "import", "-", "--name", "work", input=with_device, status=125)
    assert "not in the snapshot: /workspace/disk: a device" in result.err
    assert start_from(server, "work").sh("ls; cat file") == "file\nby hand"


def test_what_cannot_be_saved_is_named_and_the_rest_is(sandmoat):
    script = "echo kept >file; truncate -s 15T $(seq 18); mkdir -p $(printf 'd/%.0s' $(seq 200))"
    result = sandmoat.sh(script, "--save", "work", status=125)
    assert "a folder that lies too deep" in result.err and "add up to more than 256TiB" in result.err
    assert sandmoat.sh("cat file", "--from", "work").out == "kept\n"


def test_very_many_files_take_little_of_the_hosts_memory(sandmoat, request):
    count = 1_000_000 if request.config.getoption("full", default=False) else 50_000
    limits = {"memory": "9GiB", "disk": "8GiB"} if count > 50_000 else {}  # Each 8 KiB allows one file.
    server = sandmoat.serve()
    run = server.create(save="work", limits=limits)
    run.sh(f"seq {count} | xargs touch")
    before = peak_memory(server.process.pid)
    assert saved(run)["files"] == count + 3
    assert start_from(server, "work", limits=limits).sh("ls -f | wc -l") == f"{count + 3}\n"
    assert peak_memory(server.process.pid) - before < 32 * MiB


def test_an_input_does_not_set_back_the_branches_of_a_saved_repository(sandmoat):
    subprocess.run(["git", "init", "-q", "repo"], cwd=sandmoat.folder, env=sandmoat.env, check=True)
    sandmoat.sh("git -C repo commit -q --allow-empty -m inside", "--in", "repo", "--save", "work")
    daily = ["--from", "work", "--save", "work"]
    assert "whose branches `--in repo` would set back" in sandmoat.fails("run", *daily, "--in", "repo", "--", "true")
    assert len(sandmoat.json("snapshot", "list")["items"]) == 1
    for flags in (["--in", "repo:beside"], ["--in", "repo", "--exclude", ".git"]):
        assert sandmoat.sh("git -C repo log --format=%s", *daily, *flags).out == "inside\n"


def test_a_host_with_no_storage_says_so_before_any_work(sandmoat):
    sandmoat.configure("storage.enabled = false")
    assert "nowhere to keep snapshots" in sandmoat.fails("run", "--save", "work", "--", "echo", "worked")
    sandmoat.configure('storage = { bucket = "b", folder = "f" }')
    assert "`storage.folder` cannot go with `bucket`" in sandmoat.fails("config", "check")


@pytest.mark.services
@pytest.mark.xdist_group("s3")
def test_snapshots_in_a_bucket_reach_every_host_and_a_killed_one_leaves_nothing(sandmoat, s3):
    settings = s3.new_settings()
    sandmoat.env |= s3.env
    server = sandmoat.serve(f"storage = {as_toml(settings)}")

    def objects():
        return s3.rclone("lsf", "-R", "--files-only", f"s3:drives/{settings['prefix']}/snapshot").stdout.split()

    def uploads():
        listed = json.loads(s3.rclone("backend", "list-multipart-uploads", "s3:drives").stdout)["drives"]
        return [one for one in listed if settings["prefix"] in one["Key"]]

    run = server.create(save="work")
    digest = run.sh("head -c 20M /dev/urandom >noise; cksum noise")
    saved(run)
    assert (len(objects()), (sandmoat.state / "kept").exists()) == (1, False)
    run = start_from(server, "work", save="work")
    run.sh("head -c 600M /dev/urandom >more")
    run.request("DELETE")
    eventually(uploads)
    server.process.kill()
    server.process.wait()
    assert sandmoat.sh("cksum noise; test ! -e more", "--from", "work", "--save", "other").out == digest
    assert (len(objects()), uploads()) == (2, [])
