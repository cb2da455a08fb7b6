"""A proxy may end a response cleanly although more was to come. The command line does not take that for the end."""

import json

import pytest
from flaky import Fault, Flaky
from support import eventually, make_tar


@pytest.fixture
def server(sandmoat, server):
    sandmoat.env["SANDMOAT_API_KEY"] = server.key
    return server


def answer_with(relay, request, body):
    """The next request that has these bytes gets a well-formed answer with only this body."""
    page = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    relay.cuts.append((request, Fault(request_bytes=0, page=page)))


def one_and_a_half(events):
    first, second = (b"data: %s\n\n" % json.dumps(event).encode() for event in events[:2])
    return first + second[:20]


def test_a_prompt_shows_its_whole_turn(sandmoat, server, run):
    with Flaky(server) as relay:
        answer_with(relay, b"text/event-stream", b"")
        assert sandmoat("prompt", "--server", relay.url, run.id, "echo one; echo two").out == "one\ntwo\n"
        assert not relay.cuts


@pytest.mark.parametrize("whose", ["run", "audit trail"])
def test_following_goes_on_after_the_last_whole_event(sandmoat, server, run, whose):
    route, arguments = (f"/v1/runs/{run.id}/events", [run.id]) if whose == "run" else ("/v1/events", [])
    shown = sandmoat.folder / "shown"
    with Flaky(server) as relay, shown.open("wb") as out:
        answer_with(relay, b"text/event-stream", one_and_a_half(server.get(route)["items"]))
        following = sandmoat.start("events", *arguments, "--follow", "--json", "--server", relay.url, stdout=out)
        eventually(lambda: not relay.cuts)
        run.sh("true")
        events = server.get(route)["items"]
        eventually(lambda: following.poll() is not None or shown.read_text().count("\n") >= len(events))
        assert [json.loads(line) for line in shown.read_text().split("\n")[:-1]][: len(events)] == events
        assert following.poll() is None
        following.terminate()


def test_following_a_deleted_run_shows_every_event_once(sandmoat, server, run):
    run.request("DELETE")
    run.reaches("deleted")
    events = server.get(f"/v1/runs/{run.id}/events")["items"]
    with Flaky(server) as relay:
        answer_with(relay, b"text/event-stream", one_and_a_half(events))
        shown = sandmoat("events", run.id, "--follow", "--json", "--server", relay.url).out
        assert not relay.cuts
    assert [json.loads(line) for line in shown.splitlines()] == events


@pytest.mark.parametrize("size", [0, 1024], ids=["before the first file", "between two files"])
def test_an_archive_that_is_cut_between_entries_is_fetched_again(sandmoat, server, size):
    with Flaky(server) as relay:
        answer_with(relay, b"/artifacts", make_tar(("a", b"1\n"), ("b", b"2\n"))[:size])
        sandmoat.sh("echo 1 >out/a; echo 2 >out/b", "--server", relay.url, "--out", "got")
        assert not relay.cuts
    assert {path.name: path.read_text() for path in (sandmoat.folder / "got").iterdir()} == {"a": "1\n", "b": "2\n"}
