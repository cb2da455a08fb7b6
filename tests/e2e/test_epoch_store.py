"""`plugins.epoch_store`, with the SDK's template on a real Redis."""

import hashlib
import json
import signal
import sqlite3
from contextlib import closing

import pytest
from support import FIXTURES, as_toml, eventually
from test_identity import ask, full, switches

LIBRARY = FIXTURES / "template-epoch_store.so"
PRUNING = "`prune` takes the epochs that were revoked long ago, and no others"
PRUNING_UNREVOKED = "`prune` takes the epochs that expired long ago and were never revoked"


def table_for(redis, **more):
    return f"plugin.my-plugin = {as_toml({'hostname': '127.0.0.1', 'port': int(redis.port)} | more)}\n"


def on_redis(redis, pool=False, identity_keys="", **more):
    return f'plugins.epoch_store = "{LIBRARY}"\n' + table_for(redis, **more) + switches(True, pool, 1, identity_keys)


def keys_in(redis):
    return sorted(set(redis.ask("keys", "*").split()) - {"sandmoat:check"})


def epochs_in(redis):
    """The state of each run's epoch."""
    keys = [key for key in keys_in(redis) if key.startswith("sandmoat:epoch:")]
    return dict(fields for key in keys if (fields := redis.ask("hmget", key, "run", "state").split()))


def rows_in_sqlite(sandmoat, table):
    with closing(sqlite3.connect(sandmoat.state / "sandmoat.db", timeout=30)) as store:
        return store.execute(f"SELECT COUNT(*) FROM {table}").fetchone()[0]


def broken_by(sandmoat, library, status):
    report = json.loads(sandmoat("plugins", "check", library, "--json", status=status).out)
    assert PRUNING in [item["promise"] for item in report["items"]]
    return [item["promise"] for item in report["items"] if not item["kept"]]


def make_old(redis, run):
    [key] = [key for key in keys_in(redis) if ":epoch:" in key and redis.ask("hget", key, "run") == run.id + "\n"]
    assert redis.ask("zadd", "sandmoat:due", "XX", "CH", "1", key.rsplit(":")[-1]) == "1\n"


def ended(run):
    run.request("DELETE")
    run.reaches("deleted")
    return run


def test_the_template_passes_its_suite_with_a_password(sandmoat, redis):
    redis.ask("config", "set", "requirepass", "the-password")
    sandmoat.configure(table_for(redis, password={"env": "PASSWORD"}))
    refused = sandmoat("plugins", "check", LIBRARY, status=1, env={"PASSWORD": "a-wrong-one"})
    assert "BROKEN  it opens: Redis refused: WRONGPASS" in refused.out and "a-wrong-one" not in refused.out
    sandmoat.env["PASSWORD"] = "the-password"
    assert broken_by(sandmoat, LIBRARY, 0) == []


def test_an_epoch_store_that_deletes_nothing_fails_its_suite(sandmoat, redis):
    sandmoat.configure(f'plugin.unpruned-epochs.wraps = "{LIBRARY}"\n' + table_for(redis))
    assert broken_by(sandmoat, FIXTURES / "unpruned-epochs.so", 1) == [PRUNING, PRUNING_UNREVOKED]


def test_a_whole_store_that_deletes_no_epoch_fails_its_suite(sandmoat):
    assert broken_by(sandmoat, FIXTURES / "unpruned-store.so", 1) == [PRUNING]


def test_a_pooled_run_is_attested_in_redis_and_its_epoch_is_pruned_when_old(sandmoat, redis):
    server = sandmoat.serve(on_redis(redis, pool=True))
    full(server)
    run = server.create()
    assert (run.created["source"], ask(run)["identity"], ask(run)["id"]) == ("pool", "attested", run.id)
    assert epochs_in(redis) == {run.id: "live"}
    recent = ended(server.create())
    make_old(redis, ended(run))
    assert (rows_in_sqlite(sandmoat, "runs"), rows_in_sqlite(sandmoat, "epochs")) == (2, 0)
    server.stop()
    sandmoat.serve()  # A server also prunes when it starts.
    eventually(lambda: epochs_in(redis) == {recent.id: "revoked"})


def test_a_running_server_prunes_every_key_of_an_old_epoch(sandmoat, redis):
    run = ended(sandmoat.serve(on_redis(redis)).create())
    make_old(redis, run)
    eventually(lambda: keys_in(redis) == [])


def test_nothing_is_attested_while_redis_is_down_and_it_recovers(sandmoat, redis):
    server = sandmoat.serve(on_redis(redis, identity_keys='cache = "1s"'))
    run = server.create()
    assert server.answers() and ask(run)["id"] == run.id
    redis.ask("save")
    redis.close()
    assert not server.answers() and "Redis at 127.0.0.1" in server.log
    problem = server.post("/v1/runs", status=503)
    assert "Redis" in problem["detail"]
    eventually(lambda: ask(run).get("id") != run.id)
    assert rows_in_sqlite(sandmoat, "epochs") == 0

    redis.start()
    assert server.answers() and ask(run)["id"] == run.id
    assert server.create().created["identity"] == "attested"
    eventually(lambda: server.get(f"/v1/runs/{problem['run']}")["state"] == "deleted")


def test_a_run_ends_when_redis_has_lost_its_epoch(sandmoat, redis):
    run = sandmoat.serve(on_redis(redis, identity_keys='cache = "1s"\nlease = "3s"')).create()
    redis.ask("flushall")
    assert run.reaches("deleted")["end_reason"] == "identity_lapsed"


def test_a_redis_that_hangs_fails_a_create_in_time(sandmoat, redis):
    server = sandmoat.serve(on_redis(redis))
    redis.process.send_signal(signal.SIGSTOP)
    try:
        assert "Redis did not answer in time" in server.post("/v1/runs", status=503)["detail"]
    finally:
        redis.process.send_signal(signal.SIGCONT)
    assert server.create().created["identity"] == "attested"


def test_a_full_redis_is_not_ready_but_still_revokes(sandmoat, redis):
    server = sandmoat.serve(on_redis(redis))
    run = server.create()
    redis.ask("config", "set", "maxmemory", "1")
    assert not server.answers() and "OOM" in server.log
    assert epochs_in(redis) == {run.id: "live"}
    ended(run)
    assert epochs_in(redis) == {run.id: "revoked"}


def test_it_is_listed_and_a_change_needs_a_restart(sandmoat, redis):
    server = sandmoat.serve(on_redis(redis))
    assert "my-plugin" in sandmoat.json("config", "check")["plugins"]
    listed = [item for item in sandmoat.json("plugins", "list")["items"] if item["kind"] == "epoch_store"]
    assert [(item["name"], item["in_use"]) for item in listed] == [("my-plugin", True)]
    sandmoat.configure(on_redis(redis, prefix="other:"))
    assert sandmoat.json("reload")["needs_restart"] == ["plugin.my-plugin"]
    run = server.create()
    assert epochs_in(redis) == {run.id: "live"}


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"path": str(LIBRARY), "sha256": "0" * 64}, "has the SHA-256"),
        ("sqlite-store", "is a store plugin"),
        (str(LIBRARY), "`plugin.my-plugin.hostname` is required"),
    ],
    ids=["pin", "kind", "setting"],
)
def test_a_wrong_epoch_store_is_refused(sandmoat, choice, cause):
    sandmoat.configure(f"plugins.epoch_store = {as_toml(choice)}")
    assert cause in sandmoat.fails("config", "check")


def test_its_pin_also_holds_where_another_key_names_the_library(sandmoat):
    def configure(pin):
        chosen = as_toml({"path": str(LIBRARY), "sha256": pin})
        sandmoat.configure(f'plugins.store = "{LIBRARY}"\nplugins.epoch_store = {chosen}')

    configure("0" * 64)
    assert "has the SHA-256" in sandmoat.fails("config", "check")
    configure(hashlib.sha256(LIBRARY.read_bytes()).hexdigest())
    assert "a store plugin is needed" in sandmoat.fails("config", "check")
