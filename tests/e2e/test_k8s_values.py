"""What the real Helm renders from the chart's values. Only the last test installs it."""

import json
import subprocess
import tomllib

import kube
import pytest
import yaml
from cluster import HOST_IMAGE, merged
from manual import blocks_of
from support import ROOT

pytestmark = pytest.mark.k8s
REQUIRED = {"images": {"host": "h", "sandbox": "s"}, "database": {"url": "postgresql://d"}}
SELECTOR = {"app.kubernetes.io/name": "sandmoat", "app.kubernetes.io/instance": "moat"}
MONITOR = {"enabled": True, "keySecret": {"name": "scraper"}}


def helm_template(values):
    command = ["helm", "template", "moat", ROOT / "deploy/chart", "--namespace", "space", "-f", "-"]
    return subprocess.run(command, input=json.dumps(merged(REQUIRED, values)), capture_output=True, text=True)


def render(values):
    """The first object of each kind."""
    done = helm_template(values)
    assert done.returncode == 0, done.stderr
    return {item["kind"]: item for item in reversed(list(yaml.safe_load_all(done.stdout))) if item}


def pod_in(objects):
    return objects["Deployment"]["spec"]["template"]


def config_in(objects):
    return tomllib.loads(objects["ConfigMap"]["data"]["sandmoat.toml"])


def test_a_new_key_or_certificate_reaches_the_pods_and_replaces_none():
    # Each rendering makes new keys and certificates.
    before, after = render({}), render({"tls": {"hosts": ["moat.example"]}})
    assert before["Secret"]["data"] != after["Secret"]["data"] and pod_in(before) == pod_in(after)
    assert pod_in(before) != pod_in(render({"config": {"log": {"level": "debug"}}}))
    mounts = pod_in(before)["spec"]["containers"][0]["volumeMounts"]
    assert {"keys", "tls"} <= {mount["name"] for mount in mounts}
    assert [mount for mount in mounts if {"subPath", "subPathExpr"} & set(mount)] == []
    assert not {"Ingress", "ServiceMonitor"} & set(before) and "initContainers" not in pod_in(before)["spec"]


def test_the_pods_take_more_containers_and_labels_but_keep_their_selector():
    own = {"name": "agent", "image": "a", "securityContext": {"readOnlyRootFilesystem": False}}
    objects = render(
        {
            "initContainers": [{"name": "copy", "image": "c"}],
            "sidecars": [own],
            "podLabels": {"team": "red", "number": "7", "empty": ""},
            "priorityClassName": "high",
            "serviceAccount": {"annotations": {"role": "arn"}},
        }
    )
    pod = pod_in(objects)
    [host] = pod["spec"]["containers"]
    assert pod["spec"]["initContainers"] == [
        {"name": "copy", "image": "c", "securityContext": host["securityContext"]},
        own | {"restartPolicy": "Always"},
    ]
    assert host["securityContext"]["readOnlyRootFilesystem"] and pod["spec"]["priorityClassName"] == "high"
    assert pod["metadata"]["labels"] == SELECTOR | {"team": "red", "number": "7", "empty": ""}
    assert (
        objects["Deployment"]["spec"]["selector"]["matchLabels"] == objects["Service"]["spec"]["selector"] == SELECTOR
    )
    assert objects["ServiceAccount"]["metadata"]["annotations"] == {"role": "arn"}


def test_the_ingress_and_the_monitor_lead_to_the_api_over_tls():
    ingress = {"enabled": True, "className": "edge", "host": "moat.example", "tlsSecret": "public"}
    objects = render({"ingress": ingress, "serviceMonitor": MONITOR | {"interval": "1m", "labels": {"release": "p"}}})
    backend = {"service": {"name": "moat", "port": {"name": "api"}}}
    assert objects["Ingress"]["spec"] == {
        "ingressClassName": "edge",
        "tls": [{"hosts": ["moat.example"], "secretName": "public"}],
        "rules": [
            {"host": "moat.example", "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}
        ],
    }
    monitor = objects["ServiceMonitor"]
    assert monitor["spec"]["selector"]["matchLabels"] == objects["Service"]["metadata"]["labels"]
    assert monitor["metadata"]["labels"] == SELECTOR | {"release": "p"}
    assert monitor["spec"]["endpoints"] == [
        {
            "port": objects["Service"]["spec"]["ports"][0]["name"],
            "path": "/metrics",
            "scheme": "https",
            "interval": "1m",
            "authorization": {"type": "Bearer", "credentials": {"name": "scraper", "key": "key"}},
            "tlsConfig": {"serverName": "moat.space.svc", "ca": {"secret": {"name": "moat-tls", "key": "ca.crt"}}},
        }
    ]
    trust = {"serverName": "moat.example", "ca": {"configMap": {"name": "roots", "key": "pem"}}}
    monitor = render({"serviceMonitor": MONITOR | {"tlsConfig": trust}})["ServiceMonitor"]
    assert monitor["spec"]["endpoints"][0]["tlsConfig"] == trust


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"podLabels": {"app.kubernetes.io/name": "other"}}, "podLabels cannot set app.kubernetes.io/name"),
        ({"podLabels": {"app.kubernetes.io/instance": ""}}, "podLabels cannot set app.kubernetes.io/instance"),
        ({"podLabels": {"number": 7}}, "podLabels"),
        ({"sidecars": [{"name": "host", "image": "a"}]}, "sidecars"),
        ({"ingress": {"enabled": True}}, "ingress.host is required"),
        ({"serviceMonitor": {"enabled": True}}, "--role metrics"),
        (
            {"serviceMonitor": MONITOR | {"keySecret": {"name": "moat-keys", "key": "admin.key"}}},
            "not be the admin key",
        ),
    ],
)
def test_values_that_would_break_or_weaken_the_release_are_refused(values, cause):
    done = helm_template(values)
    assert done.returncode != 0 and cause in done.stderr, done.stderr


def test_config_carries_lists_of_plugins_lists_of_tables_and_references_to_secrets():
    plugins = {
        "auth": ["auth-oidc"],
        "secrets": ["secrets-vault"],
        "policies": ["policy-webhook", {"path": "/plugins/rules.so", "sha256": "0" * 64}],
        "sinks": ["sink-webhook"],
        "epoch_store": "/plugins/redis-epochs.so",
    }
    rules = [{"claim": "groups", "value": 'the "red" <team>', "projects": ["red"]}, {"claim": "sub", "projects": []}]
    tables = {"auth-oidc": {"rules": rules}, "redis-epochs": {"port": 6379}}
    credentials = {"git": {"value": {"from": "secrets-vault", "path": "secret/git", "field": "token"}}}
    config = config_in(render({"config": {"plugins": plugins, "plugin": tables, "credentials": credentials}}))
    assert config["plugins"] == {"runtime": "k8s-runtime", "store": "postgres-store", "services": []} | plugins
    assert {name: config["plugin"][name] for name in tables} == tables and config["credentials"] == credentials
    assert isinstance(config["plugin"]["redis-epochs"]["port"], int)


def test_the_values_in_the_guide_render():
    blocks = [block for block in blocks_of("docs/guides/deploy-on-kubernetes.md") if block.language == "yaml"]
    assert blocks
    for block in blocks:
        values = yaml.safe_load(block.text)
        config = config_in(render(values))
        assert merged(config, values.get("config", {})) == config, block.heading


def test_a_release_has_a_plugin_from_an_init_container_a_sidecar_a_token_and_an_ingress(install):
    plugins, identity = {"name": "plugins", "mountPath": "/plugins"}, {"name": "identity", "mountPath": "/run/identity"}
    copy = ["cp", "/usr/local/lib/sandmoat/plugins/harness-shell.so", "/plugins/copied.so"]
    # The sidecar's probe passes only once it has written its file, and the host does not start before that.
    sidecar = {"name": "writer", "image": HOST_IMAGE, "volumeMounts": [plugins]}
    sidecar["command"] = ["sh", "-c", "trap exit TERM; echo from-the-sidecar >/plugins/secret; sleep 3600 & wait"]
    sidecar["startupProbe"] = {"exec": {"command": ["test", "-s", "/plugins/secret"]}, "periodSeconds": 1}
    sidecar["startupProbe"]["failureThreshold"] = 60
    token = {"serviceAccountToken": {"path": "token", "audience": "vault", "expirationSeconds": 600}}
    values = {
        "initContainers": [{"name": "copy", "image": HOST_IMAGE, "command": copy, "volumeMounts": [plugins]}],
        "sidecars": [sidecar],
        "volumes": [{"name": "plugins", "emptyDir": {}}, {"name": "identity", "projected": {"sources": [token]}}],
        "volumeMounts": [plugins | {"readOnly": True}, identity],
        "podLabels": {"team": "red"},
        "priorityClassName": "system-cluster-critical",
        "serviceAccount": {"annotations": {"example.com/role": "moat"}},
        "ingress": {"enabled": True, "className": "edge", "host": "moat.example", "tlsSecret": "public"},
        "config": {
            "plugins": {"harness": "copied"},
            "plugin": {"copied": {"use": "/plugins/copied.so"}},
            "credentials": {"written": {"hosts": ["a.test"], "value": {"file": "/plugins/secret"}}},
        },
    }
    with install(values) as release:
        run = release.create(credentials=["written"])
        assert (run.created["harness"], run.get(run.prompt("echo 42") + "?wait=true")["text"]) == ("copied", "42\n")
        [pod] = release.hosts()
        assert (pod["metadata"]["labels"]["team"], pod["spec"]["priority"]) == ("red", 2_000_000_000)
        assert [list(one["state"]) for one in pod["status"]["initContainerStatuses"]] == [["terminated"], ["running"]]
        shown = release.kubectl("exec", f"deployment/{release.name}", "--", "cat", "/run/identity/token")
        review = {"spec": {"token": shown, "audiences": ["vault"]}}
        user = kube.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)["status"]["user"]
        assert user["username"] == f"system:serviceaccount:{release.name}:{release.name}"
        account = kube.get("serviceaccounts", release.name, release.name)
        assert account["metadata"]["annotations"]["example.com/role"] == "moat"
        ingress = json.loads(release.kubectl("get", "ingress", release.name, "--output=json"))
        rendered = json.dumps(render(values)["Ingress"]["spec"]).replace('"moat"', json.dumps(release.name))
        assert ingress["spec"] == json.loads(rendered), "the cluster must know every field"
