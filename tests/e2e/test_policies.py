"""policy-webhook: what it is asked, what it is never asked, and what counts as a refusal."""

import base64
import json
import threading

import pytest
from outside import SECRET, credential, curl, decisions
from provider import provide
from support import FIXTURES, eventually
from test_ask_hosts import answer, asked
from test_plugins import passes
from test_roles import trail
from webhook import is_signed

REFUSE = {"allow": False, "reason": "not today"}


def serve(outside, webhook, settings="", tables="", first=""):
    outside.sandmoat.always += f'plugins.policies = ["policy-webhook"]\n{first}\n'
    return outside.serve(f'[plugin.policy-webhook]\nurl = "{webhook.url}"\n{settings}\n{tables}')


def questions(webhook, action):
    return [request.json for request in webhook.requests if request.json["action"] == action]


def only_about_requests(webhook, decide):
    webhook.answer = lambda asked: decide(asked["request"]) if asked["action"] == "request" else {"allow": True}


def test_it_sees_the_caller_the_labels_and_the_grants_and_no_secret(outside, webhook):
    tables = credential("a.test") + '[templates.default]\nallow = ["b.test"]'
    server = serve(outside, webhook, 'signing_key = { env = "TOKEN" }', tables)
    run = server.create(
        labels={"team": "red"}, credentials=["token"], allow=["xa.test"], drive="read", env={"A": "private"}
    )
    run.exec("true", env={"B": "private"}, cwd="out")
    run.get(run.prompt("echo hi") + "?wait=true")
    run.request("PATCH", "", {"limits": {"memory": "3GiB"}})
    create, command, prompt, update = (request.json for request in webhook.requests)
    assert [one["action"] for one in (create, command, prompt, update)] == [
        "run.create",
        "command",
        "prompt",
        "run.update",
    ]
    seen = create["run"]
    assert (create["actor"], seen["id"], seen["labels"], seen["env"]) == ("admin", run.id, {"team": "red"}, ["A"])
    assert (seen["allow"], seen["credentials"]) == ([{"host": "b.test"}, {"host": "xa.test"}], ["token"])
    assert seen["grants"]["drive"]["access"] == "read" and update["run"]["limits"]["memory"] == 3 * 2**30
    assert command["command"] == {"argv": ["sh", "-c", "true"], "env": ["B"], "cwd": "out", "terminal": False}
    assert prompt["prompt"] == "echo hi"
    for request in webhook.requests:
        assert request.target == "/hook/" and is_signed(request, SECRET.encode())
        assert b"private" not in request.body and SECRET.encode() not in request.body


def test_a_refusal_stops_everything_but_ending_interrupting_and_revoking(outside, webhook):
    server = serve(outside, webhook)
    run = server.create(allow=["b.test", "xa.test"], ask_hosts=True)
    process, turn = run.spawn("curl -s https://a.test/; sleep 600"), run.prompt("sleep 600")
    [approval] = asked(run)
    webhook.answer = lambda asked: REFUSE
    for refused in (
        server.post("/v1/runs", {}, status=403),
        run.post("/exec", {"argv": ["touch", "ran"]}, status=403),
        run.post("/processes", {"argv": ["touch", "ran"], "terminal": {}}, status=403),
        run.post("/prompts", {"text": "touch ran"}, status=403),
        run.request("PATCH", "", {"allow": ["a.test"]}, status=403).json,
        run.request("PATCH", "", {"limits": {"deadline": "5h"}}, status=403).json,
        answer(run, approval, "allow", status=403),
    ):
        assert refused["detail"] == "the policy policy-webhook refuses: not today"
    run.request("GET", "/files/ran", status=404)
    assert len(server.get("/v1/runs")["items"]) == 1 and outside.requests == []
    assert [event["run"] for event in trail(server, "request.refused", 7)] == [None] + [run.id] * 6

    webhook.requests.clear()
    answer(run, approval, "deny")
    run.request("PATCH", "", {"allow": ["b.test"], "limits": {"deadline": "1m", "cpu": 0.1}})
    run.post("/interrupt", {})
    assert run.get(turn + "?wait=true")["status"] == "interrupted"
    run.request("POST", process + "/signal", {"signal": "TERM"})
    run.request("DELETE")
    assert webhook.requests == []


def test_policies_are_asked_in_order_and_cannot_widen_a_ceiling(sandmoat, webhook):
    server = sandmoat.serve(f"""
        plugins.policies = ["{FIXTURES}/template-policy.so", "policy-webhook"]
        plugin.policy-webhook = {{ url = "{webhook.url}", actions = ["run.create"] }}
        projects.red = {{}}""")
    assert "needs the label team" in server.post("/v1/runs", {}, status=403)["detail"]
    wanted = {"project": "red", "labels": {"team": "red"}, "allow": ["a.test"]}
    assert "ceiling.allow" in server.post("/v1/runs", wanted, status=403)["detail"]
    assert webhook.requests == []
    server.create(labels={"team": "red"}).sh("true")
    assert len(webhook.requests) == 1
    server.stop()
    assert "needs the label team" in sandmoat.fails("run", "--", "true"), "a command with a host of its own asks too"


def test_anything_but_a_clear_yes_in_time_is_a_refusal(outside, webhook):
    server = serve(outside, webhook, 'timeout = "300ms"')
    over = threading.Event()

    def trickle(handler, request):
        handler.stream(" " if not over.wait(0.05) else '{"allow": true}' for _ in range(600))

    for reply in ({"allow": "true"}, {"allow": 1}, {}, "<html>", ({"allow": True}, 500), ({"allow": True}, 302)):
        webhook.answer = lambda asked, reply=reply: reply
        assert "gave no clear answer" in server.post("/v1/runs", {}, status=403)["detail"]
    webhook.routes["/"] = trickle
    server.post("/v1/runs", {}, status=403)
    over.set()
    assert "did not answer within 300 ms" in server.log and server.get("/v1/runs")["items"] == []
    assert 'policy="policy-webhook",result="failed"} 7' in server.request("GET", "/metrics").body.decode()


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_it_sees_each_request_with_its_body_before_the_credential(outside, webhook, scheme):
    tables = credential("a.test", more="plain_http = true")
    server = serve(outside, webhook, 'hosts = ["a.test", "*.a.test"]\nmax_body = "2MiB"', tables)
    only_about_requests(webhook, lambda request: {"allow": "leak" not in request["body"], "reason": "it leaks"})
    run = server.create(credentials=["token"], allow=["b.test", "b.a.test:8443"], labels={"team": "red"})
    url = f"{scheme}://a.test/path?q=1"
    assert curl(run, f"-d fine -H 'X-Note: é' {url}") == (200, "hello")
    [question] = questions(webhook, "request")
    request = question["request"]
    assert (question["run"]["labels"], question["actor"], request["headers"]["x-note"]) == (
        {"team": "red"},
        run.id,
        "é",
    )
    assert [request[name] for name in ("method", "scheme", "host", "path", "query", "body")] == [
        "POST",
        scheme,
        "a.test",
        "/path",
        "q=1",
        "fine",
    ]
    assert (outside.requests[0].body, outside.requests[0].headers["Authorization"]) == (b"fine", SECRET)
    assert SECRET not in json.dumps(question)

    run.sh("head -c 1500000 /dev/zero | tr '\\0' a > large; cat large large > huge; (cat large; echo leak) > late")
    run.sh("printf '\\377leak' > binary")
    chunked = "-H 'Transfer-Encoding: chunked'"
    for flags in ("", chunked):
        assert (
            curl(run, f"{flags} --data-binary @large {url}")[0] == 200 and len(outside.requests[-1].body) == 1_500_000
        )
    before = len(outside.requests)
    for flags, status in [
        (f"-d leak {url}", 403),
        (f"-d leak {scheme}://b.a.test:8443/", 403),
        (f"{chunked} --data-binary @late {url}", 403),
        (f"--data-binary @huge {url}", 413),
        (f"{chunked} --data-binary @huge {url}", 413),
        (f"-H 'Connection: Upgrade' -H 'Upgrade: websocket' {url}", 403),
        (f"-H 'Content-Encoding: gzip' -d packed {url}", 403),
        (f"--data-binary @binary {url}", 403),
    ]:
        assert curl(run, flags)[0] == status, flags
    assert base64.b64decode(questions(webhook, "request")[-1]["request"]["body_base64"]) == b"\xffleak"
    assert len(outside.requests) == before and "b.a.test" not in str(outside.log)
    denied = decisions(run, "denied")[0]
    assert (denied["reason"], denied["detail"]) == ("refused_by_policy", "the policy policy-webhook refuses: it leaks")

    webhook.requests.clear()
    assert curl(run, f"-d leak {scheme}://b.test/")[0] == 200 and curl(run, f"{scheme}://b.a.test/")[0] == 403
    assert questions(webhook, "request") == [], "it is asked neither about other hosts, nor about those not granted"
    assert "also has a policy" in server.post("/v1/runs", {"allow": ["tcp://a.test:22"]}, status=400)["detail"]


def test_models_and_connectors_are_no_way_round_it(outside, webhook):
    provide(outside)
    tables = """[models.default]
        url = "https://a.test/v1"
        key = { env = "TOKEN" }
        [connectors.seen]
        url = "https://a.test/mcp"
        value = { env = "TOKEN" }
        [connectors.unseen]
        url = "https://b.test/mcp" """
    server = serve(outside, webhook, 'hosts = ["a.test"]', tables, 'plugins.services = ["mcp-connectors"]')
    only_about_requests(webhook, lambda request: {"allow": "leak" not in request["body"]})
    outside.routes["/mcp"] = lambda handler, request: handler.reply({"jsonrpc": "2.0", "id": 1, "result": {}})
    run = server.create(model="default", connectors=["seen", "unseen"])

    def statuses(word):
        chat = json.dumps({"model": "m", "messages": [{"role": "user", "content": word}]})
        call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": word}})
        routes = {
            "models/default/chat/completions": chat,
            "connectors/seen": call,
            "connectors/%73een": call,
            "connectors/unseen": call,
        }
        return [
            curl(run, f"-H 'Content-Type: application/json' -d '{body}' $SANDMOAT_GATEWAY/{route}")[0]
            for route, body in routes.items()
        ]

    assert statuses("leak") == [403, 403, 403, 200] and len(outside.requests) == 1
    assert [one["reason"] for one in decisions(run, "denied")] == ["refused_by_policy"] * 3
    assert statuses("fine")[:2] == [200, 200] and b"fine" in outside.requests[2].body
    assert SECRET not in json.dumps(questions(webhook, "request"))


def test_a_grant_that_is_withdrawn_while_the_policy_decides_sends_nothing(outside, webhook):
    server = serve(outside, webhook, 'hosts = ["a.test"]')
    go_on = threading.Event()
    only_about_requests(webhook, lambda request: {"allow": go_on.wait(30)})
    run = server.create(allow=["a.test"])
    process = run.spawn("curl -fsS https://a.test/")
    eventually(lambda: questions(webhook, "request"))
    run.request("PATCH", "", {"allow": []})
    go_on.set()
    assert run.get(process + "?wait=true")["exit_code"] != 0 and outside.requests == []


def test_its_settings_are_checked_and_it_passes_its_suite(sandmoat):
    config = 'plugins.policies = ["policy-webhook"]\n[plugin.policy-webhook]\nurl = "https://policy.test"\n'
    for wrong, cause in [
        ('hosts = ["https://a.test"]', "leave out the scheme"),
        ('actions = ["exec"]', "must have some of run.create"),
        ('hosts = ["a.test"]\nactions = ["command"]', "needs `request`"),
    ]:
        sandmoat.configure(config + wrong)
        assert cause in sandmoat.fails("config", "check")
    sandmoat.configure(config + 'hosts = ["a.test"]')
    passes(sandmoat, "policy-webhook", 8)
