"""sandmoat on Kubernetes, in two ways: installed by its chart, or as a process of the test's with a kubeconfig."""

import base64
import functools
import http.client
import itertools
import json
import os
import re
import secrets
import ssl
import subprocess
import tomllib
from pathlib import Path

import kube
from support import NODE, ON_NODE, ROOT, VERSION, Api, Sandmoat, as_toml, eventually, proc

HOST_IMAGE = os.environ.get("SANDMOAT_TEST_HOST_IMAGE", f"localhost/sandmoat-host:{VERSION}")
SANDBOX_IMAGE = os.environ.get("SANDMOAT_TEST_SANDBOX_IMAGE", f"localhost/sandmoat-sandbox:{VERSION}")
SMALL_REQUESTS = {"cpu_request_percent": 1, "memory_request_percent": 1}  # One small node takes every test's Pods.
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
# They lie above the ports of Kubernetes' own programs, and below those that the kernel hands out.
ports = itertools.count(20_000 + WORKER * 2000, 3)


def merged(below, above):
    if not isinstance(below, dict) or not isinstance(above, dict):
        return above
    return below | {key: merged(below.get(key), value) for key, value in above.items()}


def namespaces_of(prefix):
    return [name for space in kube.items("namespaces") if (name := space["metadata"]["name"]).startswith(prefix)]


def pod_of(namespace, sandbox):
    [pod] = kube.items("pods", namespace, f"sandmoat/sandbox%3D{sandbox}")
    return pod


class Account:
    """The chart's ServiceAccount, with its roles and admission policy, for namespaces that begin with `start`."""

    def __init__(self, start):
        self.name = f"host-{secrets.token_hex(3)}"  # Of the release, its namespace and its account.
        self.user = f"system:serviceaccount:{self.name}:{self.name}"
        self.role = f"{self.name}.{self.name}.project"
        self.authority = Path(
            re.search(r"certificate-authority: ([^}]+)", Path(os.environ["KUBECONFIG"]).read_text())[1]
        )
        kube.create("namespaces", "", {"metadata": {"name": self.name}})
        values = f"images.host=h,images.sandbox=s,database.url=postgresql://d,namespacePrefix={start}-"
        render = ["helm", "template", self.name, ROOT / "deploy/chart", "--namespace", self.name, "--set", values]
        objects = subprocess.check_output([*render, "-s", "templates/rbac.yaml", "-s", "templates/admission.yaml"])
        create = ["kubectl", "--namespace", self.name, "create", "--validate=false", "-f", "-"]
        subprocess.run(create, input=objects, check=True, stdout=subprocess.DEVNULL)

    def token(self, **spec):
        target = kube.path("serviceaccounts", self.name, self.name) + "/token"
        return kube.call("POST", target, {"spec": {"expirationSeconds": 86_400} | spec})["status"]["token"]

    def kubeconfig(self, user, **cluster):
        real = {
            "server": f"https://{NODE}:6443",
            "certificate-authority-data": base64.b64encode(self.authority.read_bytes()).decode(),
        }
        return {
            "current-context": "ours",
            "contexts": [{"name": "ours", "context": {"cluster": "c", "user": "u", "namespace": self.name}}],
            "clusters": [{"name": "c", "cluster": real | cluster}],
            "users": [{"name": "u", "user": user}],
        }


account_for = functools.cache(Account)


class WithKubeconfig(Sandmoat):
    """Every configuration that a test gives is laid over one for k8s-runtime. The host has only the chart's rights."""

    def __init__(self, folder):
        super().__init__(folder)
        self.prefixes = []
        self.env["FAKE_NETWORK_SPARES"] = NODE.removesuffix("1")
        self.runtime = SMALL_REQUESTS | {
            "kubeconfig": str(self.home / "kubeconfig"),
            "address": NODE,
            "port": next(ports),
            "image": SANDBOX_IMAGE,
            "guest_image": HOST_IMAGE,
            "pull_policy": "IfNotPresent",
        }
        self.gateway, self.broker = (f"{NODE}:{self.runtime['port'] + step}" for step in (0, 1))
        self.use_prefix("test")

    def use_prefix(self, start):
        self.account = account_for(start)
        Path(self.runtime["kubeconfig"]).write_text(
            json.dumps(self.account.kubeconfig({"token": self.account.token()}))
        )
        self.runtime |= {"role": self.account.role, "service_account": self.account.name}
        self.prefixes.append(f"{start}-{secrets.token_hex(3)}-")
        self.runtime["namespace_prefix"] = self.prefixes[-1]
        self.namespace = self.prefixes[-1] + "default"
        self.configure("")

    def configure(self, text):
        usual = {"plugins": {"runtime": "k8s-runtime"}, "plugin": {"k8s-runtime": self.runtime}}
        whole = merged(usual, tomllib.loads(self.always + text))
        lines = []
        for key, value in whole.items():
            members = (
                {f"{key}.{json.dumps(name)}": value[name] for name in value}
                if isinstance(value, dict)
                else {key: value}
            )
            lines += [f"{name} = {as_toml(member)}\n" for name, member in members.items()]
        return super().configure("".join(lines).encode())

    def close(self):
        super().close()
        # Runs outlive their host here. Deleting a whole namespace would keep the small node busy for seconds.
        for namespace in itertools.chain(*map(namespaces_of, self.prefixes)):
            for plural in ("sandboxwarmpools", "sandboxclaims", "sandboxes", "pods"):
                kube.call("DELETE", kube.path(plural, namespace))


class Release(Api):
    """The chart, installed in a namespace that enforces Pod Security `restricted`."""

    def __init__(self, folder, database_url, values, start="chart"):
        self.folder = folder
        self.name = f"{start}-{secrets.token_hex(3)}"
        self.namespace = f"{self.name}-default"
        self.forwarder = self.url = None
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        kube.create("namespaces", "", {"metadata": {"name": self.name, "labels": labels}})
        self.values = {
            "replicas": 1,
            "images": {"host": HOST_IMAGE, "sandbox": SANDBOX_IMAGE},
            "database": {"url": database_url},
            "resources": {"requests": {"cpu": "10m"}},
            "config": {
                "plugin": {"k8s-runtime": SMALL_REQUESTS, "postgres-store": {"lease": "4s"}},
            },
        }
        if "storage" not in values.get("config", {}):
            self.values["config"]["storage"] = {"folder": "/state/kept"}  # It will do for a replica that stays.
        self.upgrade(values)
        self.key = self.secret("keys", "admin.key")
        self.ca_file = folder / f"{self.name}.crt"
        self.ca_file.write_text(self.secret("tls", "ca.crt"))
        self.url = f"https://{self.name}.{self.name}.svc.cluster.local" if ON_NODE else self.forward()
        eventually(lambda: not self.values["replicas"] or self.answers())

    def helm(self, *arguments, **options):
        done = subprocess.run(["helm", "--namespace", self.name, *arguments], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr

    def upgrade(self, values):
        """Returns when only the new Pods are left, and all are ready."""
        self.values = merged(self.values, values)
        self.helm("upgrade", "--install", self.name, ROOT / "deploy/chart", "-f", "-", input=json.dumps(self.values))
        status = self.kubectl("rollout", "status", "--timeout=100s", f"deployment/{self.name}")
        assert "successfully" in status, self.log
        eventually(lambda: len(self.hosts()) == self.values["replicas"], 60)
        if self.url and self.values["replicas"]:
            eventually(self.answers)

    def forward(self):
        command = ["kubectl", "--namespace", self.name, "port-forward", f"service/{self.name}", ":api"]
        with (log := self.folder / f"{self.name}.log").open("w") as output:
            self.forwarder = subprocess.Popen(command, stdout=output, stderr=output)
        return "https://" + eventually(lambda: re.search(r"127.0.0.1:\d+", log.read_text()))[0]

    def __enter__(self):
        return self

    def __exit__(self, failure, *details):
        if failure:
            print(self.log)
        self.uninstall()

    def signal(self, pod, number):
        """Sends a signal to a host, from its node."""
        own = f"/pod{pod['metadata']['uid']}/"
        pids = [pid for pid in os.listdir("/proc") if pid.isdigit() and own in proc(pid, "cgroup")]
        [host] = [pid for pid in pids if proc(pid, "cmdline") == "sandmoat\0serve\0"]
        os.kill(int(host), number)

    def kubectl(self, *arguments):
        return subprocess.run(["kubectl", "--namespace", self.name, *arguments], capture_output=True, text=True).stdout

    def secret(self, name, key):
        return base64.b64decode(kube.get("secrets", self.name, f"{self.name}-{name}")["data"][key]).decode()

    def hosts(self):
        return kube.items("pods", self.name)

    @property
    def log(self):
        return self.kubectl("logs", "--tail=-1", "--selector", "app.kubernetes.io/name=sandmoat")

    def connect(self):
        context = ssl.create_default_context(cafile=self.ca_file)
        return http.client.HTTPSConnection(self.url.removeprefix("https://"), timeout=120, context=context)

    def stop(self):
        """Ends the runs, and keeps the release for the next test."""
        for run in self.get("/v1/runs?limit=1000")["items"]:
            if run["state"] != "deleted":
                self.request("DELETE", f"/v1/runs/{run['id']}")

    def uninstall(self):
        if self.forwarder:
            self.forwarder.terminate()
            self.forwarder.wait()
        self.helm("uninstall", self.name)
        for namespace in namespaces_of(self.name):
            kube.delete("namespaces", "", namespace)


class Replica(Api):
    """One Pod of a release, reached by its own address."""

    def __init__(self, release, pod):
        self.release, self.key, self.pod = release, release.key, pod

    def connect(self):
        context = ssl.create_default_context(cafile=self.release.ca_file)
        context.check_hostname = False
        return http.client.HTTPSConnection(self.pod["status"]["podIP"], 7800, timeout=120, context=context)


class WithRelease(Sandmoat):
    """A user whose commands go to a release."""

    def __init__(self, folder, release):
        super().__init__(folder)
        self.release = release
        self.env |= {"SANDMOAT_URL": release.url, "SANDMOAT_API_KEY": release.key}
        self.env["SANDMOAT_CA_FILE"] = str(release.ca_file)

    def configure(self, text):
        raise AssertionError("a test that configures its host needs one of its own")

    def serve(self):
        return self.release

    def close(self):
        super().close()
        self.release.stop()
