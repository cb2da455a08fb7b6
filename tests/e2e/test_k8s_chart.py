"""The Helm chart, with the host as a Pod."""

import base64
import json
import re
import signal
import ssl
import subprocess
import threading
import time

import kube
import pytest
from cluster import Replica, WithRelease, pod_of
from outside import SECRET, Handler, Origin, curl
from scripted_model import bash, provide, script
from support import NODE, ROOT, eventually
from test_identity import ask, full
from test_k8s_pods import reach

pytestmark = pytest.mark.k8s


class OnTheNode:
    """A server outside the cluster's Pods, at `a.test`."""

    def __init__(self, certificates):
        self.requests, self.routes = [], {}
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificates / "good.pem", certificates / "good.key")
        self.origin = Origin((NODE, 0), Handler)
        self.origin.outside = self
        self.host = f"a.test:{self.origin.server_port}"
        threading.Thread(target=self.origin.serve_forever, args=[0.01], daemon=True).start()


@pytest.fixture
def beyond(certificates):
    world = OnTheNode(certificates)
    yield world
    world.origin.shutdown()
    world.origin.server_close()


@pytest.mark.every_mode
def test_a_run_is_served_as_its_mode_says(mode, server):
    identity, pool = "identity" in mode, "pool" in mode
    full(server)
    run = server.create(task="a task, in words", agent="a", env={"LATE": "bound"})
    assert (run.created["source"], run.created["degraded"]) == ("pool" if pool else "on_demand", [])
    assert run.states() == ["bound" if pool else "on_demand", *(["identity_live"] if identity else []), "ready"]
    who = ask(run)
    assert (who["id"], who["sandbox"]) == (run.id, run.created["sandbox"])
    assert who["identity"] == ("attested" if identity else "key")
    turn = run.get(run.prompt("echo $LATE ${SANDMOAT_RUN_KEY:+key}") + "?wait=true")
    assert turn["text"] == ("bound\n" if identity else "bound key\n")
    assert curl(run, "http://a.test/")[0] == 403

    pod = pod_of(server.namespace, run.sandbox)
    assert (pod["metadata"]["labels"]["sandmoat/run"], pod["status"]["podIP"]) == (run.id, who["sandbox"]["address"])
    assert pod["metadata"]["annotations"]["sandmoat/task"] == "a task, in words"
    assert 48 * 3600 < pod["spec"]["activeDeadlineSeconds"] < 49 * 3600
    run.request("DELETE")
    run.reaches("deleted")
    assert (
        kube.get("pods", server.namespace, run.sandbox) is kube.get("configmaps", server.namespace, run.sandbox) is None
    )


def test_opencode_works_through_the_gateway_and_is_taken_over(install, beyond, certificates, tmp_path):
    provide(beyond)
    with install({"replicas": 0}) as release:
        files = {"ca.pem": (certificates / "ca.pem").read_text(), "TOKEN": SECRET}
        kube.create("secrets", release.name, {"metadata": {"name": "outside"}, "stringData": files})
        model = {"api": "anthropic", "url": f"https://{beyond.host}", "model": "scripted", "key": {"env": "TOKEN"}}
        config = {
            "plugins": {"harness": "harness-opencode"},
            "egress": {"ca_files": ["/outside/ca.pem"], "hosts": {"a.test": NODE}},
            "models": {"default": model},
            "credentials": {"token": {"hosts": [beyond.host], "header": "X-Token", "value": {"env": "TOKEN"}}},
            "projects": {"red": {"quota": {"tokens_per_day": 5_000_000}}},
        }
        release.upgrade(
            {
                "replicas": 1,
                "config": config,
                "env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "outside", "key": "TOKEN"}}}],
                "volumes": [{"name": "outside", "secret": {"secretName": "outside"}}],
                "volumeMounts": [{"name": "outside", "mountPath": "/outside"}],
            }
        )
        prompt = script(bash(f"curl -s https://{beyond.host}/page >out/page; env"))
        user = WithRelease(tmp_path, release)
        result = user("agent", "--credential", "token", "--tool", "bash=allow", "--out", "results", prompt)
        assert ("HOME=/home/agent" in result.out, SECRET in result.out) == (True, False)
        assert (tmp_path / "results/page").read_text() == "hello"
        assert [r.headers["X-Token"] for r in beyond.requests if r.target == "/page"] == [SECRET]

        run = release.create()
        cut_off = run.prompt(script(bash("sleep 600")))
        eventually(lambda: "sleep" in run.exec("cat /proc/*/comm")["stdout"], 60)
        release.signal(release.hosts()[0], signal.SIGKILL)
        eventually(lambda: not release.answers())
        eventually(lambda: release.hosts()[0]["status"]["containerStatuses"][0]["restartCount"], 60)
        eventually(lambda: all(release.answers() for _ in range(100)), 60)  # The Service lags behind the Pod.
        eventually(lambda: run.events("run.taken_over"), 60)
        assert run.get(cut_off)["status"] == "interrupted"
        turn = run.get(run.prompt(script(bash("cat /proc/*/comm"))) + "?wait=true")
        assert (turn["status"], "opencode" in turn["text"], "sleep" in turn["text"]) == ("succeeded", True, False)
        assert run.get()["usage"]["output_tokens"] == 3 * 12


def test_a_cluster_that_enforces_no_policy_is_noticed(install):
    with install({"warmPool": {"enabled": True, "size": 1}}, start="unenforced") as release:
        problem = release.post("/v1/runs", status=422)
        assert "not enforced" in problem["detail"] and "unenforced-network" in problem["detail"]
        assert release.get("/v1/runs/" + problem["run"])["end_reason"] == "network_unenforced"
        assert "not enforced" in eventually(lambda: release.get("/v1/pools")["items"][0]["error"])
        states = eventually(lambda: release.get("/v1/events?type=pool.state")["items"])
        assert {event["data"]["state"] for event in states} == {"deleted"}

        release.upgrade({"accept": ["unenforced-network"]})
        full(release)
        runs = [release.create(), release.create(limits={"cpu": 0.5})]
        assert [(run.created["source"], run.created["degraded"]) for run in runs] == [
            ("pool", ["unenforced-network"]),
            ("on_demand", ["unenforced-network"]),
        ]
        assert "is accepted" in release.log


def test_a_deleted_policy_is_put_back_while_a_run_lives(install):
    with install({}) as release:
        run = release.create()
        ours = kube.get("networkpolicies", release.namespace, "sandmoat")["spec"]

        def is_put_back():
            return (kube.get("networkpolicies", release.namespace, "sandmoat") or {}).get("spec") == ours

        kube.delete("networkpolicies", release.namespace, "sandmoat")
        eventually(is_put_back)
        assert "answered 403" not in release.log

        # The host has no right to it without its RoleBinding, so it says so, and puts that back first.
        kube.delete("rolebindings", release.namespace, f"{release.name}.{release.name}.project")
        refusal = f"cannot restore the NetworkPolicy in {release.namespace}: Kubernetes answered 403"
        eventually(lambda: time.sleep(0.5) or refusal in release.log, 60)
        kube.patch("networkpolicies", release.namespace, "sandmoat", {"spec": {"egress": [{}]}})
        eventually(is_put_back)
        eventually(lambda: reach(run, "10.96.0.1:443") == ["shut"])


def test_the_host_has_only_the_rights_that_it_needs(install):
    login = base64.b64encode(b'{"auths": {}}').decode()
    values = {
        "images": {"pullSecrets": ["registry"]},
        "config": {"templates": {"default": {"pull_secrets": ["other"]}}},
    }
    with install(values) as release:
        for name in ("registry", "other"):
            secret = {"type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": login}}
            kube.create("secrets", release.name, {"metadata": {"name": name}} | secret)
        run = release.create()
        assert pod_of(release.namespace, run.sandbox)["spec"]["imagePullSecrets"] == [
            {"name": "registry"},
            {"name": "other"},
        ]
        assert [secret["data"] for secret in kube.items("secrets", release.namespace)] == [
            {".dockerconfigjson": login}
        ] * 2

        def as_host(method, target, body=None):
            try:
                kube.call(method, target, body, user=f"system:serviceaccount:{release.name}:{release.name}")
            except kube.Refused as refusal:
                return refusal.status
            return 200

        def binding(account):
            role = {"kind": "ClusterRole", "name": f"{release.name}.{release.name}.project"}
            subject = {"kind": "ServiceAccount", "name": account, "namespace": release.name}
            return {"metadata": {"name": "more"}, "roleRef": role, "subjects": [subject]}

        def namespace(name, level):
            labels = {"sandmoat/store": "x", "pod-security.kubernetes.io/enforce": level}
            return {"metadata": {"name": name, "labels": labels}}

        assert as_host("GET", kube.path("pods", release.namespace)) == 200
        assert as_host("POST", kube.path("namespaces"), namespace(release.name + "-new", "restricted")) == 200
        assert as_host("POST", kube.path("rolebindings", release.name + "-new"), binding(release.name)) == 200
        for method, target in [
            ("GET", kube.path("pods")),
            ("GET", kube.path("pods", release.name)),
            ("GET", kube.path("configmaps", "kube-system")),
            ("GET", kube.path("secrets", release.namespace)),
            ("GET", kube.path("secrets", release.name, release.name + "-keys")),
            ("POST", kube.path("pods", release.namespace, run.sandbox) + "/exec"),
            ("PATCH", kube.path("namespaces", "", release.namespace)),
        ]:
            assert as_host(method, target, None if method == "GET" else {}) == 403, target
        for target, body in [
            (kube.path("rolebindings", "kube-system"), binding(release.name)),
            (kube.path("rolebindings", release.name), binding(release.name)),
            (kube.path("rolebindings", release.namespace), binding("stranger")),
            (kube.path("namespaces"), namespace("elsewhere", "restricted")),
            (kube.path("namespaces"), namespace(release.name + "-open", "privileged")),
        ]:
            assert as_host("POST", target, body) == 422, body

        inside = release.kubectl(
            "exec", f"deployment/{release.name}", "--", "sh", "-c", "id -u; touch /x 2>&1; sandmoat ls"
        )
        assert inside.startswith("10000\n") and "Read-only" in inside and run.id in inside

        # A policy here that lets sandboxes in at the gateway alone would make any network look enforced.
        rule = {"ports": [{"port": 7800}, {"port": 7810}, {"port": 7811}]}
        hiding = {"metadata": {"name": "tight"}, "spec": {"podSelector": {}, "ingress": [rule]}}
        kube.create("networkpolicies", release.name, hiding)
        assert "tight" in release.post("/v1/runs", status=409)["detail"]
        kube.delete("networkpolicies", release.name, "tight")

        # The host's rights in a namespace go with it.
        kube.delete("namespaces", "", release.namespace)
        assert eventually(lambda: (now := run.get())["state"] == "deleted" and now, 90)["end_reason"] == "sandbox_lost"
        eventually(lambda: not kube.get("namespaces", "", release.namespace), 90)
        assert json.loads(release.create().sh("echo 1")) == 1


@pytest.mark.xdist_group("s3")
def test_replicas_share_a_drive_in_a_bucket(install, s3):
    config = {"plugins": {"services": ["drive"]}, "plugin": {"drive": s3.new_settings()}}
    env = [{"name": name, "value": value} for name, value in s3.env.items()]
    with install({"replicas": 2, "config": config, "env": env}) as release:
        release.create(drive="write").sh("for n in $(seq 30); do echo word$n >out/$n; done; rclone copy out drive:")
        for pod in release.hosts():
            found = Replica(release, pod).get("/v1/projects/default/drive/?search=word*&limit=100")
            assert (len(found["items"]), found["complete"]) == (30, True)
        assert release.create(drive="read").sh("rclone cat drive:17") == "word17\n"


def test_values_that_cannot_work_are_refused_before_anything_is_installed():
    usual = "images.host=h,images.sandbox=s,database.url=postgresql://d"
    for config, words in [
        ({"plugin": {"k8s-runtime": {"pull_secrets": ["a"]}}}, "set the value images.pullSecrets"),
        ({"plugin": {"k8s-runtime": {"port": 9000}}}, "port would not fit"),
        ({"templates": {"default": None}}, "a key with no value"),
        ({"plugins": {"services": ["drive"]}}, "would die with its Pod"),
        ({}, ""),
    ]:
        command = ["helm", "template", ROOT / "deploy/chart", "--set", usual, "-f", "-"]
        done = subprocess.run(command, input=json.dumps({"config": config}), capture_output=True, text=True)
        assert (done.returncode != 0, words in done.stderr) == (bool(words), True), done.stderr
    assert re.search(r'\["storage"\]\s+"enabled" = false', done.stdout), "snapshots must not die with a Pod"
