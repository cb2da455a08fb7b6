"""Times runs on the test cluster beside a bare Pod, and counts their calls to the API server."""

import argparse
import itertools
import json
import os
import re
import statistics
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import kube
from cluster import Release, pod_of
from outside import make_certificates
from postgres import Postgres
from start import Contender, race
from support import NODE, Run, eventually

# The kubelet and containerd go on tidying up for a while after a Pod has gone.
PAUSE = 1.0


def pool_is_full(release: Any) -> bool:
    return bool(release.get("/v1/pools")["items"][0]["ready"] == 1)


def calls_so_far(release: Any) -> Counter[str]:
    counts = re.findall(
        r'kubernetes_requests_total{verb="(\w+)"} (\d+)', release.request("GET", "/metrics").body.decode()
    )
    return Counter({verb: int(count) for verb, count in counts})


def bare_pod(namespace: str, spec: kube.Object) -> Contender:
    """From the request that makes a Pod to the news that all its containers run."""
    names = (f"bare-{number}" for number in itertools.count())

    def timed() -> float:
        name = next(names)
        target = kube.path("pods", namespace) + f"?fieldSelector=metadata.name={name}"
        version = kube.call("GET", target)["metadata"]["resourceVersion"]
        with kube.send("GET", f"{target}&watch=true&resourceVersion={version}") as news:
            began = time.perf_counter()
            kube.create("pods", namespace, {"metadata": {"name": name}, "spec": spec})
            for event in map(json.loads, news):
                status = event["object"]["status"]
                if status["phase"] == "Running" and all(one["started"] for one in status["containerStatuses"]):
                    break
                if status["phase"] == "Failed":
                    raise RuntimeError(status)
            taken = time.perf_counter() - began
        kube.delete("pods", namespace, name)
        eventually(lambda: not kube.get("pods", namespace, name))
        return taken

    return timed


class Runs:
    """From POST /v1/runs to the output of the run's first command. Its end and the pool's refill are only counted."""

    def __init__(self, release: Any, source: str, **request: object) -> None:
        self.release, self.source, self.request = release, source, request
        self.calls: list[Counter[str]] = []

    def __call__(self) -> float:
        before = calls_so_far(self.release)
        with closing(self.release.connect()) as connection:

            def post(path: str, body: object) -> Any:
                connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {self.release.key}"})
                return json.load(connection.getresponse())

            connection.connect()
            began = time.perf_counter()
            made = post("/v1/runs", self.request)
            result = post(f"/v1/runs/{made['id']}/exec", {"argv": ["echo", "first"]})
            taken = time.perf_counter() - began
        if (made["source"], made["identity"], result["stdout"]) != (self.source, "attested", "first\n"):
            raise RuntimeError(f"not what was to be timed: {made}, {result}")
        run = Run(self.release, made)
        run.request("DELETE")
        run.reaches("deleted")
        eventually(lambda: pool_is_full(self.release))
        self.calls.append(calls_so_far(self.release) - before)
        return taken

    def usual_calls(self) -> str:
        usual = sorted(self.calls, key=Counter.total)[len(self.calls) // 2]
        mean = statistics.mean(calls.total() for calls in self.calls)
        return f"median {usual.total()} {dict(usual)}, mean {mean:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    print(f"{rounds} rounds on Kubernetes {kube.call('GET', '/version')['gitVersion']}, on {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as name:
        make_certificates(folder := Path(name))
        with closing(Postgres(folder, NODE)) as database:
            database.query("postgres", "ALTER SYSTEM SET fsync = on", "SELECT pg_reload_conf()")
            values = {
                "warmPool": {"enabled": True, "size": 1},
                "resources": {"requests": {"cpu": "100m"}},
                "config": {"plugin": {"k8s-runtime": {"cpu_request_percent": 25}}},
            }
            with Release(folder, database.url_for_a_pod(database.new_database()), values) as release:
                eventually(lambda: pool_is_full(release))
                [pooled] = release.get("/v1/events?type=pool.state")["items"]
                spec = pod_of(release.namespace, pooled["data"]["sandbox"])["spec"] | {"nodeName": ""}
                runs = {
                    "on demand with identity, to first output": Runs(release, "on_demand", limits={"memory": "1GiB"}),
                    "warm claim with identity, to first output": Runs(release, "pool"),
                }
                race({"a bare Pod, until it runs": bare_pod(release.namespace, spec), **runs}, rounds, 1, PAUSE)
                for contender in runs.values():
                    print(f"API server calls for a run with the source {contender.source}: {contender.usual_calls()}")


if __name__ == "__main__":
    main()
