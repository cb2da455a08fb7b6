"""Files on their way into and out of a sandbox."""

import gzip
import hashlib
import os
import random
import socket
import tarfile
import time
from urllib.parse import quote

import pytest
from support import MiB, eventually, guest_of, make_tar, peak_memory, read_tar, with_mounts

ODD_NAMES = [
    "with space.txt",
    "résumé.txt",
    "re\u0301sume\u0301.txt",
    "-rf",
    "--in",
    "a:b",
    "50% #1?+.txt",
    "日本語",
    "x" * 255,
    "[a,b]",
]


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_gibibyte_each_way_slowly_in_flat_memory(sandmoat):
    server = sandmoat.serve('[server]\nconnection_timeout = "3s"')
    run = server.create(limits={"memory": "1.5GiB", "disk": "1.25GiB"})
    block = random.Random(1).randbytes(MiB)
    sent, received = hashlib.sha256(), hashlib.sha256()
    before = peak_memory(server.process.pid)

    def dawdle(index):  # Each transfer takes longer than the timeout, and is never idle for that long.
        if index % 128 == 0:
            time.sleep(0.5)

    def blocks():
        for index in range(1024):
            dawdle(index)
            piece = index.to_bytes(4) + block[4:]
            sent.update(piece)
            yield piece

    run.request("PUT", "/files/big", blocks())
    with server.open("GET", run.path + "/files/big") as response:
        assert response.length == 1024 * MiB
        for index in range(1024):
            dawdle(index)
            received.update(response.read(MiB))
    assert received.digest() == sent.digest()
    assert peak_memory(server.process.pid) - before < 8 * MiB
    assert peak_memory(guest_of(run.sandbox)) < 8 * MiB


@pytest.mark.parametrize(
    ("framing", "hang_up"),
    [
        (b"Content-Length: 100\r\n\r\nhalf", True),
        (b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", True),
        (b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\nzz\r\n", False),
        (b"Content-Length: 4\r\nContent-Length: 9\r\n\r\nhalf", False),
        (b"Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n0\r\n\r\n", False),
        (b"Content-Length: 100\r\n\r\nhalf", False),  # Only this one has to time out.
    ],
)
def test_an_upload_that_is_not_whole_leaves_the_old_file(sandmoat, framing, hang_up):
    server = sandmoat.serve('[server]\nconnection_timeout = "1s"')
    run = server.create()
    run.request("PUT", "/files/f", b"old")
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(
            f"PUT {run.path}/files/f HTTP/1.1\r\nAuthorization: Bearer {server.key}\r\n".encode() + framing
        )
        if hang_up:
            connection.shutdown(socket.SHUT_WR)
        assert connection.recv(12) == b"HTTP/1.1 400"
    eventually(lambda: run.sh("ls -A; cat f") == "f\nout\nold")


def test_artifacts_that_are_links_or_devices_stay_behind(sandmoat):
    outside = sandmoat.folder / "outside"
    outside.write_text("mine")
    script = f"""cd out; echo ok >kept; ln -s /etc/passwd absolute; ln -s {outside} mine; ln -s .. up
        ln -s /proc/1/environ guest
        mkfifo pipe; python3 -c "import socket; socket.socket(socket.AF_UNIX).bind('socket')"; truncate -s 1T sparse
        echo x >locked; chmod 0 locked; echo x >setuid; chmod 6777 setuid; ln -s /x "$(printf '\\033[2J')" """
    result = sandmoat.sh(script, "--out", "results", status=125)
    assert "2 of the files could not be saved" in result.err  # The sparse one and the locked one.
    assert sorted(os.listdir(sandmoat.folder / "results")) == ["kept", "setuid"]
    assert (sandmoat.folder / "results/setuid").stat().st_mode & 0o7022 == 0
    for name in ("absolute", "mine", "up", "guest", "pipe", "socket", "sparse", "locked"):
        assert f"not copied: 'out/{name}'" in result.err
    assert "\033" not in result.err


def test_what_the_command_left_running_cannot_spoil_its_artifacts(sandmoat):
    script = "mkdir -m 700 out/private; echo z >out/z; while :; do head -c 20M /dev/zero >out/m; done & sleep 0.3"
    sandmoat.sh(script, "--out", "results")
    assert (sandmoat.folder / "results/z").read_text() == "z\n"
    assert (sandmoat.folder / "results/private").stat().st_mode & 0o777 == 0o700


def test_end_keeps_a_run_whose_artifacts_could_not_be_saved(sandmoat, run):
    run.sh("echo x >out/locked; chmod 0 out/locked")
    assert "could not be saved" in sandmoat.fails("end", run.id, "--out", "results")
    assert run.get()["state"] == "idle"


def test_an_out_folder_that_became_a_link_gives_nothing(sandmoat):
    assert "'out': a link" in sandmoat.sh("rmdir out; ln -s /etc out", "--out", "results", status=125).err
    assert sandmoat.sh("rmdir out", "--out", "results").err == ""
    assert os.listdir(sandmoat.folder / "results") == []


def test_nothing_is_written_through_a_link_in_the_out_folder(sandmoat):
    results, outside = sandmoat.folder / "results", sandmoat.folder / "outside"
    results.mkdir()
    outside.mkdir()
    (outside / "file").write_text("mine")
    (results / "file").symlink_to(outside / "file")
    (results / "folder").symlink_to(outside)
    script = "cd out; echo new >file; mkdir folder; echo new >folder/file; echo new >later"
    assert "links are not followed" in sandmoat.sh(script, "--out", "results", status=125).err
    assert tree(outside) == {"file": b"mine"}
    assert (results / "file").read_text() == (results / "later").read_text() == "new\n"


def test_out_replaces_files_of_the_same_name_and_keeps_others_also_after_a_failure(sandmoat):
    results = sandmoat.folder / "results"
    results.mkdir()
    (results / "same").write_text("old")
    (results / "other").write_text("old")
    sandmoat.sh(
        "printf new >out/same; mkdir -p out/a/b out/empty; printf deep >out/a/b/c; exit 3", "--out", "results", status=3
    )
    assert tree(results) == {"same": b"new", "other": b"old", "a/b/c": b"deep"}
    assert (results / "empty").is_dir()


def test_a_full_disk_under_out_is_named_and_the_old_file_stays(sandmoat):
    prefix, flags = with_mounts("mkdir results; mount -t tmpfs -o size=1m none results; echo old >results/big")
    prefix += ["sh", "-c", '"$@"; status=$?; ls -A results; cat results/big; exit $status', "sh"]
    result = sandmoat.sh(
        "head -c 2M /dev/zero >out/big; echo x >out/small", "--out", "results", *flags, prefix=prefix, status=125
    )
    assert "big: No space left" in result.err
    assert result.out.split() == ["big", "small", "old"]


def test_in_puts_things_where_it_says(sandmoat):
    repo = sandmoat.folder / "repo"
    (repo / "sub").mkdir(parents=True)
    (repo / "sub/tool").write_text("#!/bin/sh\necho ran")
    (repo / "sub/tool").chmod(0o755)
    (repo / "link").symlink_to(sandmoat.home)
    os.mkfifo(repo / "pipe")
    (sandmoat.folder / "alias").symlink_to("repo/sub/tool")

    def files(*inputs):
        return sandmoat.sh("find * ! -type d | sort", *(f"--in={text}" for text in inputs)).out.split()

    assert files("./repo") == files("repo/") == ["repo/link", "repo/sub/tool"]
    assert files("./repo:.") == files("repo:/workspace") == ["link", "sub/tool"]
    assert files("repo/sub:src", "alias", "alias:a/b", "alias:c/") == ["a/b", "alias", "c/alias", "src/tool"]
    assert "two inputs" in sandmoat.fails("run", "--in", "repo/sub", "--in", "repo:sub", "--", "true")
    result = sandmoat.sh("repo/sub/tool; readlink repo/link; rm -r repo", "--in", "repo")
    assert result.out == f"ran\n{sandmoat.home}\n"
    assert "not copied: repo/pipe" in result.err
    assert (repo / "sub/tool").exists()


def test_odd_names_survive_in_and_out(sandmoat):
    raw = os.fsdecode(b"not utf-8 \xff\n")
    for name in [*ODD_NAMES, raw]:
        (sandmoat.folder / name).write_bytes(os.fsencode(name))
    flags = [word for name in [*ODD_NAMES, raw] for word in ("--in", name)]
    sandmoat.sh("find . -maxdepth 1 -type f -exec mv -t out {} +", *flags, "--out", "-my résults")
    assert tree(sandmoat.folder / "-my résults") == {name: os.fsencode(name) for name in [*ODD_NAMES, raw]}


def test_input_that_does_not_fit_stops_the_run_before_its_command(sandmoat):
    (sandmoat.folder / "big").write_bytes(bytes(3 * MiB))
    assert "`disk` limit" in sandmoat.fails("run", "--disk", "2MiB", "--in", "big", "--", "echo", "ran")


def test_files_through_the_api(run):
    for name in ODD_NAMES:
        run.request("PUT", "/files/a/" + quote(name), name.encode())
        reply = run.request("GET", "/files/a/" + quote(name))
        assert (reply.body, reply.headers["Content-Type"]) == (name.encode(), "application/octet-stream")
    first = run.get("/files/a/?limit=4")
    rest = run.get(f"/files/a/?cursor={first['next']}")
    assert [item["name"] for item in first["items"] + rest["items"]] == sorted(ODD_NAMES, key=str.encode)
    assert [(item["name"], item["type"]) for item in run.get("/files/")["items"]] == [
        ("a", "folder"),
        ("out", "folder"),
    ]
    assert "add a slash" in run.get("/files/a", status=409)["detail"]
    run.request("PUT", "/files/tool?executable=true", b"#!/bin/sh\necho ran")
    assert run.sh("./tool") == "ran\n"
    run.request("DELETE", "/files/a")
    run.get("/files/a/", status=404)
    run.request("DELETE", "/files/a", status=404)
    run.request("DELETE", "/files/", status=400)


def test_a_bad_path_is_refused_and_deleting_a_link_leaves_its_target(run):
    run.sh("ln -s /proc/self/mem mem; ln -s /tmp tmp; touch /tmp/kept; mkfifo pipe")
    for path, status in [
        ("../etc/passwd", 400),
        ("%2e%2e/etc/passwd", 400),
        ("a%00b", 400),
        ("mem", 403),
        ("pipe", 409),
        ("a/" * 200 + "b", 413),
    ]:
        run.get("/files/" + path, status=status)
    run.request("DELETE", "/files/tmp")
    assert run.sh("ls /tmp") == "kept\n"


def test_archives(run):
    hard = {"type": tarfile.LNKTYPE, "linkname": "./é/a"}
    run.request("PUT", "/archive/out/x", gzip.compress(make_tar(("./é/a", b"1"), ("b", hard))))
    expected = {"x": tarfile.DIRTYPE, "x/b": b"1", "x/é": tarfile.DIRTYPE, "x/é/a": b"1"}
    assert (
        read_tar(run.request("GET", "/artifacts").body)
        == read_tar(run.request("GET", "/archive/out/x").body)
        == expected
    )

    link = {"type": tarfile.SYMTYPE, "linkname": "/tmp"}
    for archive, status, cause in [
        (make_tar(("../x", b"1")), 400, "'..'"),
        (make_tar(("/tmp/x", b"1")), 400, "slash"),
        (make_tar(("link", link), ("link/x", b"1")), 409, "links are not followed"),
        (make_tar(("device", {"type": tarfile.CHRTYPE})), 400, "a device"),
        (make_tar(("cut", bytes(5000)))[:3000], 400, "not a whole tar"),
        (b"plain text" * 100, 400, "not a whole tar"),
    ]:
        assert cause in run.request("PUT", "/archive/", archive, status=status).json["detail"]
    eventually(lambda: run.sh("ls -A /tmp .").split() == [".:", "link", "out", "/tmp:"])


def test_uploads_past_the_disk_limit_are_refused_and_the_old_file_stays(server):
    run = server.create(limits={"disk": "4MiB"})
    run.request("PUT", "/files/f", bytes(3 * MiB))
    assert "`disk` limit is 4MiB" in run.request("PUT", "/files/f", b"x" * (2 * MiB), status=507).json["detail"]
    run.request("PUT", "/files/f", bytes(5 * MiB), status=413)
    run.request("PUT", "/archive/", gzip.compress(make_tar(("f", bytes(100 * MiB)))), status=413)
    assert run.request("GET", "/files/f").body == bytes(3 * MiB)


def test_cp_works_as_cp_does(sandmoat, run):
    (sandmoat.folder / "dir").mkdir()
    (sandmoat.folder / "dir/-a b").write_text("1")
    for source, target in [
        ("dir", ""),
        ("dir", "copy"),
        ("dir/.", "out"),
        ("dir/-a b", "out/c"),
        ("dir/-a b", "/workspace/new/"),
    ]:
        sandmoat("cp", source, f"{run.id}:{target}")
    assert run.sh("find * -type f | sort").splitlines() == ["copy/-a b", "dir/-a b", "new/-a b", "out/-a b", "out/c"]
    (sandmoat.folder / "back").mkdir()
    for source, target in [("out", "back"), ("out", "back/renamed"), ("new/.", "back"), ("out/c", "back/d")]:
        sandmoat("cp", f"{run.id}:{source}", target)
    assert sorted(tree(sandmoat.folder / "back")) == ["-a b", "d", "out/-a b", "out/c", "renamed/-a b", "renamed/c"]
    sandmoat("cp", "--", f"{run.id}:out/c", "-dash")
    assert (sandmoat.folder / "-dash").read_text() == "1"
    assert "missing: No such file" in sandmoat.fails("cp", f"{run.id}:missing", "x")
