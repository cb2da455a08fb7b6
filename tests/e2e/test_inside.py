"""What the agent has inside: sandmoat-cli, terminals, the browser, and a stranger's service."""

import json

import pytest
from outside import SECRET, credential, curl, decisions
from support import BROWSER_TEMPLATE, FIXTURES, eventually

pytestmark = pytest.mark.services


def test_a_run_can_ask_who_it_is_and_what_it_has_left(outside):
    model = '[models.default]\napi = "openai"\n'
    server = outside.serve(model + credential("b.test"))
    run = server.create(task="t", allow=["a.test"], credentials=["token"], max_tokens=500, drive="write:x")
    assert run.sh("sandmoat-cli whoami").split()[:6] == ["id", run.id, "project", "default", "task", "t"]
    grants = " ".join(run.sh("sandmoat-cli grants").split())
    assert grants.startswith("allow a.test credentials {") and "drive write under x connectors none" in grants
    budget = json.loads(run.sh("echo 123 | sandmoat-cli drive put - x/y; sandmoat-cli budget --json"))
    assert (budget["tokens_left"], budget["drive_bytes_left"], 3000 < budget["seconds_left"] <= 3600) == (
        500,
        10 * 2**30 - 4,
        True,
    )
    assert "terminal open" in run.sh("sandmoat-cli --help")
    for words, hint in [
        ("drve", "drive ls"),
        ("drive", "drive put"),
        ("whoami x", "too many"),
        ("drive ls --x", "no flag"),
    ]:
        result = run.exec(f"sandmoat-cli {words}")
        assert (result["exit_code"], hint in result["stderr"]) == (1, True), result


REDRAWING = """
import os, time, tty
tty.setcbreak(0)
line = ""
while not line.endswith("\\n"):
    print(end="\\rready> " + line, flush=True)
    line += os.read(0, 1).decode()
    time.sleep(0.02)
print(flush=True)
time.sleep(0.5)
print(end=f"got {line}ready> ", flush=True)
time.sleep(600)
"""


def test_a_prompt_that_is_drawn_again_for_each_key_is_not_taken_for_the_next(run):
    run.request("PUT", "/files/editor.py", REDRAWING.encode())
    run.sh("sandmoat-cli terminal open editor python3 editor.py --until 'ready>'")
    assert run.sh("sandmoat-cli terminal type editor abc --until 'ready>'") == "ready> abc\ngot abc\nready>\n"


def test_a_terminal_lasts_across_calls(run):
    def terminal(words):
        return run.sh(f"sandmoat-cli terminal {words}")

    # From version 3.13, Python moves down a line before its first prompt.
    assert terminal("open py python3 -q --until '>>>'") in (">>>\n", "\n>>>\n")
    terminal("open sh")
    terminal("type py 'x = 6 * 7'")
    assert "\n42 東京\n" in terminal("""type py 'print(x, "東京")' --until 42""")
    assert (terminal("list"), "open already" in run.exec("sandmoat-cli terminal open py")["stderr"]) == (
        "py\nsh\n",
        True,
    )

    # It waits for the output, and not for the echo of what was typed.
    assert "\nlate\n" in terminal("type sh 'sleep 1; echo late' --until late")
    assert terminal("type sh 'sleep 600' --until never --wait 1").endswith("[that text has not appeared yet]\n")
    terminal("type sh --key C-c")
    assert "\nstatus 130\n" in terminal("type sh 'echo status $?' --until 'status 130'")
    assert terminal(r"""type sh "printf '\033[2J\033[Hone\rtwo\033[3;3H\033[31mend\n'" --until end""").startswith(
        "two\n\n  end\n"
    )
    flood = terminal("type sh 'seq 50000; echo over' --until over")
    assert ("earlier lines are not shown" in flood, "\n49000\n" in flood, len(flood) < 40_000) == (True, True, True)
    assert "\n49000\n" not in terminal("read sh")
    assert "not appeared" not in terminal("type sh 'clear; echo over' --until over")
    assert terminal("""type py 'print("line\\n" * 9000)' --until '>>>'""").endswith("\n>>>\n")
    assert "no key" in run.exec("sandmoat-cli terminal type sh x --key Sideways")["stderr"]

    terminal("type py 'exit(3)'")
    assert eventually(lambda: terminal("read py").endswith("[it has exited with status 3]\n"))
    terminal("type sh 'sleep 600'")
    terminal("close sh; sandmoat-cli terminal close py")
    assert (terminal("list"), "no terminal 'sh'" in run.exec("sandmoat-cli terminal read sh")["stderr"]) == ("", True)
    eventually(lambda: "sleep" not in run.exec("cat /proc/*/comm")["stdout"])


@pytest.mark.parametrize("identity", [False, True], ids=["key", "attested"])
def test_the_browser_goes_through_the_gateway_and_trusts_its_ca(outside, identity):
    outside.routes["/page"] = lambda handler, request: handler.reply("<h1>Beyond</h1>", content_type="text/html")
    server = outside.serve(BROWSER_TEMPLATE + credential("a.test"), identity=identity)
    run = server.create(credentials=["token"])
    assert run.sh("agent-browser open https://a.test/page >&2; agent-browser get text h1") == "Beyond\n"
    assert [one.headers["Authorization"] for one in outside.requests if one.target == "/page"] == [f"Bearer {SECRET}"]
    assert run.exec("agent-browser open https://b.test/page")["exit_code"] != 0
    assert "b.test" in [one.get("host") for one in decisions(run, "denied")]


@pytest.mark.parametrize("intercepted", [False, True], ids=["tunnelled", "intercepted"])
def test_any_chromium_trusts_the_gateways_ca_and_the_operators(outside, intercepted):
    outside.routes["/page"] = lambda handler, request: handler.reply("<h1>Beyond</h1>", content_type="text/html")
    run = outside.serve(BROWSER_TEMPLATE).create()
    run.request("PATCH", body={"allow": [{"host": "a.test", "methods": ["GET"]} if intercepted else "a.test"]})
    load = "chromium --headless --no-sandbox --no-proxy-server --dump-dom https://a.test/page"
    assert "<h1>Beyond</h1>" in run.sh(load)
    outside.show_certificate("stranger")
    assert intercepted or "<h1>Beyond</h1>" not in run.exec(load)["stdout"]


def test_a_service_of_ones_own_is_granted_by_name(sandmoat):
    server = sandmoat.serve(f'plugins.services = ["{FIXTURES}/service-mirror.so"]\n[projects.red]')
    assert curl(server.create(), "$SANDMOAT_GATEWAY/services/mirror")[0] == 403
    assert (
        "ceiling.services" in server.post("/v1/runs", {"project": "red", "services": ["mirror"]}, status=403)["detail"]
    )
    run = server.create(services=["mirror"])
    ask = "$SANDMOAT_GATEWAY/services/mirror/{}".format
    assert curl(run, f"-H 'Authorization: Bearer x' -d body {ask('a%20b?c')}") == (200, f"{run.id} POST /a%20b?c body")
    assert [curl(run, ask(path))[0] for path in ("throw", "split")] == [503, 503]
    assert "a secret cause" in server.log and "secret cause" not in curl(run, ask("throw"))[1]
    assert run.exec(f"curl -s {ask('short')}")["exit_code"] == 18, "an answer that is cut short must not look whole"

    # One run's calls take only so many threads, and each is told when that run has been revoked.
    run.spawn(f"for i in $(seq 20); do curl -s {ask('wait')} & done; wait")
    eventually(lambda: server.log.count("mirror: waiting") == 16)
    assert curl(server.create(services=["mirror"]), ask(""))[0] == 200
    run.request("DELETE")
    eventually(lambda: server.log.count("mirror: stopped") == 16)
    assert server.log.count("mirror: waiting") == 16
