"""sink-webhook: every event, in order and at least once, whatever fails."""

import base64
import itertools
import json
import re
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from peers import free_ports
from support import FIXTURES, eventually
from test_plugins import passes
from webhook import is_signed

# It has written a batch to its file by the time that it answers.
RECEIVER = """
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) == length:
            with open(sys.argv[2], "ab") as file:
                file.write(b"\\n" + body)
            self.send_response(204)
            self.end_headers()
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def sink(url, more=""):
    return f'plugins.sinks = ["sink-webhook"]\n[plugin.sink-webhook]\nurl = "{url}"\n{more}'


def whole_trail(server):
    events, cursor = [], "0"
    while cursor:
        with server.open("GET", f"/v1/events?limit=1000&cursor={cursor}") as answer:
            page = json.load(answer)
        events += page["items"]
        cursor = page["next"]
    return events


def lag(server):
    return float(re.search(r"sandmoat_sink_lag_seconds{.*} (\S+)", server.request("GET", "/metrics").body.decode())[1])


def without_repeats(batches):
    """As a receiver keeps them. An event that came late, and so out of order, would be missing."""
    kept = []
    for batch in batches:
        kept += [event for event in batch if not kept or event["seq"] > kept[-1]["seq"]]
    return kept


@pytest.mark.any_store
def test_a_receiver_that_is_down_slows_nothing_and_misses_nothing(sandmoat, webhook):
    sandmoat.sh("echo before there was a sink")
    key = sandmoat.folder / "key"
    key.write_text("whsec_" + base64.b64encode(b"the first key").decode())
    config = sink(webhook.url, f'signing_key = {{ file = "{key}" }}')
    released, taken = threading.Event(), []
    webhook.answer = lambda batch: (released.wait(60), ("", 503))[1]
    server = sandmoat.serve(config)
    eventually(lambda: webhook.requests)
    run = server.create()
    run.sh("echo 'é\"'")
    run.request("DELETE")
    run.reaches("deleted")
    assert len(webhook.requests) == 1 and lag(server) > 0, "all of that was done while one batch hung"
    released.set()
    eventually(lambda: "is behind, and its events wait" in server.log)
    server.stop()

    webhook.answer = lambda batch: (taken.append(batch["items"]), "")[1]
    server = sandmoat.serve()
    eventually(lambda: without_repeats(taken) == whole_trail(server) and lag(server) == 0)
    assert all(is_signed(request, b"the first key") for request in webhook.requests)
    key.write_text("the second key")
    eventually(lambda: taken[-1][-1]["type"] == "secret.state")
    assert is_signed(webhook.requests[-1], b"the second key")
    server.stop()
    server = sandmoat.serve()
    server.post("/v1/projects", {"id": "red"})
    eventually(lambda: taken[-1][-1]["type"] == "project.created")
    assert len([event for batch in taken for event in batch if event["run"] == run.id]) == len(run_events(server, run))


def run_events(server, run):
    return server.get(run.path + "/events?limit=1000")["items"]


@pytest.mark.sqlite
def test_events_outlive_their_retention_until_they_are_delivered(sandmoat, webhook):
    sandmoat.sh("true")
    webhook.answer = lambda batch: ("", 500)
    server = sandmoat.serve('runs.retention = "1h"\n' + sink(webhook.url))
    server.stop()
    with sqlite3.connect(sandmoat.state / "sandmoat.db") as store:
        store.executescript("""UPDATE runs SET created_at = created_at - 1e7, ended_at = ended_at - 1e7;
            UPDATE events SET time = time - 1e7; UPDATE sink_cursors SET seen_at = seen_at - 1e7""")
    server = sandmoat.serve()
    eventually(lambda: lag(server) > 3600)
    server.stop()  # It waits for the pruning that its start began.
    webhook.answer = lambda batch: ""
    server = sandmoat.serve()
    eventually(
        lambda: webhook.requests and lag(server) == 0 and "sink_events" in str(server.request("GET", "/metrics"))
    )
    assert "command.finished" in [event["type"] for event in webhook.requests[-1].json["items"]]
    server.stop()
    server = sandmoat.serve()
    eventually(lambda: server.get("/v1/runs")["items"] == [])


@pytest.mark.postgres
def test_ten_thousand_events_arrive_in_order_while_both_replicas_and_the_receiver_are_killed(sandmoat):
    [port], file = free_ports("127.0.0.1", 1), sandmoat.folder / "received"
    file.touch()
    project_numbers = itertools.count()

    def start_receiver():
        process = subprocess.Popen([sys.executable, "-c", RECEIVER, str(port), file], stderr=subprocess.DEVNULL)
        sandmoat.started.append(process)
        return process

    def received():
        whole = [line for line in file.read_text().splitlines() if line.endswith("}]}")]
        return without_repeats(json.loads(line)["items"] for line in whole)

    def make_events(server, count):
        project = server.post("/v1/projects", {"id": f"p{next(project_numbers)}"})["id"]
        for number in range(count):
            with server.open("PATCH", f"/v1/projects/{project}", {"quota": {"runs": number + 1}}) as answer:
                assert answer.status == 200

    def deliverer():
        return next((one for one in servers if b"sink_events_total" in one.request("GET", "/metrics").body), None)

    receiver = start_receiver()
    sandmoat.configure(sink(f"http://127.0.0.1:{port}/"))
    servers = [sandmoat.serve(), sandmoat.serve()]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(make_events, servers, [1250] * 2))
        for _ in range(2):
            victim = eventually(deliverer)
            servers.remove(victim)
            assert deliverer() is None, "only one replica delivers at a time"
            size, making = file.stat().st_size, pool.submit(make_events, servers[0], 2500)
            eventually(lambda size=size: file.stat().st_size > size)
            victim.process.kill()
            eventually(deliverer)
            servers.append(sandmoat.serve())
            making.result()
        size, making = file.stat().st_size, [pool.submit(make_events, server, 1250) for server in servers]
        eventually(lambda: file.stat().st_size > size)
        receiver.kill()
        [one.result() for one in making]
    assert all(eventually(lambda server=server: lag(server) > 0) for server in servers)
    start_receiver()
    eventually(lambda: all(lag(server) == 0 for server in servers), 60)
    stored = whole_trail(servers[0])
    assert len(stored) > 10_000 and received() == stored


def test_the_plugin_and_the_templates_pass_their_suites_and_careless_ones_fail(sandmoat):
    sandmoat.configure(sink("https://audit.test"))
    passes(sandmoat, "sink-webhook", 7)
    for kind, broken in {
        "auth": "accepts no made-up",
        "secrets": "is gone",
        "policy": "allows nothing",
        "sink": "it throws if",
    }.items():
        passes(sandmoat, FIXTURES / f"template-{kind}.so", 6)
        report = sandmoat("plugins", "check", FIXTURES / f"careless-{kind}.so", status=1).out
        assert re.search(f"BROKEN .*{broken}", report) and "broke 1 of" in report, report
