"""The drive on a bucket that has trouble, through a relay that breaks connections, and on a disk that is full."""

import os
import random
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from flaky import Fault, Flaky
from support import MiB, Server, eventually, with_mounts
from test_drive import Drive, dav, found, listed, url

pytestmark = pytest.mark.services


def s3_error(status, code):
    """An answer that takes the bucket's place. The spaces are how S3 keeps a slow request's connection alive."""
    body = f"<?xml version='1.0'?>\n   <Error><Code>{code}</Code><Message>Try again.</Message></Error>"
    head = f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    return Fault(request_bytes=0, page=(head + body).encode())


@pytest.fixture
def troubled(sandmoat, s3):
    with Flaky(SimpleNamespace(port=int(s3.url.rpartition(":")[2]))) as relay:
        yield Drive(sandmoat, s3).serve(endpoint=relay.url), relay


@pytest.mark.xdist_group("s3")
def test_an_error_inside_a_success_of_the_bucket_is_tried_again(troubled):
    server, relay = troubled
    data = os.urandom(9 * MiB)
    relay.cuts += [(b"large?uploadId=", s3_error(200, "InternalError"))] * 2
    server.request("PUT", url("large"), data)
    relay.cuts += [(b"x-amz-copy-source: ", s3_error(200, "SlowDown"))] * 2
    assert dav(server.create(drive="write"), "MOVE", "large", "-H 'Destination: /drive/moved'")[0] == 201
    assert (relay.cuts, listed(server), server.request("GET", url("moved")).body == data) == ([], ["moved"], True)


@pytest.mark.xdist_group("s3")
def test_a_bucket_that_keeps_saying_slow_down_is_given_time(troubled):
    server, relay = troubled
    relay.cuts += [(b"/files/slow HTTP", s3_error(503, "SlowDown"))] * 5
    began = time.monotonic()
    server.request("PUT", url("slow"), b"")
    assert (relay.cuts, listed(server)) == ([], ["slow"])
    assert time.monotonic() - began > 3, "the pauses grow"
    relay.cuts += [(b"/files/denied HTTP", s3_error(403, "AccessDenied"))] * 2
    assert "AccessDenied" in server.request("PUT", url("denied"), b"", status=503).json["detail"]
    assert len(relay.cuts) == 1


@pytest.mark.parametrize("seed", range(3))
def test_the_drive_s_commands_outlast_random_faults(sandmoat, seed):
    server = sandmoat.serve()
    files = {f"in/{size}/file": random.Random(size).randbytes(size) for size in (0, 1, 70_000, 3 * MiB)}
    for path, data in files.items():
        (sandmoat.folder / path).parent.mkdir(parents=True)
        (sandmoat.folder / path).write_bytes(data)
    large = files[f"in/{3 * MiB}/file"]
    with Flaky(server, seed) as relay:
        sandmoat.env |= {"SANDMOAT_URL": relay.url, "SANDMOAT_API_KEY": server.key}
        for request, arguments in [
            (b"/1/file", ["in"]),
            (b"/70000/file", ["in/.", "/"]),
            (b"/one HTTP", ["in/1/file", "one"]),
        ]:
            relay.cut(request)
            sandmoat("drive", "put", *arguments)
        relay.cut(b"/piped")
        sandmoat("drive", "put", "-", "piped", input=large)
        relay.cuts += [(b"/piped", Fault(answer_bytes=MiB))] * 2
        assert sandmoat("drive", "get", "piped", "-").bytes == large
        sandmoat("drive", "get", "/", "back")
        sandmoat("drive", "rm", "--recursive", "in")
    assert {path: (sandmoat.folder / "back" / path).read_bytes() for path in files} == files
    assert (sandmoat.folder / "back/70000/file").read_bytes() == files["in/70000/file"]
    assert ((sandmoat.folder / "back/one").read_bytes(), "in" in listed(server)) == (files["in/1/file"], False)


def test_a_download_is_never_pieced_together_from_two_versions(sandmoat):
    server = sandmoat.serve()
    server.request("PUT", url("file"), bytes(MiB))
    (sandmoat.folder / "file").write_text("old")
    with Flaky(server) as relay:
        relay.cut(b"/drive/file HTTP", 100_000)
        relay.refuse(b"range: bytes=", 503, times=1000)
        getting = sandmoat.start("drive", "get", "file", "--server", relay.url, env={"SANDMOAT_API_KEY": server.key})
        eventually(lambda: len(relay.cuts) < 1000)
        server.request("PUT", url("file"), b"x" * MiB)
        relay.cuts = []
        assert (getting.wait(60), b"was replaced" in getting.stderr.read()) == (125, True)
    assert ((sandmoat.folder / "file").read_text(), list(sandmoat.folder.glob(".sandmoat-*"))) == ("old", [])


class SmallDisk:
    """A server whose state folder is on a disk of 32 MiB."""

    def __init__(self, sandmoat):
        prefix, flags = with_mounts(
            f"mkdir -p {sandmoat.state}; mount -t tmpfs -o size=32m,mode=700 none {sandmoat.state}"
        )
        self.server = Server(sandmoat, flags, prefix=prefix)
        self.folder = Path(f"/proc/{self.server.process.pid}/root{sandmoat.state}")
        self.server.key = (self.folder / "admin.key").read_text().strip()

    def put(self, path, size):
        with self.server.open("PUT", url(path), bytes(size)) as response:
            return response.status

    def fill(self):
        with pytest.raises(OSError, match="No space"), (self.folder / "filler").open("ab") as filler:
            filler.write(bytes(32 * MiB))


def test_the_drive_leaves_room_for_the_store(sandmoat):
    disk = SmallDisk(sandmoat)
    for size in (MiB, MiB // 16, 4096):
        assert 507 in (disk.put(f"{size}/{index}", size) for index in range(100))
    space = os.statvfs(disk.folder)
    assert space.f_bavail * space.f_frsize > 4 * MiB
    assert "kept for the store" in disk.server.request("PUT", url("more"), bytes(MiB), status=507).json["detail"]
    disk.server.post("/v1/projects/default/keys")
    disk.server.request("DELETE", url(str(MiB)) + "?recursive=true")
    assert disk.put("more", MiB) == 201


def test_files_are_listed_and_deleted_on_a_disk_that_something_else_has_filled(sandmoat):
    disk = SmallDisk(sandmoat)
    server = disk.server
    for path, data in {"large": bytes(2 * MiB), "empty": b"", "folder/note": b"otter", "kept": b"otter"}.items():
        server.request("PUT", url(path), data)
    for path in ("empty", "folder", "large"):
        disk.fill()
        assert path in listed(server)
        server.request("DELETE", url(path) + "?recursive=true")
        assert path not in listed(server)
    assert server.get(url("") + "?search=otter")["complete"] is False
    (disk.folder / "filler").unlink()
    assert (listed(server), found(server, "otter")) == (["kept"], ["kept"])

    def deletions():
        actions = [event["data"]["action"] for event in server.get("/v1/events?type=drive.changed")["items"]]
        return sorted(action for action in actions if action.startswith("delete"))

    eventually(lambda: deletions() == ["delete /empty", "delete /folder", "delete /large"])
