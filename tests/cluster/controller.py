"""Stands in for the agent-sandbox controller, on the real API server, after installing its four CRDs.

The CRDs come from the folder in SANDMOAT_TEST_CRDS, or else are minimal ones. It has the controller's defaults that
sandmoat must turn off: a NetworkPolicy that opens the internet, and a pool that goes on handing out stale Sandboxes.
"""

import contextlib
import os
import secrets
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import kube
import yaml
from kube import Object

KINDS = {
    "sandboxes": "Sandbox",
    "sandboxclaims": "SandboxClaim",
    "sandboxtemplates": "SandboxTemplate",
    "sandboxwarmpools": "SandboxWarmPool",
}


def minimal_crd(plural: str) -> Object:
    group, version = kube.GROUPS[plural].split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    names = {"plural": plural, "kind": KINDS[plural]}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [served]}
    return {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}


def install_crds() -> None:
    if folder := os.environ.get("SANDMOAT_TEST_CRDS"):
        crds = [yaml.load(file.read_text(), yaml.CSafeLoader) for file in Path(folder).glob("*.yaml")]
    else:
        crds = [minimal_crd(plural) for plural in KINDS]
    assert len(crds) == len(KINDS), f"{folder} must have the four CRDs"
    for crd in crds:
        # The older version needs a webhook that is not here.
        crd["spec"].pop("conversion", None)
        crd["spec"]["versions"] = [version for version in crd["spec"]["versions"] if version["name"] == "v1beta1"]
        if not kube.get("customresourcedefinitions", "", crd["metadata"]["name"]):
            kube.create("customresourcedefinitions", "", crd)


def place(thing: Object) -> tuple[str, str]:
    return thing["metadata"]["namespace"], thing["metadata"]["name"]


def owned_by(owner: Object) -> Object:
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return {"ownerReferences": [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]}


def sandboxes_of(owner: Object) -> list[Object]:
    found = kube.items("sandboxes", place(owner)[0])
    return [one for one in found if one["metadata"]["ownerReferences"][0]["uid"] == owner["metadata"]["uid"]]


def template_of(pool: Object) -> Object:
    return kube.call("GET", kube.path("sandboxtemplates", place(pool)[0], pool["spec"]["sandboxTemplateRef"]["name"]))


def make_sandbox(name: str, template: Object, owner: Object) -> Object:
    kind = {"apiVersion": kube.GROUPS["sandboxes"], "kind": "Sandbox"}
    body = {"metadata": {"name": name} | owned_by(owner), "spec": {"podTemplate": template["spec"]["podTemplate"]}}
    return kube.create("sandboxes", place(owner)[0], kind | body)


def usable(pool: Object) -> list[Object]:
    members = sandboxes_of(pool)
    if pool["spec"].get("updateStrategy", {}).get("type") != "Recreate":
        return members
    current = template_of(pool)["spec"]["podTemplate"]["spec"]
    for stale in [one for one in members if one["spec"]["podTemplate"]["spec"] != current]:
        kube.delete("sandboxes", *place(stale))
        members.remove(stale)
    return members


def keep_template(template: Object) -> None:
    if template["spec"].get("networkPolicyManagement") != "Unmanaged":
        spec = {"podSelector": {}, "egress": [{"to": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]}]}
        namespace, name = place(template)
        kube.create("networkpolicies", namespace, {"metadata": {"name": f"{name}-network-policy"}, "spec": spec})


def keep_claim(claim: Object) -> None:
    if "status" in kube.call("GET", kube.path("sandboxclaims", *place(claim))):
        return
    pool = kube.call("GET", kube.path("sandboxwarmpools", place(claim)[0], claim["spec"]["warmPoolRef"]["name"]))
    if warm := usable(pool):
        sandbox = kube.patch("sandboxes", *place(warm[0]), {"metadata": owned_by(claim)})
    else:
        sandbox = make_sandbox(place(claim)[1], template_of(pool), claim)
    status = {"status": {"sandbox": {"name": place(sandbox)[1]}}}
    kube.call("PATCH", kube.path("sandboxclaims", *place(claim)) + "/status", status)


def keep_pool(pool: Object) -> None:
    for _ in range(pool["spec"]["replicas"] - len(usable(pool))):
        make_sandbox(f"{place(pool)[1]}-{secrets.token_hex(3)}", template_of(pool), pool)


def keep_sandbox(sandbox: Object) -> None:
    namespace, name = place(sandbox)
    if kube.get("pods", namespace, name) or not kube.get("sandboxes", namespace, name):
        return
    wanted = sandbox["spec"]["podTemplate"]
    try:
        metadata = wanted.get("metadata", {}) | {"name": name} | owned_by(sandbox)
        kube.create("pods", namespace, {"metadata": metadata, "spec": wanted["spec"]})
    except kube.Refused as error:
        ready = {"type": "Ready", "status": "False", "reason": "ReconcilerError", "message": str(error)}
        ready["lastTransitionTime"] = sandbox["metadata"]["creationTimestamp"]
        kube.call("PATCH", kube.path("sandboxes", namespace, name) + "/status", {"status": {"conditions": [ready]}})


def main() -> None:
    install_crds()
    if sys.argv[1:] == ["--crds-only"]:
        return
    changed = threading.Event()
    keepers: dict[str, Callable[[Object], None]] = {
        "sandboxtemplates": keep_template,
        "sandboxclaims": keep_claim,
        "sandboxwarmpools": keep_pool,
        "sandboxes": keep_sandbox,
    }
    sources = {plural: kube.follow(plural, changed) for plural in keepers}
    while True:
        changed.wait(1)
        changed.clear()
        for plural, keep in keepers.items():
            for thing in sources[plural]():
                with contextlib.suppress(kube.Refused):  # It is gone, or is there already.
                    keep(thing)


if __name__ == "__main__":
    main()
