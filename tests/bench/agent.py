"""Times a run from its creation to its first completed turn, beside OpenCode's own cold start to the same point."""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from server import Server, wait_until

BASELINE = "OpenCode alone, cold"
PAUSE = 2  # For a pooled OpenCode to finish what it does in the background.
OFFLINE = ["AUTOUPDATE", "CLAUDE_CODE", "DEFAULT_PLUGINS", "EXTERNAL_SKILLS", "FFF", "LSP_DOWNLOAD", "MODELS_FETCH"]


class Model(BaseHTTPRequestHandler):
    """Answers at once."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        choice = {"index": 0, "delta": {"content": "Hello."}, "finish_reason": "stop"}
        chunk = json.dumps({"id": "c", "choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})
        self.wfile.write(
            f"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: {chunk}\n\ndata: [DONE]\n\n".encode()
        )


def alone(program: Path, model_url: str, scratch: Path) -> float:
    """With the settings that sandmoat gives it, but with no sandbox, gateway or plugin."""
    home = Path(tempfile.mkdtemp(dir=scratch))
    config = json.loads((program.parent / "opencode-home/opencode/opencode.json").read_text())
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": model_url, "apiKey": "none"},
        "models": {"m": {}},
    }
    config |= {"model": "p/m", "enabled_providers": ["p"], "provider": {"p": provider}}
    folder = home / ".config/opencode"
    folder.mkdir(parents=True)
    (folder / ".gitignore").touch()
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "OPENCODE_CONFIG_CONTENT": json.dumps(config)}
    env |= {f"OPENCODE_DISABLE_{feature}": "1" for feature in OFFLINE}
    # It installs packages into a folder that it can write, as root can any. So it gets a view in which it cannot.
    view: list[str | Path] = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", folder, folder, "--die-with-parent"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    began = time.perf_counter()
    with subprocess.Popen(
        [*view, program, "serve", "--hostname", "127.0.0.1", "--port", "0"],
        env=env,
        cwd=home,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url = next(line for line in process.stdout or [] if "listening on" in line).split()[-1]

            def post(path: str, body: object) -> Any:
                request = urllib.request.Request(
                    url + path, json.dumps(body).encode(), {"Content-Type": "application/json"}
                )
                return json.load(opener.open(request, timeout=120))

            session = post("/session", {"title": "bench"})["id"]
            answer = post(f"/session/{session}/message", {"parts": [{"type": "text", "text": "Hi."}]})
            if not any(part.get("text") == "Hello." for part in answer["parts"]):
                raise RuntimeError(answer)
            return time.perf_counter() - began
        finally:
            process.kill()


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("opencode", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ExitStack() as cleanup:
        model = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Model))
        threading.Thread(target=model.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{model.server_port}/v1"

        def contender(source: str) -> Callable[[], float]:
            config = f"""
                identity.enabled = true
                plugins.harness = "harness-opencode"
                warm_pool = {{ enabled = {json.dumps(source == "pool")}, size = 1 }}
                models.default = {{ url = "{url}", model = "m" }}"""
            server = cleanup.enter_context(closing(Server(options.program, Path(folder, source), config)))
            server.connect()
            in_sandmoat(server, source)
            return lambda: in_sandmoat(server, source)

        contenders = {
            BASELINE: lambda: alone(options.opencode, url, Path(folder)),
            "on demand, with identity": contender("on_demand"),
            "pooled, with identity": contender("pool"),
        }
        times: dict[str, list[float]] = {name: [] for name in contenders}
        order = random.Random(1)
        for _ in range(options.rounds):
            for name in order.sample(list(contenders), len(contenders)):
                times[name].append(contenders[name]() * 1000)
    print(f"{'':44}{'median ms':>10}{'most ms':>10}{'ratio':>8}")
    for name, every in times.items():
        median = statistics.median(every)
        print(f"{name:44}{median:10.0f}{max(every):10.0f}{median / statistics.median(times[BASELINE]):8.3f}")


if __name__ == "__main__":
    main()
