"""The mode agent-sandbox, through the chart, with the stand-in controller or the real one."""

import kube
import pytest
from cluster import pod_of
from support import MiB, eventually
from test_identity import ask, full, pooled
from test_k8s_pods import failure, reach

pytestmark = pytest.mark.k8s
KINDS = ("sandboxes", "sandboxclaims", "sandboxtemplates", "sandboxwarmpools")


def owners(namespace, thing):
    plurals = {"Sandbox": "sandboxes", "SandboxClaim": "sandboxclaims", "ConfigMap": "configmaps"}
    for owner in thing["metadata"].get("ownerReferences", []):
        yield owner["kind"]
        yield from owners(namespace, kube.get(plurals[owner["kind"]], namespace, owner["name"]))


def spare_pods(namespace):
    pods = kube.items("pods", namespace, "!sandmoat/sandbox")
    return [pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]]


def memory_of(pod):
    return pod["spec"]["containers"][0]["resources"]["limits"]["memory"]


@pytest.mark.parametrize("identity", [False, True])
def test_runs_from_claims_and_from_sandboxes(install, identity):
    values = {"mode": "agent-sandbox", "identity": {"enabled": identity}, "warmPool": {"enabled": True, "size": 1}}
    with install(values) as release:
        space = release.namespace
        full(release)
        [spare] = eventually(lambda: spare_pods(space))
        first = release.create()
        full(release)
        warm, cold = release.create(), release.create(limits={"memory": "256MiB"})
        assert [run.created["source"] for run in (first, warm, cold)] == ["pool", "pool", "on_demand"]
        assert pod_of(space, warm.sandbox)["metadata"]["name"] != warm.sandbox, "it came from the SandboxWarmPool"
        assert spare["metadata"]["uid"] in [pod_of(space, run.sandbox)["metadata"]["uid"] for run in (first, warm)]
        for run, chain in {warm: ["Sandbox", "SandboxClaim", "ConfigMap"], cold: ["Sandbox", "ConfigMap"]}.items():
            pod = pod_of(space, run.sandbox)
            assert (list(owners(space, pod)), "activeDeadlineSeconds" in pod["spec"]) == (chain, True)
            assert (ask(run)["id"], ask(run)["identity"]) == (run.id, "attested" if identity else "key")
            assert reach(run, "10.96.0.1:443") == ["shut"]
        assert warm.request("PATCH", body={"limits": {"memory": "3GiB"}}).json["limits"]["memory"] == 3072 * MiB
        assert [policy["metadata"]["name"] for policy in kube.items("networkpolicies", space)] == ["sandmoat"]

        # The controller would bring a deleted Pod back.
        kube.delete("pods", space, pod_of(space, cold.sandbox)["metadata"]["name"])
        assert cold.reaches("deleted")["end_reason"] == "sandbox_lost"
        first.request("DELETE")
        first.reaches("deleted")
        for name in (cold.sandbox, first.sandbox):
            selector = f"sandmoat/sandbox%3D{name}"
            eventually(
                lambda s=selector: not any(kube.items(kind, space, s) for kind in (*KINDS, "pods", "configmaps"))
            )

        # A new template replaces what is unclaimed, and another host takes over what is bound.
        release.upgrade({"config": {"templates": {"default": {"memory": "512MiB"}}}})
        full(release)
        limit = "cat /sys/fs/cgroup/memory/memory.limit_in_bytes"
        fresh = release.create()
        assert (fresh.created["source"], fresh.sh(limit), warm.sh(limit)) == (
            "pool",
            f"{512 * MiB}\n",
            f"{3072 * MiB}\n",
        )
        eventually(lambda: [memory_of(pod) for pod in spare_pods(space)] in (["512Mi"], [str(512 * MiB)]))

        if identity:
            # The core's checks decide: a Sandbox that its claim does not own is not attested.
            full(release)
            sandbox = pod_of(space, pooled(release)[-1])["metadata"]["ownerReferences"][0]["name"]
            other = kube.create("configmaps", space, {"metadata": {"name": "other"}})["metadata"]
            owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": other["uid"], "controller": True}
            kube.patch("sandboxes", space, sandbox, {"metadata": {"ownerReferences": [owner]}})
            assert "another owner" in release.create().events("claim.rejected")[0]["data"]["detail"]
        else:
            kube.create("resourcequotas", space, {"metadata": {"name": "tight"}, "spec": {"hard": {"pods": "0"}}})
            eventually(lambda: kube.get("resourcequotas", space, "tight")["status"])
            assert failure(release, 429, limits={"cpu": 0.5})[0] == "quota_refused"
