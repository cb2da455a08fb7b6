"""Times a run from its creation to its first completed turn, beside each agent's own cold start to the same point."""

import argparse
import json
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from http.server import ThreadingHTTPServer
from pathlib import Path

from agents_alone import opencode_alone, preset_alone
from canned_model import Model
from server import Server, wait_until

BASELINE = "alone, cold"
PAUSE = 2  # For a pooled agent to finish what it does in the background.
# Each agent's harness, and its model's format and name.
AGENTS = {
    "opencode": ("harness-opencode", "openai", "m"),
    "claude": ("claude", "anthropic", "claude-sonnet-5-5"),
    "codex": ("codex", "openai", "gpt-5.5"),
    "gemini": ("gemini", "gemini", "gemini-3.5-flash"),
}


def in_sandmoat(server: Server, source: str) -> float:
    def pool_is_full() -> bool:
        return all(pool["ready"] == pool["size"] for pool in server.call("GET", "/pools")["items"])

    def set_templates(*names: str) -> None:
        server.call("PATCH", "/projects/default", {"ceiling": {"templates": names, "models": ["default"]}})

    set_templates("default")
    wait_until(pool_is_full)
    time.sleep(PAUSE)
    began = time.perf_counter()
    run = server.call("POST", "/runs")
    path = f"/runs/{run['id']}"
    turn = server.call("GET", f"{path}/turns/{server.call('POST', path + '/prompts', {'text': 'Hi.'})['id']}?wait=true")
    taken = time.perf_counter() - began
    if (run["source"], turn["text"]) != (source, "Hello."):
        raise RuntimeError(f"{run}, {turn}")
    server.call("DELETE", path)
    set_templates()  # Or the pool would refill during the next contender's time.
    wait_until(pool_is_full)
    time.sleep(PAUSE)
    return taken


def measure(agent: str, program: Path, url: str, rounds: int) -> dict[str, list[float]]:
    harness, api, model = AGENTS[agent]
    own = program.parent.parent / "lib/sandmoat"
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ExitStack() as cleanup:

        def contender(source: str) -> Callable[[], float]:
            config = f"""
                identity.enabled = true
                plugins.harness = "{harness}"
                warm_pool = {{ enabled = {json.dumps(source == "pool")}, size = 1 }}
                models.default = {{ api = "{api}", url = "{url}{"/v1" * (api == "openai")}", model = "{model}" }}"""
            server = cleanup.enter_context(closing(Server(program, Path(folder, source), config)))
            server.connect()
            in_sandmoat(server, source)
            return lambda: in_sandmoat(server, source)

        def alone() -> float:
            if agent == "opencode":
                return opencode_alone(own, url, Path(folder))
            return preset_alone(own, agent, model, url, Path(folder))

        contenders = {
            BASELINE: alone,
            "on demand, with identity": contender("on_demand"),
            "pooled, with identity": contender("pool"),
        }
        times: dict[str, list[float]] = {name: [] for name in contenders}
        order = random.Random(1)
        for _ in range(rounds):
            for name in order.sample(list(contenders), len(contenders)):
                times[name].append(contenders[name]() * 1000)
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--only", action="append", choices=AGENTS)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print(f"{'':44}{'median ms':>10}{'most ms':>10}{'ratio':>8}")
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        for agent in options.only or AGENTS:
            times = measure(agent, options.program, f"http://127.0.0.1:{model.server_port}", options.rounds)
            for name, every in times.items():
                median = statistics.median(every)
                ratio = median / statistics.median(times[BASELINE])
                print(f"{agent + ', ' + name:44}{median:10.0f}{max(every):10.0f}{ratio:8.3f}", flush=True)


if __name__ == "__main__":
    main()
