"""Snapshots through the Python client."""

import pytest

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
