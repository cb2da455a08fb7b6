"""Times an agent from its start to its first completed turn, with the settings that sandmoat gives it but no sandbox.

`own` is the folder lib/sandmoat of a build.
"""

import json
import os
import signal
import subprocess
import tempfile
import time
import tomllib
import urllib.request
from pathlib import Path
from typing import Any

OFFLINE = ["AUTOUPDATE", "CLAUDE_CODE", "DEFAULT_PLUGINS", "EXTERNAL_SKILLS", "FFF", "LSP_DOWNLOAD", "MODELS_FETCH"]


def opencode_alone(own: Path, model_url: str, scratch: Path) -> float:
    program = own / "opencode"
    home = Path(tempfile.mkdtemp(dir=scratch))
    config = json.loads((own / "opencode-home/opencode/opencode.json").read_text())
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": model_url + "/v1", "apiKey": "none"},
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


def preset_alone(own: Path, name: str, model: str, model_url: str, scratch: Path) -> float:
    preset = tomllib.loads((own / f"presets/{name}.toml").read_text())["plugin"][name]
    home, work = Path(tempfile.mkdtemp(dir=scratch)), tempfile.mkdtemp(dir=scratch)

    def filled(text: str) -> str:
        for hole, value in {"model": model, "model_url": model_url, "home": str(home), "connectors": ""}.items():
            text = text.replace("{" + hole + "}", value)
        return text

    for file in preset.get("files", []):
        (home / file["path"]).parent.mkdir(parents=True, exist_ok=True)
        (home / file["path"]).write_text(filled(file["text"]))
    folders = [
        f"{own}/{folder}/{programs}" for folder in preset["folders"] for programs in ("bin", "node_modules/.bin")
    ]
    env = dict(filled(pair).split("=", 1) for pair in preset["base_env"])
    # The proxy leads nowhere, so that the agent can reach nothing but the model.
    env |= {"HOME": str(home), "PATH": ":".join([*folders, "/usr/bin", "/bin"])}
    env |= {"HTTPS_PROXY": "http://127.0.0.1:1", "NO_PROXY": "127.0.0.1"}

    began = time.perf_counter()
    with subprocess.Popen(
        list(map(filled, preset["command"])),
        env=env,
        cwd=work,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    ) as process:
        heard: list[str] = []

        def call(method: str, **parameters: object) -> Any:
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": parameters}
            print(json.dumps(request), file=process.stdin, flush=True)
            for line in process.stdout or []:
                heard.append(line)
                if line.startswith("{") and json.loads(line).get("id") == method:
                    return json.loads(line)["result"]
            raise RuntimeError(heard)

        try:
            call("initialize", protocolVersion=1, clientCapabilities={})
            meta = json.loads(preset.get("session_meta", "{}"))
            session = call("session/new", cwd=work, mcpServers=[], _meta=meta)["sessionId"]
            call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Hi."}])
            if not any("agent_message_chunk" in line and "Hello." in line for line in heard):
                raise RuntimeError(heard)
            return time.perf_counter() - began
        finally:
            os.killpg(process.pid, signal.SIGKILL)
