"""Many projects and replicas on one store: nobody waits for another's writes, and no follower misses an event."""

import json
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import quote

import pytest
from support import eventually
from test_postgres import query  # noqa: F401
from test_projects import project, status_of
from test_retention import sql  # noqa: F401

# ruff: noqa: F811

SLEEPING = "SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"


def before_each_commit(query, statement):
    """Has PostgreSQL run `statement` when an event has its number, but is not yet committed."""
    query(
        f"CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NULL; END $$",
        "CREATE TRIGGER delay AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION delay()",
    )


@contextmanager
def stalled(query, projects, undo=False):
    """Within this, a write of these projects stops before its commit. Afterwards it goes on, or is undone."""
    query("CREATE TABLE stalled (project TEXT)", "GRANT SELECT ON stalled TO PUBLIC")
    query(*(f"INSERT INTO stalled VALUES ('{name}')" for name in projects))
    ending = "RAISE 'undone';" if undo else ""
    is_stalled = "EXISTS (SELECT 1 FROM stalled WHERE project = NEW.project)"
    wait = f"WHILE {is_stalled} LOOP PERFORM pg_sleep(0.05); END LOOP;"
    before_each_commit(query, f"IF {is_stalled} THEN {wait} {ending} END IF")
    try:
        yield
    finally:
        query("DELETE FROM stalled")


class Follower:
    """Reads a list of events as a client does that only remembers the last `seq`."""

    def __init__(self, server, route, condition):
        self.server, self.route, self.condition = server, route, condition
        self.seen = [0]

    def read_on(self):
        while True:
            with self.server.open("GET", f"{self.route}limit=20&cursor={self.seen[-1]}") as response:
                page = json.load(response)
            self.seen += [event["seq"] for event in page["items"]]
            if not page["next"]:
                return

    def check(self, query):
        self.read_on()
        stored = query(f"SELECT seq FROM events WHERE {self.condition} ORDER BY seq")
        assert self.seen[1:] == list(map(int, stored.split())), self.route


def streamed(server, last_type):
    """The `seq` of each event in the stream of all events, up to the first of a type."""
    seen = []
    with server.open("GET", "/v1/events", headers={"Accept": "text/event-stream"}) as stream:
        for event in (json.loads(line[6:]) for line in stream if line.startswith(b"data: ")):
            seen.append(event["seq"])
            if event["type"] == last_type:
                return seen
    raise AssertionError("the stream ended")


@pytest.mark.postgres
def test_no_follower_misses_an_event_when_commits_overtake_each_other(sandmoat, query):
    names = [f"p{number}" for number in range(4)]
    servers = [sandmoat.serve("".join(f"[projects.{name}]\n" for name in names)), sandmoat.serve()]
    runs = [servers[number % 2].create(project=names[number % 4]) for number in range(6)]
    before_each_commit(query, "PERFORM pg_sleep(greatest(hashint8(NEW.seq) % 40, 0) / 1000.0)")
    followers = [
        *(Follower(server, "/v1/events?", "true") for server in servers),
        Follower(servers[0], "/v1/events?type=key.created&", "type = 'key.created'"),
        Follower(servers[1], "/v1/events?project=p0&", "project = 'p0'"),
        Follower(servers[1], runs[0].path + "/events?", f"run = '{runs[0].id}'"),
    ]
    written = threading.Event()

    def follow(follower):
        while not written.wait(0.005):
            follower.read_on()

    def write(number):
        dice, run = random.Random(number), runs[number]
        for count in range(1, 11):
            run.sh("true")
            assert len(run.events("command.finished")) == count, "a run's own write was not there to read"
            dice.choice(servers).post(f"/v1/projects/{dice.choice(names)}/keys")

    with ThreadPoolExecutor(20) as threads:
        stream = threads.submit(streamed, servers[1], "project.created")
        following = [threads.submit(follow, follower) for follower in followers]
        try:
            list(threads.map(write, range(len(runs))))
        finally:
            written.set()
            servers[0].post("/v1/projects", {"id": "last"})
        for one in following:
            one.result()
    for follower in followers:
        follower.check(query)
    assert stream.result() == followers[0].seen[1:]


@pytest.mark.postgres
@pytest.mark.parametrize("undo", [False, True])
def test_a_stalled_write_holds_up_no_other_project_and_is_not_skipped(sandmoat, query, undo):
    sandmoat.always = sandmoat.always.replace('lease = "3s"', 'timeout = "1h"')
    first, second = sandmoat.serve("[projects.slow]\n[projects.quick]"), sandmoat.serve()
    run = first.create(project="quick")
    everything = Follower(second, "/v1/events?", "true")
    others = [
        Follower(second, "/v1/events?project=quick&", "project = 'quick'"),
        Follower(second, run.path + "/events?", f"run = '{run.id}'"),
    ]
    with ThreadPoolExecutor(12) as threads, stalled(query, ["slow"], undo):
        # These are more than the server has connections.
        calls = [threads.submit(status_of, first, "POST", "/v1/projects/slow/keys") for _ in range(12)]
        eventually(lambda: query(SLEEPING) == "1")
        assert run.sh("echo ok") == "ok\n"
        for follower in others:
            follower.check(query)
        everything.read_on()
    assert sorted(call.result() for call in calls) == [201] * 11 + [503 if undo else 201]
    everything.check(query)


@pytest.mark.postgres
def test_a_key_is_looked_up_while_every_writing_connection_is_stuck(sandmoat, query):
    names = [f"p{number}" for number in range(10)]
    sandmoat.always = sandmoat.always.replace('lease = "3s"', 'timeout = "1h"')
    server = sandmoat.serve("".join(f"[projects.{name}]\n" for name in names))
    key = project(server, "red")
    with ThreadPoolExecutor(len(names)) as threads, stalled(query, names):
        calls = [threads.submit(status_of, server, "POST", f"/v1/projects/{name}/keys") for name in names]
        eventually(lambda: query(SLEEPING) == "8")
        assert server.get("/v1/runs", key=key)["items"] == []
    assert {call.result() for call in calls} == {201}


@pytest.mark.postgres
def test_an_event_whose_commit_is_not_answered_is_stored_once(server, postgres, query):
    def wait_for_standbys(names):
        postgres.query("postgres", f"ALTER SYSTEM SET synchronous_standby_names = '{names}'", "SELECT pg_reload_conf()")

    run = server.create()
    process = run.spawn("read line")
    # PostgreSQL commits, and then waits for a standby that never comes.
    waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%'"
    unanswered = waiting + " AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'events'::regclass)"
    wait_for_standbys("nobody")
    try:
        eventually(lambda: query(f"SELECT pid {waiting}"))  # A renewal of the lease shows that it is in force.
        run.request("POST", process + "/stdin", b"go\n")
        eventually(lambda: query(f"SELECT pg_terminate_backend(pid) {unanswered}"))
    finally:
        wait_for_standbys("")
    run.get(process + "?wait=true")
    run.sh("true")
    assert len(run.events("command.finished")) == 2


@pytest.mark.postgres
def test_a_url_may_have_spaces_in_its_files_and_its_application_name(sandmoat, postgres, query):
    authority = shutil.copy(postgres.certificates / "ca.pem", sandmoat.folder / "our own ca.pem")
    url = sandmoat.env["DATABASE_URL"].partition("&sslrootcert")[0] + "&sslrootcert=" + quote(str(authority))
    sandmoat.env |= {"DATABASE_URL": url + "&application_name=our%20host", "PGPASSWORD": "another"}
    sandmoat.serve()
    assert query("SELECT DISTINCT application_name FROM pg_stat_activity WHERE usename = 'sandmoat'") == "our host"


@pytest.mark.postgres
def test_a_url_may_have_spaces_in_its_user_and_its_database(sandmoat, postgres):
    name = f"our own {sandmoat.database}"
    postgres.query("postgres", f"CREATE ROLE \"{name}\" LOGIN PASSWORD 'a b'")
    sandmoat.env["DATABASE_URL"] += f"&user={quote(name)}&dbname={quote(name)}&password=a%20b"
    assert f'database "{name}" does not exist' in sandmoat.fails("run", "--", "true")
    postgres.query("postgres", f'CREATE DATABASE "{name}" OWNER "{name}"')
    sandmoat("run", "--", "true")
    assert postgres.query(name, "SELECT COUNT(*) FROM runs") == "1"


@pytest.mark.postgres
def test_a_migration_may_take_longer_than_the_timeout(sandmoat, query):
    query(
        "CREATE FUNCTION slow() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(4); END $$",
        "CREATE EVENT TRIGGER slow ON ddl_command_start WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION slow()",
    )
    sandmoat.always = sandmoat.always.replace("lease =", 'timeout = "1s", lease =')
    sandmoat.configure("")
    sandmoat("run", "--", "true")


@pytest.mark.postgres
def test_pruning_does_not_wait_for_an_answer_that_another_write_has_locked(sandmoat, query):
    sandmoat("run", "--", "true")
    query(
        "INSERT INTO receipts VALUES ('free', 1, '{}')",
        "INSERT INTO answers VALUES ('held', 'a', 0, 1, 1, 'x'), ('free', 'a', 1, 2, 1, 'x')",
        "CREATE TABLE released ()",
    )
    wait = "DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM released) LOOP PERFORM pg_sleep(0.05); END LOOP; END $$"
    with ThreadPoolExecutor() as pool:
        pool.submit(query, "BEGIN", "SELECT FROM answers WHERE receipt = 'held' FOR UPDATE", wait)
        try:
            eventually(lambda: query(SLEEPING) == "1")
            sandmoat.serve()
            eventually(lambda: query("SELECT receipt FROM answers") == "held")
        finally:
            query("INSERT INTO released DEFAULT VALUES")


@pytest.mark.any_store
def test_a_project_is_stored_so_that_the_first_release_reads_nothing_wider(server, sql):
    def stored(name, **fields):
        server.post("/v1/projects", {"id": name} | fields, status=201)
        return json.loads(sql(f"SELECT document FROM projects WHERE id = '{name}'"))

    ceiling = {"drive": "write", "search": True, "connectors": ["x"], "services": ["mine"]}
    plain = stored("plain", ceiling=ceiling, quota={"drive": 9})
    assert plain["ceiling"].items() >= (ceiling | {"grants": []}).items()
    assert (plain["quota"]["drive"], plain["quota"]["services"]) == (9, {})
    grants = {"drive": {"access": "write", "prefix": "a"}}
    assert stored("narrow", ceiling={"grants": grants})["ceiling"]["drive"] == "none"
    assert server.get("/v1/projects/narrow")["ceiling"]["grants"] == grants


@pytest.mark.any_store
def test_a_host_that_has_become_too_old_for_its_store_stops_writing(server, sql):
    run = server.create()
    sql("UPDATE sandmoat_format SET format = 99, oldest_reader = 98, oldest_release = '7.0.0'")
    before = sql("SELECT COUNT(*) FROM events")
    calls = {"/v1/runs": {}, "/v1/projects": {"id": "red"}, run.path + "/exec": {"argv": ["true"]}}
    for target, body in calls.items():
        assert "needs sandmoat 7.0.0 or later" in server.post(target, body, status=503)["detail"]
    assert sql("SELECT COUNT(*) FROM events") == before
    sql("UPDATE sandmoat_format SET oldest_reader = 1")


@pytest.mark.any_store
def test_ten_thousand_projects_are_paged_and_counted_without_being_read(sandmoat, sql):
    declared = ["a", "p-10050", "p-15000x", "zz"]
    server = sandmoat.serve("".join(f"[projects.{name}]\n" for name in declared))
    # The last stored project cannot be parsed, so a call that reads them all fails.
    numbers = "WITH RECURSIVE numbers(n) AS (SELECT 10000 UNION ALL SELECT n + 1 FROM numbers WHERE n < 19993)"
    sql(f"INSERT INTO projects {numbers} SELECT 'p-' || n, '{{}}' FROM numbers")
    sql("INSERT INTO projects VALUES ('z-broken', 'not JSON')")
    assert [one["id"] for one in server.get("/v1/projects?limit=3")["items"]] == ["a", "default", "p-10000"]
    server.post("/v1/projects", {"id": "p1"}, status=201)
    assert "10000 projects already" in server.post("/v1/projects", {"id": "p2"}, status=429)["detail"]

    sql("UPDATE projects SET document = '{}' WHERE id = 'z-broken'")
    expected = sorted({*declared, "default", "p1", "z-broken", *(f"p-{n}" for n in range(10000, 19994))})
    for offset in (0, 1, 2, 5, 50, 52, 53, 5001, 5003, 9990, 9996, 9999, 10000, 20000):
        page = server.get(f"/v1/projects?limit=4&cursor={offset}")
        assert [one["id"] for one in page["items"]] == expected[offset : offset + 4]
        assert page["next"] == (str(offset + 4) if offset + 4 < len(expected) else None)
