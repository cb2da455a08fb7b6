"""Two replicas of the chart on one PostgreSQL."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import kube
import pytest
from cluster import Replica
from postgres import Postgres
from support import NODE, Run, eventually
from test_forward import ECHO, exchange, open_websocket, serve_inside
from test_identity import ask, full
from test_k8s_chart import OnTheNode
from test_snapshots import DESCRIBE, ODD_TREE, saved, start_from

pytestmark = [pytest.mark.k8s, pytest.mark.xdist_group("replicas")]


@pytest.fixture(scope="module")
def database(certificates):
    """Not the one that other tests share, since it is restarted."""
    server = Postgres(certificates, NODE)
    yield server
    server.close()


@pytest.fixture(scope="module")
def release(install, database, s3):
    url = database.url_for_a_pod(database.new_database())
    values = {"replicas": 2, "warmPool": {"enabled": True}, "database": {"url": url}}
    values["env"] = [{"name": name, "value": value} for name, value in s3.env.items()]
    with install(
        values | {"config": {"storage": s3.new_settings(), "egress": {"hosts": {"a.test": NODE}}}}
    ) as installed:
        yield installed


@pytest.fixture
def replicas(release):
    pair = [Replica(release, pod) for pod in release.hosts()]
    eventually(lambda: all(replica.answers() for replica in pair), 60)
    yield pair
    eventually(release.answers)
    release.stop()


def test_a_snapshot_starts_a_pod_through_another_replica(replicas):
    first, second = replicas
    run = first.create(save="work")
    described = run.sh(ODD_TREE + DESCRIBE)
    snapshot = saved(Run(second, run.created))
    resumed = start_from(second, "work")
    assert (resumed.created["from"], resumed.sh(DESCRIBE)) == (snapshot["id"], described)
    resumed.request("DELETE")


def test_any_replica_serves_any_call_and_any_sandbox(release, replicas):
    first, second = replicas
    full(first)
    run = Run(second, first.create().created)
    data = bytes(range(256)) * 40_000
    run.request("PUT", "/files/data", data)
    assert run.request("GET", "/files/data").body == data
    assert run.get(run.prompt("wc -c <data") + "?wait=true")["text"] == f"{len(data)}\n"
    assert run.request("PATCH", body={"allow": ["a.test"]}).json["allow"] == [{"host": "a.test"}]
    assert run.get()["usage"]["memory_peak"] > 0
    serve_inside(run, "-c", ECHO)
    with open_websocket(run) as stream:
        assert [exchange(stream, 0x82, text)[1] for text in (b"one", b"")] == [b"one", b"3"]
    for replica in replicas:
        assert ask(run, URL=f"http://{replica.pod['status']['podIP']}:7810/run", no_proxy="*")["id"] == run.id
    run.request("DELETE")
    run.reaches("deleted")


def test_a_host_is_asked_about_once_whichever_replicas_hold_its_connections(replicas):
    run = Run(replicas[1], replicas[0].create(ask_hosts=True).created)
    fetch = "curl -s -w %{{http_code}} -o /dev/null --noproxy '' -x http://{}:7810 http://a.test/"
    processes = [run.spawn(fetch.format(replica.pod["status"]["podIP"])) for replica in replicas]
    eventually(lambda: len(run.events("egress.asked")) == 2)
    [approval] = eventually(lambda: run.get("/approvals")["items"])
    run.post(f"/approvals/{approval['approval']}", {"decision": "deny"})
    for process in processes:
        run.get(process + "?wait=true")
        assert run.request("GET", process + "/stdout").body == b"403"
    assert len(run.events("approval.requested")) == 1


def test_every_replica_can_unseal_a_runs_own_credential(replicas, certificates):
    beyond = OnTheNode(certificates)
    run = Run(replicas[1], replicas[0].create().created)

    def token_sent_by(replica):
        proxy = f"http://{replica.pod['status']['podIP']}:7810"
        answer = run.sh(f"curl -s --noproxy '' -x {proxy} http://{beyond.host}/")
        return answer == "hello" and beyond.requests[-1].headers["Authorization"]

    with beyond.origin:
        for token in ("first-token-4d1e", "second-token-77ab"):
            own = {"name": "user", "hosts": [beyond.host], "value": token, "plain_http": True}
            run.request("PATCH", body={"credentials": [own]})
            eventually(lambda token=token: list(map(token_sent_by, replicas)) == [token, token])
        beyond.origin.shutdown()
    run.request("DELETE")


def test_twenty_claims_at_once_through_two_hosts(replicas):
    for replica in replicas:
        full(replica)
    with ThreadPoolExecutor(20) as threads:
        runs = list(threads.map(lambda index: replicas[index % 2].create(), range(20)))
    assert len({run.sandbox for run in runs}) == len({run.created["sandbox"]["address"] for run in runs}) == 20
    assert [run.created["source"] for run in runs].count("pool") >= 6
    assert [ask(run)["id"] for run in runs] == [run.id for run in runs]


def test_killing_a_replica_in_a_turn_loses_no_run_and_no_event(release, replicas):
    first, second = replicas
    run = first.create(env={"GIVEN": "at the start"})
    deadline = run.request("PATCH", body={"limits": {"deadline": "2h"}}).json["expires_at"]
    waiting = run.spawn("read line; exit 7")
    turn = run.prompt("echo kept >file; while :; do echo more; sleep 0.05; done")
    eventually(lambda: len(run.events("message.delta")) > 3)
    acknowledged = run.events()
    release.signal(first.pod, signal.SIGKILL)

    run.server = second
    assert run.sh("cat file; echo $GIVEN") == "kept\nat the start\n", "a call waits for the takeover"
    assert run.events()[: len(acknowledged)] == acknowledged
    assert (run.get(turn)["status"], len(run.events("run.taken_over"))) == ("interrupted", 1)
    assert "sleep" not in run.sh("cat /proc/*/comm 2>&1 || true")
    assert (run.get()["expires_at"], ask(run)["id"]) == (deadline, run.id)
    run.request("POST", waiting + "/stdin", b"\n")
    eventually(lambda: 7 in [event["data"]["exit_code"] for event in run.events("command.finished")])


def test_a_restart_of_postgresql_loses_nothing(release, replicas, database):
    runs = [replica.create() for replica in replicas]
    for run in runs:
        run.sh("echo kept >file")
    counting = [run.prompt("for n in $(seq 30); do echo $n; sleep 0.1; done") for run in runs]
    waiting = [run.prompt("echo next") for run in runs]
    before = [eventually(lambda run=run: run.events("message.delta")) and run.events() for run in runs]
    restarts = [pod["status"]["containerStatuses"][0]["restartCount"] for pod in release.hosts()]
    database.stop()
    try:
        replicas[0].get("/readyz", status=503)
        time.sleep(6)  # Longer than a host's lease.
    finally:
        database.start()
    eventually(lambda: all(replica.answers() for replica in replicas))
    time.sleep(6)
    for run, events, *turns in zip(runs, before, counting, waiting, strict=True):
        assert run.events()[: len(events)] == events
        assert [run.get(turn + "?wait=true")["status"] for turn in turns] == ["succeeded"] * 2
        said = "".join(event["data"]["text"] for event in run.events("message.delta")).split()
        assert list(dict.fromkeys(said)) == [*map(str, range(1, 31)), "next"]
        assert (run.sh("cat file"), ask(run)["id"]) == ("kept\n", run.id)
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in release.hosts()] == restarts


def test_an_upgrade_keeps_the_runs_and_the_keys(release, replicas):
    runs = [Run(release, replica.create().created) for replica in replicas]
    waiting = runs[0].spawn("read line; exit 7")
    release.upgrade({"warmPool": {"enabled": False}})
    assert {pod["metadata"]["uid"] for pod in release.hosts()}.isdisjoint(r.pod["metadata"]["uid"] for r in replicas)
    runs[0].request("POST", waiting + "/stdin", b"\n")
    assert runs[0].get(waiting + "?wait=true")["exit_code"] == 7
    assert [event["data"]["exit_code"] for event in runs[0].events("command.finished")] == [7]
    assert [ask(run)["id"] for run in runs] == [run.id for run in runs]
    eventually(lambda: len(kube.items("pods", release.namespace)) == 2, 60)
