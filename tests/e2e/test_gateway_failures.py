"""What goes wrong in the gateway is seen: in the answer, the events or the log."""

import sqlite3
from contextlib import closing

from outside import curl, decisions
from support import eventually

REFUSE_DECISIONS = """
CREATE TRIGGER broken BEFORE INSERT ON events WHEN NEW.type LIKE 'egress.%' BEGIN SELECT RAISE(ABORT, 'broken'); END
"""


def alter_store(sandmoat, statement):
    with closing(sqlite3.connect(sandmoat.state / "sandmoat.db", timeout=30)) as store:
        store.execute(statement)


def test_nothing_passes_unrecorded_and_refusals_are_recorded_once_the_store_works(sandmoat, outside):
    server = outside.serve()
    run = server.create(allow=["a.test"])
    alter_store(sandmoat, REFUSE_DECISIONS)
    # There are more of each than get an event of their own.
    statuses = run.sh(
        "curl -s -w '\\n%{http_code}\\n' 'http://a.test/[1-120]' 'http://b.test/[1-120]' | grep -x '[0-9]*'"
    )
    assert (statuses.split(), outside.requests) == (["503"] * 120 + ["403"] * 120, [])
    assert curl(run, "https://a.test/")[0] == 503
    assert f"cannot record its decisions for {run.id}" in server.log

    run.request("DELETE")
    run.reaches("deleted")
    alter_store(sandmoat, "DROP TRIGGER broken")
    eventually(lambda: sum(one["count"] for one in decisions(run, "denied")) == 120)
    assert decisions(run, "allowed") == []


def test_decisions_that_are_never_stored_are_named_in_the_log(sandmoat, outside):
    server = outside.serve()
    run = server.create()
    alter_store(sandmoat, REFUSE_DECISIONS)
    run.sh("curl -s 'http://b.test/[1-3]'")
    server.stop()
    assert f"the events of {run.id} lack these requests: 3 refused as not_allowed, for b.test:80" in server.log


def test_the_cause_of_a_failed_lookup_or_a_broken_answer_is_given(outside):
    def break_off(handler, request):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n")
        handler.close_connection = True

    outside.routes["/"] = break_off
    run = outside.serve().create(allow=["a.test", "unknown.test"])
    assert "no address for unknown.test: Name or service not known" in curl(run, "http://unknown.test/")[1]
    assert curl(run, "http://a.test/") == (200, "cut")
    assert f"cut an answer to {run.id} short: the server's answer was cut short" in run.server.log
