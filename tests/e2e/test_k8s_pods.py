"""What k8s-runtime makes, and how a run ends when the cluster will not have it."""

import json
import shutil
import socket
import ssl
import subprocess

import kube
import pytest
from cluster import WithKubeconfig, pod_of
from support import NODE, ROOT, MiB, Run, eventually
from test_identity import ask, full, pooled, query, serve

pytestmark = pytest.mark.k8s

CONNECT = """
import socket, sys
for target in sys.argv[1:]:
    probe = socket.socket()
    probe.settimeout(0.5)
    print("open" if probe.connect_ex((target.split(":")[0], int(target.split(":")[1]))) == 0 else "shut")
"""


def reach(run, *targets):
    return run.post("/exec", {"argv": ["python3", "-c", CONNECT, *targets]})["stdout"].split()


def failure(server, status, **body):
    """The end reason and the message of a run that does not start, once it has left nothing behind."""
    problem = server.post("/v1/runs", body, status=status)
    return Run(server, server.get("/v1/runs/" + problem["run"])).reaches("deleted")["end_reason"], problem["detail"]


@pytest.mark.parametrize("pool", [False, True])
def test_the_boundaries_from_inside_a_pod(sandmoat, pool):
    server = serve(sandmoat, True, pool)
    run, neighbour = server.create(), server.create()
    pod = pod_of(sandmoat.namespace, run.sandbox)
    level = kube.get("namespaces", "", sandmoat.namespace)["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]
    assert level == "restricted"
    assert (
        kube.get("configmaps", sandmoat.namespace, run.sandbox)["metadata"]["uid"]
        == pod["metadata"]["ownerReferences"][0]["uid"]
    )
    assert all("sizeLimit" in volume["emptyDir"] for volume in pod["spec"]["volumes"] if "emptyDir" in volume)
    assert "smb_" not in json.dumps(pod) and "PRIVATE" not in json.dumps(pod)

    # No token, no service link and no name server but the guest. The sidecar's token is a JWT.
    assert "KUBERNETES" not in run.sh("env") and "sidecar" not in run.sh("cat /proc/[0-9]*/cmdline")
    search = r"grep -rlE 'eyJ[A-Za-z0-9_-]{20,}\.eyJ|sm[bc]_' /run /etc /.sandmoat* /tmp ~ /workspace; ls -d /identity"
    assert run.exec(search + " /var/run/secrets")["stdout"] == ""
    assert run.sh("cat /etc/resolv.conf") == "nameserver 127.0.0.53\n"

    # Nothing is writable but the volumes, not even the file for a container's last words.
    writable = (
        "cut -d ' ' -f 2 /proc/mounts | while read path; do test -w $path -a ! -c $path && echo $path; done; true"
    )
    volumes = {"/workspace", "/tmp", "/var/tmp", "/run", "/home/agent"}
    assert set(run.sh(writable).split()) == volumes | {"/dev/shm", "/dev/mqueue"}

    # The gateway and the broker, but not the canary, the API server, DNS, the kubelet, the host's API or a neighbour.
    port, next_door = sandmoat.runtime["port"], neighbour.created["sandbox"]["address"]
    neighbour.spawn("python3 -m http.server 8000")
    eventually(lambda: reach(neighbour, f"{next_door}:8000") == ["open"])
    shut = [f"{NODE}:{port + 2}", f"{NODE}:6443", "10.96.0.1:443", f"{NODE}:53", f"{NODE}:10250", f"{next_door}:8000"]
    for target in shut:
        socket.create_connection((target.split(":")[0], int(target.split(":")[1]))).close()
    assert reach(run, f"{NODE}:{port}", f"{NODE}:{port + 1}", *shut) == ["open"] * 2 + ["shut"] * len(shut)

    # The guest outlives every signal from inside, and the sidecar no longer listens.
    run.exec("for number in $(seq 64); do kill -$number 1; done; kill -9 -1")
    assert (reach(run, "127.0.0.1:7821"), ask(run)["id"]) == (["shut"], run.id)


def test_the_guest_admits_only_a_host(sandmoat, run):
    def answer(authority, name):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if authority:
            ca = sandmoat.state / f"ca/{authority}.pem"
            make = (
                f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x -CA {ca} -CAkey {ca}"
            )
            more = f"-addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE -keyout key -out certificate"
            subprocess.run([*make.split(), *more.split()], cwd=sandmoat.folder, check=True, capture_output=True)
            context.load_cert_chain(sandmoat.folder / "certificate", sandmoat.folder / "key")
        try:
            with context.wrap_socket(socket.create_connection((run.created["sandbox"]["address"], 7820), 30)) as link:
                link.sendall(b"\0\0\0\0\4")  # A ping.
                return len(link.recv(100)) > 0
        except (ssl.SSLError, ConnectionError):
            return False

    host, broker = "host.sandmoat.internal", "broker.sandmoat.internal"
    strangers = [(None, host), ("interception", host), ("control", broker)]
    assert [answer(*who) for who in [*strangers, ("control", host)]] == [False, False, False, True]


def test_the_next_host_takes_a_run_over_only_from_the_guest_that_was_pinned(sandmoat):
    first = sandmoat.serve()
    kept, swapped = first.create(), first.create()
    first.process.kill()
    first.process.wait()
    other_key = "(SELECT document ->> 'guest_key' FROM runs WHERE id = ?)"
    query(
        sandmoat,
        f"UPDATE runs SET document = json_set(document, '$.guest_key', {other_key}) WHERE id = ?",
        kept.id,
        swapped.id,
    )
    kept.server = swapped.server = sandmoat.serve()
    assert swapped.reaches("deleted")["end_reason"] == "host_lost"
    eventually(lambda: kept.events("run.taken_over"))
    assert ask(kept)["id"] == kept.id


def test_a_pooled_pod_with_another_owner_is_not_attested(sandmoat):
    server = serve(sandmoat, True, True)
    [name] = pooled(server)
    other = kube.create("configmaps", sandmoat.namespace, {"metadata": {"name": "other"}})["metadata"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": other["uid"], "controller": True}
    kube.patch("pods", sandmoat.namespace, name, {"metadata": {"ownerReferences": [owner]}})
    run = server.create()
    [rejection] = run.events("claim.rejected")
    assert (rejection["data"]["check"], run.created["source"]) == ("identity", "on_demand")
    assert "another owner" in rejection["data"]["detail"]


def test_any_image_will_do_and_placement_reaches_the_pod(sandmoat):
    name = sandmoat.namespace
    kube.create("runtimeclasses", "", {"metadata": {"name": name}, "handler": "runc"})
    server = sandmoat.serve(f"""
[templates.default]
image = "localhost/pause:local"
runtime_class = "{name}"
node_selector = {{ "kubernetes.io/hostname" = "node" }}
tolerations = [{{ key = "a", value = "b", effect = "NoExecute", seconds = 9 }}, {{ key = "c", operator = "Exists" }}]
""")
    run = server.create()
    assert "catatonit" in run.post("/exec", {"argv": ["/pause", "--version"]})["stdout"], "it has no other file"
    spec = pod_of(name, run.sandbox)["spec"]
    assert (spec["runtimeClassName"], spec["nodeSelector"]) == (name, {"kubernetes.io/hostname": "node"})
    assert spec["tolerations"][:2] == [
        {"key": "a", "operator": "Equal", "value": "b", "effect": "NoExecute", "tolerationSeconds": 9},
        {"key": "c", "operator": "Exists"},
    ]
    assert "podPidsLimit" in server.post("/v1/runs", {"limits": {"pids": 64}}, status=422)["detail"]


def test_a_pod_that_cannot_start_ends_its_run_with_the_reason(sandmoat):
    sandmoat.runtime["pull_policy"] = "Always"
    reason, detail = failure(sandmoat.serve(""), 502)
    assert (reason, "cannot be pulled" in detail) == ("image_unavailable", True)
    sandmoat.close()

    sandmoat.runtime["pull_policy"] = "IfNotPresent"
    server = sandmoat.serve("""
[templates.missing]
image = "localhost/missing:1"
[templates.elsewhere]
node_selector = { gpu = "yes" }
[templates.hardened]
runtime_class = "missing"
""")
    reason, detail = failure(server, 502, template="missing")
    assert (reason, "localhost/missing:1 cannot be pulled" in detail) == ("image_unavailable", True)
    reason, detail = failure(server, 503, template="elsewhere")
    assert (reason, "node affinity/selector" in detail) == ("unschedulable", True)
    reason, detail = failure(server, 502, template="hardened")
    assert (reason, 'RuntimeClass "missing" not found' in detail) == ("start_failed", True)
    kube.create("resourcequotas", sandmoat.namespace, {"metadata": {"name": "tight"}, "spec": {"hard": {"pods": "0"}}})
    eventually(lambda: kube.get("resourcequotas", sandmoat.namespace, "tight")["status"])
    reason, detail = failure(server, 429)
    assert (reason, "exceeded quota: tight" in detail) == ("quota_refused", True)
    assert (
        kube.items("pods", sandmoat.namespace) == kube.items("configmaps", sandmoat.namespace, "sandmoat/sandbox") == []
    )


def test_a_pod_that_is_stopped_ends_its_run_with_the_reason(sandmoat, server):
    drained, deleted, filled = server.create(), server.create(), server.create(limits={"disk": "8MiB"})
    filled.sh("for folder in /workspace /tmp ~; do head -c 3M /dev/zero >$folder/f; done")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": drained.sandbox}}
    kube.call("POST", kube.path("pods", sandmoat.namespace, drained.sandbox) + "/eviction", eviction)
    kube.delete("pods", sandmoat.namespace, deleted.sandbox)
    assert [run.reaches("deleted")["end_reason"] for run in (drained, deleted)] == ["evicted", "sandbox_lost"]

    hog = "python3 -c \"b'x' * (200 << 20)\""
    for script in (hog, f"{hog}; sleep 600"):
        result = sandmoat.sh(script, "--memory", "64MiB", "--server", server.url, status=137)
        assert "memory limit of 64MiB" in result.err and "--memory" in result.err
        assert server.get("/v1/runs")["items"][0]["end_reason"] == "out_of_memory"

    ended = eventually(lambda: (now := filled.get())["end_reason"] and now, 90)
    assert (ended["end_reason"], "exceeds the limit" in ended["end_detail"]) == ("evicted", True)


def test_limits_change_in_place(sandmoat, server):
    run = server.create(limits={"memory": "64MiB"})
    before = pod_of(sandmoat.namespace, run.sandbox)["status"]["containerStatuses"][0]["containerID"]
    run.request("PATCH", body={"limits": {"memory": "256MiB", "cpu": "500m"}})
    assert run.sh("cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us") == "50000\n"
    holder = run.spawn("python3 -uc \"import time; x = b'x' * (100 << 20); print(); time.sleep(600)\"")
    eventually(lambda: run.get(holder)["stdout_bytes"])
    assert pod_of(sandmoat.namespace, run.sandbox)["status"]["containerStatuses"][0]["containerID"] == before

    for limits in ({"cpu": 1000}, {"memory": "64MiB"}):
        assert "cannot be resized" in run.request("PATCH", body={"limits": limits}, status=409).json["detail"]
    assert (run.get(holder)["running"], run.get()["limits"]["memory"]) == (True, 256 * MiB)
    agent = pod_of(sandmoat.namespace, run.sandbox)["spec"]["containers"][0]
    assert agent["resources"]["limits"] == {"cpu": "500m", "memory": str(256 * MiB)}


def test_a_project_has_a_namespace_with_its_quota_and_its_longest_deadline(sandmoat, server):
    project = "p" * 63
    body = {"id": project, "quota": {"runs": 3, "memory": "4GiB"}, "ceiling": {"limits": {"deadline": "2h"}}}
    server.post("/v1/projects", body)
    run = server.create(project=project)
    namespace = next(
        n for s in kube.items("namespaces") if (n := s["metadata"]["name"]).startswith(sandmoat.prefixes[0])
    )
    assert kube.get("resourcequotas", namespace, "sandmoat")["spec"]["hard"] == {
        "pods": "6",
        "limits.memory": str((2 * 4096 + 6 * 32) * MiB),
        "services": "0",
        "persistentvolumeclaims": "0",
    }
    assert 7200 < pod_of(namespace, run.sandbox)["spec"]["activeDeadlineSeconds"] <= 7320
    server.request("PATCH", f"/v1/projects/{project}", {"ceiling": {"limits": {"deadline": "4h"}}})
    run.request("PATCH", body={"limits": {"deadline": "110m"}})
    assert "when it started" in run.request("PATCH", body={"limits": {"deadline": "3h"}}, status=422).json["detail"]


def test_a_policy_that_opens_more_refuses_the_run_and_ours_is_mended(sandmoat):
    server = serve(sandmoat, False, True)
    ours = kube.get("networkpolicies", sandmoat.namespace, "sandmoat")["spec"]

    def add(name, **rules):
        spec = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]} | rules
        kube.create("networkpolicies", sandmoat.namespace, {"metadata": {"name": name}, "spec": spec})

    add("default-deny")
    assert server.create().created["source"] == "pool"
    full(server)
    for rules in ({"egress": [{"ports": [{"port": 53, "protocol": "UDP"}]}]}, {"ingress": [{}]}):
        add("opening", **rules)
        reason, detail = failure(server, 409)
        assert (reason, "NetworkPolicy opening" in detail) == ("foreign_policy", True)
        kube.delete("networkpolicies", sandmoat.namespace, "opening")

    kube.patch("networkpolicies", sandmoat.namespace, "sandmoat", {"spec": {"egress": [{}]}})
    assert reach(server.create(), f"{NODE}:6443") == ["shut"]
    assert kube.get("networkpolicies", sandmoat.namespace, "sandmoat")["spec"] == ours

    # Also when no run is made.
    full(server)
    kube.delete("networkpolicies", sandmoat.namespace, "sandmoat")
    assert eventually(lambda: kube.get("networkpolicies", sandmoat.namespace, "sandmoat"))["spec"] == ours
    assert "is put back" in server.log


def test_a_host_with_another_store_touches_nothing(sandmoat, run, tmp_path):
    (tmp_path / "stranger").mkdir()
    stranger = WithKubeconfig(tmp_path / "stranger")
    stranger.runtime["namespace_prefix"] = sandmoat.runtime["namespace_prefix"]
    stranger.configure("")
    assert "another installation's" in stranger.fails("run", "--", "true")
    stranger.runtime["port"] = sandmoat.runtime["port"]
    stranger.configure("")
    assert "a host with another store" in stranger.fails("run", "--", "true")
    assert run.sh("echo fine") == "fine\n"


def test_an_unenforced_network_is_refused_to_an_embedded_run_too(sandmoat):
    sandmoat.use_prefix("unenforced")
    assert "not enforced" in sandmoat.fails("run", "--", "true")
    script = f"python3 -c '{CONNECT}' {NODE}:6443"
    assert sandmoat.sh(script, "--accept", "unenforced-network").out == "open\n", "the refusal was right"


def test_the_example_file_works(sandmoat):
    keys = ("role", "service_account", "namespace_prefix")
    table = "[plugin.k8s-runtime]\n"
    as_the_chart = table + "".join(f'{key} = "{sandmoat.runtime[key]}"\n' for key in keys)
    example = (ROOT / "conf/kubernetes.toml").read_text()
    (sandmoat.folder / "kubernetes.toml").write_text(example.replace(table, as_the_chart))
    shutil.copy(sandmoat.runtime["kubeconfig"], sandmoat.folder / "kubeconfig")
    assert sandmoat.sh("echo ok", "--config", "kubernetes.toml").out == "ok\n"
    assert "--deadline" in sandmoat.sh("true", "--config", "kubernetes.toml", "--deadline", "200ms", status=124).err
    assert "pids" not in sandmoat("show", sandmoat.json("ls")["items"][0]["id"]).out


def test_the_runtime_passes_its_conformance_suite(sandmoat):
    process = sandmoat.start("plugins", "check", "k8s-runtime")
    out, err = (text.decode() for text in process.communicate(timeout=900))
    assert (process.returncode, out.splitlines()[-1:]) == (0, ["k8s-runtime kept all 24 promises"]), out + err
