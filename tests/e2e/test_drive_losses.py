"""Nothing leaves the drive unless someone asked for that."""

import re
from pathlib import Path

import pytest
from support import MiB, eventually
from test_drive import dav, drive, listed, url  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.services

# Runs a command behind a stand-in for the gateway, at which the requests of some methods fail and go no further.
OUTAGE = """
import http.client, http.server, os, subprocess, sys, threading
gateway = os.environ["SANDMOAT_GATEWAY"].removeprefix("http://")
class Door(http.server.BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = 403, b""
        if self.command not in sys.argv[1]:
            behind = http.client.HTTPConnection(gateway)
            behind.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Host"})
            response = behind.getresponse()
            status, answer = response.status, response.read()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(answer)
    do_GET = do_PUT = do_PROPFIND = do_MKCOL = do_DELETE = do_MOVE = do_COPY = serve
door = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Door)
threading.Thread(target=door.serve_forever, daemon=True).start()
url = f"http://127.0.0.1:{door.server_port}"
os.environ.update(SANDMOAT_GATEWAY=url, RCLONE_CONFIG_DRIVE_URL=url + "/drive/")
sys.exit(subprocess.call(sys.argv[2:]))
"""
ONCE = {"RCLONE_RETRIES": "1", "RCLONE_LOW_LEVEL_RETRIES": "1"}


def content(server, path, project="default"):
    return server.request("GET", url(path, project)).body


def test_a_file_that_grows_while_rclone_uploads_it_leaves_a_version(drive):
    server = drive.serve()
    run = server.create(drive="write", env=ONCE)
    verbs, names = ("copy", "sync", "move"), [f"log{index}" for index in range(8)]
    paths = [f"{verb}/{name}" for verb in verbs for name in names]
    for path in paths:
        server.request("PUT", url(path), b"old")
    grow = f"while :; do for path in {' '.join(paths)}; do echo more >>$path; done; sleep 0.001; done"
    run.spawn(f"mkdir {' '.join(verbs)}; {grow}")
    run.sh(f"until test -s {paths[-1]}; do sleep 0.01; done")
    result = run.exec("".join(f"rclone {verb} --transfers 8 {verb} drive:{verb} & " for verb in verbs) + "wait")
    assert "Failed to copy" in result["stderr"]
    for path in paths:
        assert set(content(server, path).split()) in ({b"old"}, {b"more"}), path


def test_copies_that_pass_the_quota_together_leave_a_version(drive):
    server = drive.serve()
    server.request("PUT", url("file", "red"), b"old")
    run = server.create(project="red", drive="write", env=ONCE)
    for size in (21, 12):
        copies = "rclone copy --bwlimit 24M file drive: & " * 3
        run.sh(f"head -c {size}M /dev/zero >file; {copies} wait")
        assert len(content(server, "file", "red")) in (3, 12 * MiB)


def test_an_upload_or_a_move_that_never_reaches_the_drive_costs_no_file(drive):
    server = drive.serve()
    for name in ("a", "b"):
        server.request("PUT", url(f"kept/{name}"), name.encode())
    run = server.create(drive="write", env=ONCE)
    run.sh("mkdir kept; echo new >kept/a; echo new >kept/b")
    for methods, command in [
        ("PUT", "sync kept drive:kept"),
        ("MOVE COPY", "moveto drive:kept/a drive:kept/b"),
    ]:
        result = run.post("/exec", {"argv": ["python3", "-c", OUTAGE, methods, "rclone", *command.split()]})
        assert result["exit_code"] != 0 and "403" in result["stderr"], result
        assert [content(server, f"kept/{name}") for name in ("a", "b")] == [b"a", b"b"], command


def test_rclone_still_deletes_and_moves_what_it_is_asked_to(drive):
    server = drive.serve()
    for path in ("one/a", "one/b", "one/extra", "two/a", "single"):
        server.request("PUT", url(path, "red"), path.encode())
    run = server.create(project="red", drive="write", env=ONCE)
    run.sh("mkdir one; head -c 12M /dev/zero >one/a; echo b >one/b; rclone sync one drive:one")
    # A move needs no room for a second copy.
    run.sh("rclone move --delete-empty-src-dirs drive:one drive:two && rclone deletefile drive:single")
    assert run.sh("rclone lsf -R --files-only --format ps drive:").split() == [f"two/a;{12 * MiB}", "two/b;2"]
    run.sh("rclone move drive:two back && test -s back/a && rclone rmdirs drive:")
    assert listed(server, project="red") == []

    run.sh("echo kept | rclone rcat drive:kept")
    assert "first on the sandbox's PATH" in run.exec("/usr/bin/rclone deletefile drive:kept")["stderr"]
    assert run.exec("rclone lsf drive:missing")["exit_code"] == 3
    waiting = run.spawn("mkfifo pipe; exec rclone rcat drive:kept 0<>pipe")
    count = "grep -lx rclone /proc/[0-9]*/comm | wc -l"
    eventually(lambda: run.sh(count) == "2\n")
    run.request("POST", waiting + "/signal", {"signal": "TERM"})
    assert run.get(waiting + "?wait=true")["exit_code"] != 0
    assert (run.sh(count), content(server, "kept", "red")) == ("0\n", b"kept\n")


def test_only_its_own_flag_empties_the_drive(drive):
    server, sandmoat = drive.serve(), drive.sandmoat
    run = server.create(drive="write", env=ONCE)
    server.request("PUT", url("a/file"), b"x")
    for root in ("/", "//", "/.", "drive:/", ""):
        assert "--all" in sandmoat.fails("drive", "rm", "--recursive", root)
        assert "--all" in run.exec(f"sandmoat-cli drive rm --recursive '{root}'")["stderr"]
    assert "--all" in sandmoat.fails("drive", "rm", "--recursive")
    assert "takes no path" in sandmoat.fails("drive", "rm", "--all", "a")
    for query in ("", "?recursive=true", "?all=false&recursive=true", ".?recursive=true", "a?all=true"):
        assert "`all" in server.request("DELETE", url("") + query, status=400).json["detail"]
        assert dav(run, "DELETE", f"'{query}'")[0] == 400
    assert "all=true" in run.exec('rclone purge "drive:$UNSET/"')["stderr"]
    assert server.create(drive="write:a").exec("sandmoat-cli drive rm --all")["exit_code"] == 1
    assert content(server, "a/file") == b"x"

    for empty in (lambda: sandmoat("drive", "rm", "--all"), lambda: run.sh("sandmoat-cli drive rm --all")):
        server.request("PUT", url("a/file"), b"x")
        empty()
        assert listed(server) == []


def test_a_folder_is_not_removed_as_empty_while_the_index_lacks_its_file(drive, tmp_path):
    (tmp_path / "files/folder").mkdir(parents=True)
    (tmp_path / "files/folder/.sandmoat-notes").write_text("a name that the drive does not list")
    (tmp_path / "files/folder/listed").touch()
    drive.behind(tmp_path / "files")
    server = drive.serve()
    run = server.create(drive="write", env=ONCE)
    server.request("DELETE", url("folder/listed"))
    refusals = [server.open("DELETE", url("folder")).read().decode(), run.exec("rclone rmdir drive:folder")["stderr"]]
    if drive.s3:
        # A bucket has no folders of its own, so after the next scan this one is not found.
        assert all(re.search("not empty|not.found", refusal) for refusal in refusals)
        assert ".sandmoat-notes" in drive.s3.rclone("lsf", "-R", f"s3:drives/{drive.settings['prefix']}").stdout
    else:
        assert all("not empty" in refusal for refusal in refusals)
        assert Path(drive.settings["folder"], "default/files/folder/.sandmoat-notes").exists()
