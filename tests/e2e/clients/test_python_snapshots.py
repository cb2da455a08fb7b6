"""Snapshots and kept results through the Python client."""

import tarfile
from datetime import timedelta

import pytest
from support import make_tar

from sandmoat import ApiError, Sandmoat


def test_work_is_saved_moved_and_taken_up_again(server, tmp_path):
    with Sandmoat(server.url, server.key) as client:
        with client.run(save="work") as run:
            run.write("file", "one")
            midway = run.snapshot(expires_in="1h")
            run.write("file", "two")
        assert [(one.name, bool(one.expires_at)) for one in client.snapshots()] == [("work", False), (None, True)]
        assert run.info().snapshot == client.snapshot("work").id

        client.export_snapshot(midway.id, tmp_path / "work.tar")
        client.delete_snapshot(midway.id)
        copy = client.import_snapshot(tmp_path / "work.tar", name="copy")
        later = client.create(from_="copy")
        assert (later.read_text("file"), later.info().from_) == ("one", copy.id)
        assert later.end(save="work").id == client.snapshot("work").id


def test_a_failed_save_raises_and_can_be_tried_again(server):
    with Sandmoat(server.url, server.key) as client:
        client.request("PATCH", "/v1/projects/default", {"quota": {"storage": 10}})
        with pytest.raises(ApiError, match=r"quota\.storage"), client.run(save="work") as run:
            run.write("file", "precious")
        client.request("PATCH", "/v1/projects/default", {"quota": {"storage": None}})
        run.end(save="work")
        with client.run(from_="work") as later:
            assert later.read_text("file") == "precious"


def test_a_run_that_has_ended_gives_its_output_and_artifacts(server):
    with Sandmoat(server.url, server.key) as client:
        with client.run() as run:
            run.exec("echo made >out/a; echo said; exit 3")
        assert run.artifacts() == {"a": b"made\n"}
        assert [(one.id, one.exit_code, one.stdout) for one in run.commands()] == [("p1", 3, "said\n")]
        client.create()
        assert [(one.id, one.outcome) for one in client.runs(failed=True)] == [(run.id, "failed")]
        assert [len(list(client.runs(since=timedelta(hours=ago)))) for ago in (1, -1)] == [2, 0]
        run.delete_results()
        assert [(one.stdout, one.stdout_offset) for one in run.commands("p1")] == [("", 5)]


def test_a_snapshot_of_another_image_gives_a_warning(server, tmp_path):
    manifest = ("sandmoat-snapshot.json", b'{"format": 1, "image": "old:1"}')
    (tmp_path / "old.tar").write_bytes(make_tar(manifest, ("workspace", {"type": tarfile.DIRTYPE, "mode": 0o755})))
    with Sandmoat(server.url, server.key) as client, pytest.warns(RuntimeWarning, match="with the image old:1"):
        client.create(from_=client.import_snapshot(tmp_path / "old.tar").id)
