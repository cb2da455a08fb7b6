"""The API, as other people's tools see it."""

import subprocess
import sys

from support import as_toml
from test_forward import ECHO, serve_inside
from websockets.sync.client import connect

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,"
CHECKS += "response_headers_conformance,ignored_auth"
# Each would wait for as long as a command runs.
QUIET = {"query.wait": False, "query.follow": False, "body.timeout": 1}


def schemathesis(sandmoat, server, parameters, *flags):
    (sandmoat.folder / "schemathesis.toml").write_text(f"parameters = {as_toml(parameters)}")
    command = [f"{sys.prefix}/bin/schemathesis", "run", f"{server.url}/openapi.json", "--checks", CHECKS, *flags]
    command += ["--header", f"Authorization: Bearer {server.key}", "--seed", "1", "--max-examples", "25"]
    command += ["--suppress-health-check", "all", "--request-timeout", "60", "--generation-database", "none"]
    done = subprocess.run(command, cwd=sandmoat.folder, env=sandmoat.env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    print(done.stdout[-2000:])


def test_schemathesis_finds_no_failure_and_no_mismatch(sandmoat):
    server = sandmoat.serve('plugins.services = ["drive"]')
    server.request("PATCH", "/v1/projects/default", {"quota": {"runs": 20}})
    run = server.create()
    process, turn = run.spawn("echo out").split("/")[-1], run.prompt("true").split("/")[-1]
    server.post("/v1/projects", {"id": "red"})
    living = {"path.run": run.id, "path.process": process, "path.turn": turn, "path.project": "red"}
    stateless = ["--phases", "examples,coverage,fuzzing"]
    harmless = ["--exclude-method", "DELETE", "--exclude-method", "PATCH", "--exclude-operation-id", "startDrain"]
    schemathesis(sandmoat, server, QUIET | living, *stateless, *harmless)
    assert run.get()["end_reason"] is None and run.events("files.written"), "the calls reached a living run"
    schemathesis(sandmoat, server, QUIET | living, *stateless, "--include-method", "PATCH")
    schemathesis(sandmoat, server, QUIET, *stateless, "--include-method", "DELETE", "--include-method", "GET")
    schemathesis(sandmoat, server, {}, *stateless, "--include-operation-id", "startDrain")
    server.stop()


def test_another_websocket_client_reaches_a_port(server, run):
    serve_inside(run, "-c", ECHO)
    url = f"ws://127.0.0.1:{server.port}{run.path}/ports/7000"
    with connect(url, additional_headers={"Authorization": f"Bearer {server.key}"}) as socket:
        assert socket.ping().wait(30)
        for message in (b"x" * 70_000, [b"in ", b"parts"], b""):
            socket.send(message)
        assert b"".join(socket) == b"x" * 70_000 + b"in parts70008" and socket.close_code == 1000
