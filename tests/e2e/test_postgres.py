"""What is particular to postgres-store. The tier also runs every test that is marked `any_store` on it."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from flaky import Flaky
from outside import curl
from support import Run, eventually
from test_identity import HOLD
from test_projects import project, status_of

pytestmark = pytest.mark.postgres


@pytest.fixture
def query(sandmoat, postgres):
    return lambda *statements: postgres.query(sandmoat.database, *statements)


def test_hosts_that_open_a_new_database_at_once_migrate_it_once(sandmoat, query):
    processes = [sandmoat.start("run", "--", "echo", "ok") for _ in range(8)]
    assert [process.communicate(timeout=120) for process in processes] == [(b"ok\n", b"")] * 8
    assert (
        query("SELECT COUNT(*) FROM runs WHERE state = 'deleted'", "TABLE sandmoat_format", "TABLE hosts")
        == "8\n5|1|0.1.0"
    )
    assert not (sandmoat.state / "sandmoat.db").exists()


def test_a_later_format_is_refused(sandmoat, query):
    sandmoat.sh("true")
    query("UPDATE sandmoat_format SET format = 9, oldest_reader = 9, oldest_release = '7.0.0'")
    assert "needs sandmoat 7.0.0 or later" in sandmoat.fails("ls")


def test_urls_as_providers_print_them(sandmoat, postgres, query):
    url = sandmoat.env["DATABASE_URL"]
    query("CREATE SCHEMA mine AUTHORIZATION sandmoat")
    ours = url.replace("postgres:", "postgresql:") + "&channel_binding=require&options=-c%20search_path%3Dmine\n"
    sandmoat.sh("true", env={"DATABASE_URL": ours})
    assert query("SELECT COUNT(*) FROM mine.runs") == "1"
    for wrong, cause in {
        url.replace("hunter2", "hunter2x"): "password authentication failed",
        postgres.url(sandmoat.database, host="c.test"): "does not match host name",
        url.replace("verify-full", "disable"): "no pg_hba.conf entry",
        url + "&pgbouncer=true": "a parameter that libpq does not know",
        url.replace("%20", "%zz"): "must be a URL such as",
        "postgres://me:a@hunter2@127.0.0.1:1/db": "must be a URL such as",
        "postgres://me:hunter2/b@127.0.0.1:1/db": "must be a URL such as",
        "mysql://me:hunter2@a.test/db": "must be a URL such as",
    }.items():
        message = sandmoat.fails("ls", env={"DATABASE_URL": wrong})
        assert (cause in message, "hunter2" in message) == (True, False), message


def test_text_stays_text(server):
    text = "x'); DROP TABLE runs; -- $1 ? %s \\ é"
    run = server.create(task=text, labels={"k": text})
    server.create(labels={"k": "other"})
    found = server.get("/v1/runs?label=k%3D" + "".join(f"%{byte:02x}" for byte in text.encode()))["items"]
    assert [(one["id"], one["task"]) for one in found] == [(run.id, text)]
    assert "UTF-8" in server.get("/v1/runs?label=k%3D%ff", status=400)["detail"]


def test_a_key_that_the_database_would_refuse_is_only_a_wrong_key(sandmoat, run):
    key = "$(printf %s $SANDMOAT_RUN_KEY | sed 's/_/_\\xff/')"
    asked = f"--noproxy '*' -H \"Authorization: Bearer {key}\" http://{sandmoat.gateway}/run"
    status, body = curl(run, asked)
    assert (status, "no live identity" in body) == (403, True)


def test_a_quota_holds_across_hosts_and_their_events_have_one_order(sandmoat):
    servers = [sandmoat.serve("[projects.red]\nquota.runs = 5"), sandmoat.serve()]

    def create(number):
        with servers[number % 2].open("POST", "/v1/runs", {"project": "red"}) as response:
            return response.status

    seen = []
    with ThreadPoolExecutor(20) as pool:
        calls = [pool.submit(create, number) for number in range(20)]
        while not all(call.done() for call in calls):
            seen += servers[0].get(f"/v1/events?cursor={seen[-1]['seq'] if seen else 0}")["items"]
    assert sorted(call.result() for call in calls) == [201] * 5 + [429] * 15
    assert seen == servers[1].get("/v1/events")["items"][: len(seen)] != []


def test_a_restart_loses_nothing_and_no_host_is_taken_for_dead(sandmoat, postgres):
    first, second = sandmoat.serve(), sandmoat.serve()
    runs = [first.create(), second.create()]
    for run in runs:
        run.sh("echo kept >file")
    turn = runs[0].prompt("echo before; sleep 1; echo during")
    eventually(lambda: runs[0].events("message.delta"))
    before = first.get("/v1/events")["items"]
    postgres.stop()
    try:
        assert first.post("/v1/runs", status=503)["code"] == "unavailable"
        first.request("GET", "/readyz", status=503)
        second.process.send_signal(signal.SIGSTOP)  # So that it is the last to come back.
        time.sleep(4)  # Longer than a lease.
    finally:
        postgres.start()
    sandmoat.sh("true")  # A host looks for dead ones as it starts.
    second.process.send_signal(signal.SIGCONT)
    assert first.get("/v1/events")["items"][: len(before)] == before
    assert [run.sh("cat file") for run in runs] == ["kept\n"] * 2
    assert runs[0].get(turn + "?wait=true")["text"] == "before\nduring\n"
    assert [event["data"]["text"] for event in runs[0].events("message.delta")] == ["before\n", "during\n"]
    runs[0].reaches("idle")


def test_a_kept_connection_that_has_died_fails_no_request(server, query):
    run = server.create()
    for _ in range(2):
        assert "t" in query("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'sandmoat'")
        assert run.sh("echo ok") == "ok\n"


def test_a_dead_hosts_runs_are_ended_by_another(sandmoat):
    first, second = sandmoat.serve(), sandmoat.serve()
    lost, kept = first.create(), second.create()
    first.process.kill()
    assert Run(second, lost.created).reaches("deleted")["end_reason"] == "host_lost"
    assert kept.sh("echo ok") == "ok\n"


def test_a_revocation_is_pushed_to_other_hosts(sandmoat, postgres, query):
    server = sandmoat.serve('[identity]\nenabled = true\ncache = "10s"')
    run, other = server.create(), server.create()
    query("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'")
    eventually(lambda: query("SELECT pid FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"))

    # What a host sends as it ends a run.
    with ThreadPoolExecutor(1) as pool:
        lives = f"(SELECT state FROM runs WHERE id = '{other.id}') <> 'deleted'"
        ended = f"DO $$ BEGIN WHILE {lives} LOOP PERFORM pg_sleep(0.02); END LOOP; END $$"
        heard = pool.submit(query, "SET statement_timeout = 30000", "LISTEN sandmoat_runs", ended)
        eventually(lambda: query("SELECT pid FROM pg_stat_activity WHERE query LIKE 'DO %'"))
        other.request("DELETE")
        assert f'with payload "!{other.id}"' in heard.result()

    # What a host does on hearing that. Its cache would not be renewed for 5 s, and the client gives up before.
    process = "/processes/" + run.post("/processes", {"argv": ["python3", "-c", HOLD.replace("(30)", "(4)")]})["id"]
    eventually(lambda: run.get(process)["stdout_bytes"])
    query(f"UPDATE epochs SET state = 'revoked'; NOTIFY sandmoat_runs, '!{run.id}'")
    assert run.request("GET", process + "/stdout?follow=true").body == b"open\nclosed\n403\n"


@pytest.mark.parametrize("parameter", ["", "&target_session_attrs=any"])
def test_a_host_recovers_after_its_address_has_led_to_a_standby(sandmoat, postgres, query, parameter):
    with postgres.standby() as standby, Flaky(postgres) as relay:
        url = sandmoat.env["DATABASE_URL"].replace(f":{postgres.port}/", f":{relay.server_address[1]}/")
        sandmoat.env["DATABASE_URL"] = url + parameter
        server = sandmoat.serve()
        run = server.create()
        primary, relay.behind = relay.behind, (postgres.address, standby)
        query("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'sandmoat'")
        answers = set()
        for _ in range(10):
            server.post("/v1/projects", {"id": "red"}, status=503)
            answers.add(server.answers())
            time.sleep(0.1)
        relay.behind = primary
        eventually(lambda: status_of(server, "POST", "/v1/projects", {"id": "red"}) == 201, 15)
        eventually(lambda: query("SELECT COUNT(*) FROM hosts WHERE expires_at > now() + INTERVAL '2s'") == "1")
        assert (answers, server.answers(), run.sh("echo ok")) == ({False}, True, "ok\n")
        server.stop()


def test_a_read_only_database_is_not_ready_and_a_key_is_refused_all_the_same(sandmoat, postgres, query):
    sandmoat.env["DATABASE_URL"] += "&target_session_attrs=any"  # So that it can still be read.
    server = sandmoat.serve()
    key = project(server, "red")
    path = "/v1/projects/red/keys/" + server.get("/v1/projects/red/keys")["items"][0]["id"]
    setting = f"ALTER DATABASE {sandmoat.database} SET default_transaction_read_only = "
    postgres.query("postgres", setting + "on")
    query("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'sandmoat'")
    server.get("/readyz", status=503)
    assert "refuses the key now" in server.request("DELETE", path, status=503).json["detail"]
    server.get("/v1/runs", key=key, status=401)
    postgres.query("postgres", setting + "off")
    eventually(lambda: query("SELECT COUNT(*) FROM api_keys") == "0" and server.answers())


def test_a_revocation_survives_a_crash_without_synchronous_commit(sandmoat, postgres, query):
    server = sandmoat.serve()
    key = project(server, "red")
    path = "/v1/projects/red/keys/" + server.get("/v1/projects/red/keys")["items"][0]["id"]
    server.stop()
    query(f"ALTER DATABASE {sandmoat.database} SET synchronous_commit = off")
    server = sandmoat.serve()
    # This process would write the commit out a moment later.
    writer = int(query("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"))
    os.kill(writer, signal.SIGSTOP)
    try:
        server.request("DELETE", path)
    finally:
        os.kill(writer, signal.SIGKILL)
        postgres.stop()
        postgres.start()
    server.get("/v1/runs", key=key, status=401)


def test_a_turn_is_found_by_an_index(sandmoat, query):
    sandmoat.sh("true")
    columns = "time, type, project, run, turn, actor, origin, host, data"
    made = "0, 'message.delta', 'default', 'r', 't' || n / 50, '', '', '', '{}' FROM generate_series(1, 20000) n"
    query(f"INSERT INTO events ({columns}) SELECT {made}", "ANALYZE")
    conditions = "seq > 0 AND run = 'r' AND turn = 't300' AND turn <> '' AND type IN ('turn.queued', 'turn.completed')"
    assert "events_by_turn" in query(f"EXPLAIN SELECT data FROM events WHERE {conditions} ORDER BY seq LIMIT 100")
