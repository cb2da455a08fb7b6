"""Stands in for a network plugin: turns the cluster's NetworkPolicy objects into nftables rules on its one node.

It knows nothing of sandmoat. Like a real plugin it learns of a Pod only after that has started, and lets the node
itself reach any Pod. Namespaces whose names start with "unenforced" are left as the cluster has them: open.
"""

import socket
import subprocess
import threading

import kube
from kube import Object


def selects(selector: Object, thing: Object) -> bool:
    assert "matchExpressions" not in selector, "only matchLabels is understood"
    return bool(selector.get("matchLabels", {}).items() <= thing["metadata"].get("labels", {}).items())


def addresses_of(peer: Object, home: str, pods: list[Object], namespaces: list[Object]) -> list[str]:
    if "ipBlock" in peer:
        assert "except" not in peer["ipBlock"], "`except` is not understood"
        return [peer["ipBlock"]["cidr"]]
    spaces = {home}
    if "namespaceSelector" in peer:
        spaces = {space["metadata"]["name"] for space in namespaces if selects(peer["namespaceSelector"], space)}
    inside = [pod for pod in pods if pod["metadata"]["namespace"] in spaces]
    return [pod["status"]["podIP"] for pod in inside if selects(peer.get("podSelector", {}), pod)]


def rules_for(direction: str, policies: list[Object], pods: list[Object], namespaces: list[Object]) -> list[str]:
    own, other, key = ("saddr", "daddr", "to") if direction == "egress" else ("daddr", "saddr", "from")
    allowed, closed = [], set()
    for policy in policies:
        home, spec = policy["metadata"]["namespace"], policy["spec"]
        chosen = addresses_of({"podSelector": spec["podSelector"]}, home, pods, namespaces)
        if home.startswith("unenforced") or direction.title() not in spec["policyTypes"] or not chosen:
            continue
        closed |= set(chosen)
        for rule in spec.get(direction, []):
            peers = rule.get(key, [{"ipBlock": {"cidr": "0.0.0.0/0"}}])
            ports = [f"{port['protocol'].lower()} dport {port['port']}" for port in rule.get("ports", [])]
            allowed += [
                f"ip {own} {{ {', '.join(chosen)} }} ip {other} {address} {port} return"
                for peer in peers
                for address in addresses_of(peer, home, pods, namespaces)
                for port in ports or [""]
            ]
    return allowed + [f"ip {own} {address} drop" for address in sorted(closed)]


def table(policies: list[Object], all_pods: list[Object], namespaces: list[Object]) -> str:
    pods = [pod for pod in all_pods if "podIP" in pod["status"] and pod["status"]["phase"] in ("Pending", "Running")]
    lines = ["table ip policies", "delete table ip policies", "table ip policies {"]
    for direction in ("egress", "ingress"):
        lines += [f"chain pod_{direction} {{", *rules_for(direction, policies, pods, namespaces), "}"]
    for hook in ("forward", "input"):
        lines += [f"chain at_{hook} {{", f"type filter hook {hook} priority 0", "ct state established,related accept"]
        lines += ["jump pod_egress", "jump pod_ingress", "}"]
    return "\n".join([*lines, "}\n"])


def main() -> None:
    assert socket.gethostname() == "node", "it must run on the test cluster's node, through `cluster.sh exec`"
    changed = threading.Event()
    sources = [kube.follow(plural, changed) for plural in ("networkpolicies", "pods", "namespaces")]
    written = ""
    while changed.wait():
        changed.clear()
        if (rules := table(*(read() for read in sources))) != written:
            subprocess.run(["/usr/sbin/nft", "--file", "-"], input=rules, text=True, check=True)
            written = rules


if __name__ == "__main__":
    main()
