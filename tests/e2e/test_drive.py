"""The drive, on a folder and on a real S3 server, with the real rclone."""

import hashlib
import json
import os
import shlex
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import pytest
from outside import SECRET, curl, decisions
from support import MiB, Sandmoat, as_toml, eventually, peak_memory
from test_identity import query, revoke_keys_in_the_store

pytestmark = pytest.mark.services

NAMES = [
    "a b.txt",
    "100%",
    "%41%2F",
    "#1?x=y&z",
    "a+b",
    "отчёт.md",
    "報告 📄.txt",
    "تقرير",
    "<i>'\"",
    "%2e%2e%2Fup",
    "-rf",
]
PROJECTS = """
[projects.red]
quota = { drive = "20MiB" }
ceiling = { drive = "write" }
[projects.blue]
ceiling = { drive = "read" }
"""


class Drive:
    """A configuration with the drive in one kind of storage, which `behind` changes by other means."""

    def __init__(self, sandmoat, s3):
        self.sandmoat, self.s3 = sandmoat, s3
        self.settings = s3.new_settings() if s3 else {"folder": str(sandmoat.folder / "drive")}

    def configure(self, user=None, identity=False, **settings):
        user = user or self.sandmoat
        user.env |= self.s3.env if self.s3 else {}
        table = as_toml(self.settings | settings)
        user.configure(f"identity.enabled = {json.dumps(identity)}\nplugin.drive = {table}\n{PROJECTS}")
        return user

    def serve(self, **options):
        return self.configure(**options).serve()

    def behind(self, folder):
        """Copies a folder's contents to the default project's drive."""
        if self.s3:
            self.s3.rclone("copy", "--transfers=16", folder, f"s3:drives/{self.settings['prefix']}/default/files")
        else:
            os.makedirs(f"{self.settings['folder']}/default")
            os.rename(folder, f"{self.settings['folder']}/default/files")

    def drafts(self):
        if self.s3:
            uploads = json.loads(self.s3.rclone("backend", "list-multipart-uploads", "s3:drives").stdout)["drives"]
            return [one for one in uploads if self.settings["prefix"] in one["Key"]]
        return os.listdir(f"{self.settings['folder']}/.uploads")


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.xdist_group("s3"))])
def drive(request, sandmoat):
    return Drive(sandmoat, request.getfixturevalue("s3") if request.param == "s3" else None)


def url(path, project="default"):
    return f"/v1/projects/{project}/drive/{quote(path)}"


def found(server, words, folder="", **options):
    return [item["path"] for item in server.get(f"{url(folder, **options)}?search={quote(words)}")["items"]]


def listed(server, folder="", **options):
    return [item["name"] for item in server.get(url(folder, **options))["items"]]


def dav(run, method, path, more=""):
    return curl(run, f"--path-as-is -X {method} {more} $SANDMOAT_GATEWAY/drive/{path}")


@pytest.mark.parametrize("identity", [False, True], ids=["key", "attested"])
def test_what_one_run_saves_the_next_reads_and_finds_and_another_project_cannot(drive, identity):
    server = drive.serve(identity=identity)
    first = server.create(project="red", drive="write")
    assert first.exec("echo 'the moat is deep' >notes.txt; rclone copy notes.txt drive:logs/today")["stderr"] == ""
    assert SECRET not in first.sh("env; sandmoat-cli grants")
    assert "write /logs/today/notes.txt" in [one["action"] for one in decisions(first, "allowed")]
    first.request("DELETE")

    second, stranger = server.create(project="red", drive="read"), server.create(project="blue", drive="read")
    assert second.sh("rclone cat drive:logs/today/notes.txt") == "the moat is deep\n"
    assert second.sh("sandmoat-cli drive search moat") == "logs/today/notes.txt\n    the moat is deep\n"
    assert stranger.sh("rclone lsf -R drive:; sandmoat-cli drive search moat") == "Nothing was found.\n"
    for path in ("logs/today/notes.txt", "../../red/files/logs/today/notes.txt", "%2e%2e/%2E%2E%2Fred/files/logs/"):
        assert dav(stranger, "GET", path)[0] == (404 if path.startswith("logs") else 400)
    key = server.post("/v1/projects/blue/keys")["key"]
    server.get(url("logs/", "red"), key=key, status=404)
    assert server.get(url("", "blue"), key=key)["items"] == []
    assert "ceiling.drive" in server.request("PUT", url("x", "blue"), b"x", key=key, status=403).json["detail"]
    assert "ceiling.drive" in server.post("/v1/runs", {"drive": "write"}, key=key, status=403)["detail"]


def test_rclone_copies_moves_and_removes_files_of_any_name(drive):
    server = drive.serve()
    run = server.create(drive="write")
    for name in NAMES:
        run.request("PUT", "/files/" + quote(f"in/{name}/{name}"), name.encode())
    run.sh("mkdir in/empty; : >in/nothing; head -c 20M /dev/urandom >in/large")
    run.sh("rclone copy --create-empty-src-dirs in drive:all && rclone moveto drive:all 'drive:new #/all'")
    run.sh("rclone copy --create-empty-src-dirs --multi-thread-cutoff 1M 'drive:new #/all' back && diff -r in back")
    assert (listed(server), listed(server, "new #/all/")) == (["new #"], sorted([*NAMES, "empty", "large", "nothing"]))
    for name in NAMES:
        assert server.request("GET", url(f"new #/all/{name}/{name}")).body == name.encode()

    # A change of the same size, within the same second.
    assert run.sh("for x in 1 2; do echo $x >f; rclone copy f drive:; done; rclone cat drive:f") == "2\n"
    assert run.sh("touch -d +1hour f; echo 9 | rclone rcat drive:f; rclone copy -u drive:f .; cat f") == "2\n"
    run.sh("rclone copy f drive:. && rclone copyto drive:f drive:b/g")
    run.sh("rclone copyto drive:f drive:b/g && rclone moveto drive:f 'drive:b/h %' && rclone purge 'drive:new #'")
    assert run.sh("echo 3 | rclone rcat drive:b/i; rclone lsf -R drive:").split("\n") == [
        "b/",
        "b/g",
        "b/h %",
        "b/i",
        "",
    ]
    assert json.loads(run.sh("rclone about --json drive:"))["used"] == 6
    run.sh("rclone sync out drive:b && rclone rmdir drive:b")
    assert server.get(url("")) == {"items": [], "next": None, "usage": {"bytes": 0, "entries": 0, "quota": 10240 * MiB}}


def test_a_run_is_held_to_its_grant(drive):
    server = drive.serve()
    for path in ("top", "a/other", "a/bc/near", "a/b/mine"):
        server.request("PUT", url(path), b"word")
    nothing, reader, writer = server.create(), server.create(drive="read"), server.create(drive="write:/a/b/")
    assert [run.created["drive"] for run in (nothing, reader, writer)] == ["none", "read", "write:a/b"]
    assert {dav(nothing, method, "top")[0] for method in ("GET", "PROPFIND", "PUT", "OPTIONS")} == {403}
    to = "-H 'Destination: /drive/{}'".format
    assert {dav(reader, method, "top", to("x"))[0] for method in ("PUT", "DELETE", "MKCOL", "MOVE", "COPY")} == {403}
    assert decisions(reader, "denied")[0] | {"detail": ""} == {
        "method": "PUT",
        "path": "/drive/top",
        "service": "drive",
        "reason": "not_granted",
        "detail": "",
        "count": 1,
    }

    assert writer.sh("rclone lsf -R drive:").split() == ["a/", "a/b/", "a/b/mine"]
    assert writer.sh("sandmoat-cli drive search word") == "a/b/mine\n    word\n"
    for method in ("GET", "PROPFIND", "PUT", "DELETE", "MOVE", "COPY"):
        assert {dav(writer, method, path, to("a/b/x"))[0] for path in ("top", "a/bc/near", "a/missing")} == {403}, (
            method
        )
    assert {dav(writer, method, "a/b/mine", to("a/bc/x"))[0] for method in ("MOVE", "COPY")} == {403}
    assert {dav(writer, "DELETE", path)[0] for path in ("", "a/")} == {403}
    assert dav(writer, "MOVE", "a/b/mine", to("a/b/../x"))[0] == dav(writer, "GET", "a/b/..%2Fother")[0] == 400
    newcomer = server.create(drive="write:not/yet")
    newcomer.sh("echo x >f; rclone copy f drive:not/yet/deeper")
    assert (listed(server), listed(server, "a/")) == (["a", "not", "top"], ["b", "bc", "other"])
    for grant in ("all", "none:a", "write:", "write:/", "read:a/../b", "read:a\\b"):
        assert "`drive`" in server.post("/v1/runs", {"drive": grant}, status=400)["detail"]


def test_an_upload_that_fails_leaves_the_old_file_whole(drive):
    server = drive.serve()
    old = url("file", "red")
    server.request("PUT", old, b"old")
    run = server.create(project="red", drive="write")

    # rclone deletes what it has failed to replace.
    result = run.exec("head -c 21M /dev/zero >file; rclone copy --retries 2 file drive:")
    assert (result["exit_code"] != 0, "quota" in result["stderr"], server.request("GET", old).body) == (
        True,
        True,
        b"old",
    )
    assert "quota" in run.exec("cat file | sandmoat-cli drive put - file")["stderr"]
    assert "no_space" in [one["reason"] for one in decisions(run, "denied")]
    assert server.request("PUT", old, bytes(21 * MiB), status=507).json["code"] == "no_space"

    head = f"PUT {old} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.key}\r\nContent-Length: {12 * MiB}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as cut_short:
        cut_short.sendall(head.encode() + bytes(9 * MiB))
        eventually(drive.drafts)
    eventually(lambda: not drive.drafts())

    slow = "(head -c 9M file; sleep 600) | sandmoat-cli drive put - file"
    for stop in (lambda process: run.request("DELETE", process), lambda process: run.request("DELETE")):
        process = run.spawn(slow)
        eventually(drive.drafts)
        stop(process)
        eventually(lambda: not drive.drafts())
    assert (server.request("GET", old).body, server.get(url("", "red"))["usage"]["bytes"]) == (b"old", 3)


@pytest.mark.parametrize("identity", [False, True], ids=["key", "attested"])
def test_a_revoked_run_cannot_write(drive, identity):
    server = drive.serve(identity=identity)
    run = server.create(drive="write")
    run.sh("echo old >file; rclone copy file drive:")
    script = "(head -c 9M /dev/zero; read line) | sandmoat-cli drive put - file || echo cut; for method in PUT DELETE; "
    under_way = run.spawn(
        script + "do curl -so /dev/null -w '%{http_code} ' -X $method $SANDMOAT_GATEWAY/drive/file; done"
    )
    eventually(drive.drafts)
    # As another host would, so that the sandbox lives on.
    query(drive.sandmoat, "UPDATE epochs SET state = 'revoked'")
    revoke_keys_in_the_store(drive.sandmoat)
    eventually(lambda: not drive.drafts())
    run.request("POST", under_way + "/stdin", b"\n")
    assert run.request("GET", under_way + "/stdout?follow=true").body == b"cut\n403 403 "
    assert server.request("GET", url("file")).body == b"old\n"


def test_the_quota_holds_under_uploads_at_once_and_across_hosts(drive, tmp_path):
    (tmp_path / "other").mkdir()
    other = Sandmoat(tmp_path / "other")
    try:
        one, two = drive.serve(max_files=10), drive.serve(user=other, max_files=10)

        def put(index):
            with one.open("PUT", url(f"{index}", "red"), bytes(3 * MiB)) as response:
                return response.status

        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(put, range(8))) == {201, 507}
        assert [put(index) for index in range(8, 16)].count(201) < 6
        assert len(listed(two, project="red")) == 6
        two.request("PUT", url("more", "red"), bytes(3 * MiB), status=507)
        two.request("PUT", url(listed(two, project="red")[0], "red"), bytes(5 * MiB), status=204)
        assert "10 files" in two.request("PUT", url("a/b/c/d/e", "red"), b"", status=507).json["detail"]

        # Each sees at once what the other has done.
        for writer, reader in [(one, two), (two, one)] * 2:
            writer.request("PUT", url("d/note"), word := os.urandom(8).hex())
            assert found(reader, word) == ["d/note"]
        two.request("DELETE", url("d") + "?recursive=true")
        assert (found(one, "note"), listed(one)) == ([], [])
    finally:
        other.close()


def test_search_is_ranked_current_and_takes_no_operator(drive):
    server = drive.serve()
    files = {
        "once.txt": "filler " * 200 + "an Otter swam\n\tby " + "filler " * 200,
        "often.txt": "otters, otters, otters",
        "plan.md": "deployment configuration",
        "zoo/otter.png": b"\x89PNG\0secret",
        "cjk.txt": "今日は東京に行きます。Crème brûlée",
        "flood.txt": "a " * (MiB // 2) + "beyond",
    }
    for path, text in files.items():
        server.request("PUT", url(path), text if isinstance(text, bytes) else text.encode())
    assert (found(server, "otter")[2:], found(server, "OTT*", "zoo/")) == (["once.txt"], ["zoo/otter.png"])
    [hit] = server.get(url("") + "?search=swam+otter")["items"]
    assert hit["snippet"].startswith("...filler") and " an Otter swam by filler" in hit["snippet"]
    assert server.get(url("") + "?search=" + quote("東京"))["items"][0]["snippet"] == files["cjk.txt"]
    expected = {"creme": ["cjk.txt"], "京東": [], '"swam otter"': [], '"otter swam': ["once.txt"], "a": ["flood.txt"]}
    expected |= dict.fromkeys(["deploy*", "configurat*", "deployments"], ["plan.md"])
    expected |= dict.fromkeys(["secret", "beyond", "otter OR zoo", "name:otter", "NEAR(a b)", "'; --", "*", "^("], [])
    assert {words: found(server, words) for words in expected} == expected
    for words in ("", '" "', "x" * 257):
        server.get(f"{url('')}?search={quote(words)}", status=400)
    server.request("PUT", url("often.txt"), b"beavers")
    server.request("DELETE", url("once.txt"))
    assert (found(server, "otter"), found(server, "beaver")) == (["zoo/otter.png"], ["often.txt"])


def test_a_search_reads_what_a_byte_order_mark_announces_and_owns_up_to_the_rest(drive):
    server = drive.serve()
    text = "\ufeffAn otter, a выдра and a 🦦"
    for encoding in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-8"):
        server.request("PUT", url(f"text/{encoding}"), text.encode(encoding))
    server.request("PUT", url("text/empty"), b"")
    answer = server.get(url("text/") + "?search=" + quote("выдра"))
    assert ([item["snippet"] for item in answer["items"]], answer["complete"]) == ([text[1:]] * 4, True)
    for folder, data, matches in [
        ("binary", b"otter\0", 0),
        ("unmarked", "otter".encode("utf-16-le"), 0),
        ("latin", "otter crème".encode("latin-1"), 1),
        ("broken", "\ufeffotter ".encode("utf-16-le") + b"\x00\xd8a\x00", 1),
        ("long", b"a " * (MiB // 2) + b"otter", 0),
    ]:
        server.request("PUT", url(f"{folder}/file"), data)
        answer = server.get(url(f"{folder}/") + "?search=otter")
        assert (len(answer["items"]), answer["complete"]) == (matches, False), folder


def test_an_index_of_the_first_format_is_replaced(sandmoat):
    server = sandmoat.serve()
    server.request("PUT", url("note"), "otter".encode("utf-16"))
    server.stop()
    [index] = sandmoat.state.glob("drive-index/*.db")
    earlier = index.rename(index.with_suffix("").with_suffix(".1.db"))
    with closing(sqlite3.connect(earlier)) as database:
        database.executescript("UPDATE entries SET text = 0; UPDATE words SET body = ''")  # As it took UTF-16.
    assert (found(sandmoat.serve(), "otter"), earlier.exists()) == (["note"], False)


def test_files_that_came_by_other_means_are_listed_and_searched(drive, tmp_path):
    (many := tmp_path / "many/deep/down").mkdir(parents=True)
    for index in range(1100):
        (many / f"{index:04}").write_text(f"number{index}")
    (tmp_path / "many/link").symlink_to("/etc")
    drive.behind(tmp_path / "many")
    server = drive.serve()
    assert (listed(server), found(server, "number1099")) == (["deep"], ["deep/down/1099"])
    server.get(url("link/passwd"), status=404)
    first = server.get(url("deep/down/"))
    assert (len(first["items"]), len(server.get(url("deep/down/") + "?cursor=" + first["next"])["items"])) == (
        1000,
        100,
    )
    assert server.create(drive="read").sh("rclone lsf drive:deep/down | wc -l") == "1100\n"


def test_text_that_the_index_has_no_room_for_is_owned_up_to(drive):
    server = drive.serve(index_text="1KiB")
    for name in ("first", "second"):
        server.request("PUT", url(name), b"word " * 150)
    answer = server.get(url("") + "?search=word")
    assert (len(answer["items"]), answer["complete"], found(server, "second")) == (1, False, ["second"])
    server.request("DELETE", url("first"))
    assert (found(server, "word"), server.get(url("") + "?search=word")["complete"]) == (["second"], True)


def test_a_gibibyte_goes_through_the_drive_in_flat_memory(drive):
    server = drive.serve()
    run = server.create(drive="write", limits={"memory": "3GiB", "cpu": 2})
    run.sh("echo warm | rclone rcat drive:small")
    before = peak_memory(server.process.pid)
    digest = run.sh("head -c 1M /dev/urandom >x; for i in $(seq 1024); do cat x; echo $i; done >big; md5sum <big")
    run.sh("rclone copy big drive: && rm big")
    assert run.sh("rclone cat drive:big | md5sum") == digest
    with server.open("GET", url("big")) as response:
        assert hashlib.file_digest(response, "md5").hexdigest() == digest.split()[0]
    assert peak_memory(server.process.pid) - before < 32 * MiB
    server.request("DELETE", url("big"))


def test_a_bad_request_to_the_drive_names_its_cause(drive):
    server = drive.serve()
    server.request("PUT", url("folder/file"), b"0123456789", status=201)
    for method, path, status, words in [
        ("PUT", "folder", 409, "is a folder"),
        ("GET", "folder", 409, "is a folder"),
        ("PUT", "folder/file/below", 409, "is a file"),
        ("GET", "folder/file/", 409, "is a file"),
        ("DELETE", "folder", 409, "not empty"),
        ("DELETE", "missing", 404, "has no 'missing'"),
        ("PUT", "new/", 400, "takes no body"),
        ("PUT", "a//b", 400, "empty"),
        ("PUT", "line\nbreak", 400, "control character"),
        ("PUT", "..\\..\\red", 400, "backslash"),
        ("PUT", b"\xff", 400, "UTF-8"),
        ("PUT", "n" * 256, 400, "255 bytes"),
        ("PUT", "n/" * 64 + "n", 400, "64 names"),
        ("PUT", "/".join(["n" * 200] * 4), 400, "800 bytes"),
        ("PUT", "folder/.sandmoat-folder", 400, "reserved"),
    ]:
        reply = server.request(method, url(path), b"x" if method == "PUT" else None, status=status)
        assert words in reply.json["detail"], path
    for span, status, body in [
        ("2-4", 206, b"234"),
        ("7-", 206, b"789"),
        ("-2", 206, b"89"),
        ("5-1", 200, b"0123456789"),
    ]:
        assert server.request("GET", url("folder/file"), headers={"Range": f"bytes={span}"}, status=status).body == body
    with server.open("GET", url("folder/file"), headers={"Range": "bytes=10-"}) as response:
        assert (response.status, response.headers["Content-Range"]) == (416, "bytes */10")

    server.post("/v1/projects", {"id": "brief"})
    server.request("PUT", url("left", "brief"), b"x")
    assert "still has data" in server.request("DELETE", "/v1/projects/brief", status=409).json["detail"]
    server.request("DELETE", url("", "brief") + "?all=true")
    server.request("DELETE", "/v1/projects/brief")
    events = server.get("/v1/events?type=drive.changed&project=brief")["items"]
    assert [(one["actor"], one["data"]["action"]) for one in events] == [
        ("admin", "write /left"),
        ("admin", "delete /"),
    ]


def test_the_drive_from_the_command_line(drive):
    sandmoat = drive.configure()
    (sandmoat.folder / "in/empty").mkdir(parents=True)
    for name in NAMES:
        (sandmoat.folder / "in" / name).write_text(f"about {name}")
    sandmoat("drive", "put", "in")
    sandmoat("drive", "put", "-", "in/piped", input=b"\0\xff")
    result = sandmoat.sh(
        f"sandmoat-cli drive get in/{shlex.quote(NAMES[6])} got && sandmoat-cli drive put got in && "
        "sandmoat-cli drive ls in | wc -l && sandmoat-cli drive rm in",
        "--drive",
        "write:in",
        status=1,
    )
    assert (result.out, "not empty" in result.err) == (f"{len(NAMES) + 3}\n", True)
    assert "--drive" in sandmoat.sh("sandmoat-cli drive ls", status=1).err
    sandmoat("drive", "get", "drive:in", "back")
    assert sorted(os.listdir(sandmoat.folder / "back")) == sorted([*NAMES, "empty", "piped", "got"])
    assert (sandmoat.folder / "back/got").read_text() == f"about {NAMES[6]}"
    assert sandmoat("drive", "get", "in/piped", "-").bytes == b"\0\xff"
    assert sandmoat("drive", "search", "about", "отчёт").out == "in/отчёт.md\n    about отчёт.md\n"
    assert "empty/" in sandmoat("drive", "ls", "in").out
    assert "has no 'nothing'" in sandmoat.fails("drive", "get", "nothing")
    assert "whole drive" in sandmoat.fails("drive", "rm", "-r", "")
    (sandmoat.folder / "in/Icon\r").touch()
    assert "not copied: 'odd/Icon" in sandmoat.fails("drive", "put", "in", "odd")
    assert len(sandmoat.json("drive", "ls", "odd")["items"]) == len(NAMES) + 1
    sandmoat.sh("! sandmoat-cli drive rm -r '' && sandmoat-cli drive rm -r odd", "--drive", "write")
    sandmoat("drive", "rm", "-r", "in")
    assert sandmoat("drive", "usage").out.startswith("0B of 10GiB")


@pytest.mark.xdist_group("s3")
def test_a_bucket_that_refuses_the_key_shows_the_sandbox_nothing_of_it(sandmoat, s3):
    drive = Drive(sandmoat, s3)
    sandmoat.env["WRONG"] = "hunter2"
    server = drive.serve(secret_key={"env": "WRONG"})
    status, body = dav(server.create(drive="read"), "GET", "")
    assert (status, "drives" in body, "SignatureDoesNotMatch" in server.log) == (503, False, True)
    assert "hunter2" not in server.log + server.get(url(""), status=503)["detail"]
