"""A small client of the Kubernetes API. `kubectl proxy` holds the credentials, behind the socket in KUBE_SOCKET."""

import contextlib
import http.client
import json
import os
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

Object = dict[str, Any]
GROUPS = {
    "networkpolicies": "networking.k8s.io/v1",
    "customresourcedefinitions": "apiextensions.k8s.io/v1",
    "runtimeclasses": "node.k8s.io/v1",
    "rolebindings": "rbac.authorization.k8s.io/v1",
    "sandboxes": "agents.x-k8s.io/v1beta1",
    "sandboxclaims": "extensions.agents.x-k8s.io/v1beta1",
    "sandboxtemplates": "extensions.agents.x-k8s.io/v1beta1",
    "sandboxwarmpools": "extensions.agents.x-k8s.io/v1beta1",
}


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def path(plural: str, namespace: str = "", name: str = "") -> str:
    start = f"/apis/{GROUPS[plural]}" if plural in GROUPS else "/api/v1"
    return start + (f"/namespaces/{namespace}" if namespace else "") + f"/{plural}" + (f"/{name}" if name else "")


def connect() -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(os.environ["KUBE_SOCKET"])
    return connection


def send(method: str, target: str, body: Any = None, user: str = "") -> http.client.HTTPResponse:
    connection = connect()
    headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
    headers |= {"Connection": "close"} | ({"Impersonate-User": user} if user else {})
    with contextlib.suppress(BrokenPipeError):  # A refusal can come, and the connection close, before the body is sent.
        connection.request(method, target, None if body is None else json.dumps(body), headers)
    response = connection.getresponse()
    if response.status >= 300:
        with response:
            text = response.read().decode()
        raise Refused(response.status, json.loads(text)["message"] if text.startswith("{") else text)
    return response


def call(method: str, target: str, body: Any = None, user: str = "") -> Object:
    with send(method, target, body, user) as response:
        answer: Object = json.load(response)
    return answer


def get(plural: str, namespace: str, name: str) -> Object | None:
    try:
        return call("GET", path(plural, namespace, name))
    except Refused as error:
        if error.status != 404:
            raise
        return None


def items(plural: str, namespace: str = "", selector: str = "") -> list[Object]:
    found: list[Object] = call("GET", f"{path(plural, namespace)}?labelSelector={selector}")["items"]
    return found


def create(plural: str, namespace: str, body: Object) -> Object:
    return call("POST", path(plural, namespace), body)


def patch(plural: str, namespace: str, name: str, change: Object) -> Object:
    return call("PATCH", path(plural, namespace, name), change)


def delete(plural: str, namespace: str, name: str) -> None:
    try:
        call("DELETE", path(plural, namespace, name))
    except Refused as error:
        if error.status != 404:
            raise


def follow(plural: str, changed: threading.Event) -> Callable[[], list[Object]]:
    """Keeps a copy of every object of a kind, and returns a function that reads it."""
    known: dict[str, Object] = {}

    def watch() -> None:
        listing = call("GET", path(plural))
        fresh = {item["metadata"]["uid"]: item for item in listing["items"]}
        known.update(fresh)
        for uid in known.keys() - fresh.keys():
            del known[uid]
        changed.set()
        with send("GET", f"{path(plural)}?watch=true&resourceVersion={listing['metadata']['resourceVersion']}") as news:
            for event in map(json.loads, news):
                if event["type"] == "ERROR":
                    return
                known[event["object"]["metadata"]["uid"]] = event["object"]
                if event["type"] == "DELETED":
                    del known[event["object"]["metadata"]["uid"]]
                changed.set()

    def keep_watching() -> None:
        while True:
            with contextlib.suppress(OSError, Refused, http.client.HTTPException, ValueError):
                watch()
            time.sleep(0.2)

    threading.Thread(target=keep_watching, daemon=True).start()
    return lambda: list(known.copy().values())
