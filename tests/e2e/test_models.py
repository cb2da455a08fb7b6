"""The model route, against a scripted provider."""

import base64
import json
import re
import shlex
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from outside import CLIENTS, SECRET, credential, curl, decisions
from provider import event, provide
from support import IS_ROOT, eventually, processes_of

pytestmark = pytest.mark.any_store
CALLS = {"chat/completions": "default", "responses": "default", "v1/messages": "claude"}


def models(outside):
    return f"""
[models.default]
api = "openai"
url = "http://127.0.0.1:{outside.port}/v1"
model = "the-operators-choice"
key = {{ env = "TOKEN" }}
[models.claude]
api = "anthropic"
url = "https://a.test"
key = {{ env = "TOKEN" }}
"""


def serve(outside, more="", **options):
    provide(outside)
    return outside.serve(models(outside) + more, **options)


def call(path="chat/completions", **body):
    data = shlex.quote(json.dumps({"model": "mine"} | body))
    return f"-d {data} $SANDMOAT_GATEWAY/models/{CALLS.get(path, 'default')}/{path}"


def tokens(run):
    usage = run.get()["usage"]
    return usage["input_tokens"], usage["output_tokens"]


OPENAI = """
import openai
client, asked = openai.OpenAI(), {"model": "any", "messages": [{"role": "user", "content": "hi"}]}
print("".join(chunk.choices[0].delta.content for chunk in client.chat.completions.create(**asked, stream=True)))
*_, last = client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True})
print(last.usage.total_tokens)
print(client.chat.completions.create(**asked).choices[0].message.content)
print("".join(getattr(event, "delta", "") for event in client.responses.create(model="any", input="hi", stream=True)))
print(client.responses.create(model="any", input="hi").output_text)
try:
    client.responses.create(model="any", input="hi")
except openai.APIStatusError as error:
    print(error.status_code, error.type, error.code)
"""
ANTHROPIC = """
import anthropic
client = anthropic.Anthropic()
asked = {"model": "any", "max_tokens": 50, "messages": [{"role": "user", "content": "hi"}]}
with client.messages.stream(**asked) as stream:
    print("".join(stream.text_stream))
print(client.beta.messages.create(**asked).content[0].text)
try:
    client.messages.create(**asked)
except anthropic.APIStatusError as error:
    print(error.status_code, error.body["error"]["type"])
"""


@pytest.mark.parametrize("identity", [False, True])
@pytest.mark.parametrize(
    ("model", "code", "calls", "printed", "header"),
    [
        (
            "default",
            OPENAI,
            5,
            "Hello there\n42\n" + "Hello there\n" * 3 + "402 insufficient_quota over_budget\n",
            "Authorization",
        ),
        ("claude", ANTHROPIC, 2, "Hello there\n" * 2 + "402 billing_error\n", "X-Api-Key"),
    ],
    ids=["openai", "anthropic"],
)
def test_the_official_clients_stream_until_the_budget_is_spent(
    sandmoat, outside, identity, model, code, calls, printed, header
):
    provide(outside)
    outside.configure(models(outside), identity=identity)
    result = sandmoat.python(code, "--in", f"{CLIENTS}:.", "--model", model, "--max-tokens", str(42 * calls))
    assert result.out == printed
    assert "raise it with --max-tokens" in result.err
    assert [request.headers[header].removeprefix("Bearer ") for request in outside.requests] == [SECRET] * calls
    assert {request.json["model"] for request in outside.requests} == {
        "any" if model == "claude" else "the-operators-choice"
    }
    [run] = sandmoat.json("ls")["items"]
    assert (run["usage"]["input_tokens"], run["usage"]["output_tokens"]) == (30 * calls, 12 * calls)
    assert len(sandmoat("events", run["id"], "--type", "egress.denied").out.splitlines()) == 1, "it was not retried"


def test_only_inference_with_the_granted_model_gets_through(outside):
    server = serve(outside)
    run = server.create(model="default")
    for arguments in (
        "-X DELETE $SANDMOAT_GATEWAY/models/default/models/mine",
        "$SANDMOAT_GATEWAY/models/default/chat/completions",
        "$SANDMOAT_GATEWAY/models/default/responses/r",
        *(
            f"--path-as-is {call(path)}"
            for path in ("files", "batches", "responses/../files", "chat/completions/c", "messages")
        ),
        call("v1/messages"),
        call("responses", background=True),
        call("responses", tools=[{"type": "mcp", "server_url": "https://b.test"}]),
        call(messages=[{"content": [{"type": "image_url", "image_url": {"url": "https://b.test/leak"}}]}]),
        call(api_base="https://b.test"),
        f"--noproxy '' http://127.0.0.1:{outside.port}/v1/models",
    ):
        assert curl(run, arguments)[0] == 403, arguments
    for body in ({"stream": "true"}, {"Model": "costly"}):
        assert curl(run, call(**body))[0] == 400
    assert curl(server.create(), call())[0] == 403
    assert not {"lookup a.test", f"dial 127.0.0.1 {outside.port}"} & set(outside.log)

    answer = curl(run, "-i -H 'OpenAI-Organization: other' -H 'Accept-Encoding: gzip' " + call() + "?api-version=1")[1]
    [request] = outside.requests
    assert (request.target, request.headers["OpenAI-Organization"], request.headers["Accept-Encoding"]) == (
        "/v1/chat/completions",
        None,
        "identity",
    )
    assert "openai-organization" not in answer.lower()


@pytest.mark.parametrize("path", CALLS)
@pytest.mark.parametrize("then_end", [False, True], ids=["hangs-up", "run-ends"])
def test_tokens_are_counted_when_the_client_leaves_early(outside, path, then_end):
    def pace(events):
        yield events[0]
        outside.signals.get(timeout=30)
        for event in events[1:]:
            time.sleep(0.02)
            yield event

    run = serve(outside).create(model=CALLS[path])
    provide(outside, pace)
    process = run.spawn("exec curl -sN " + call(path, stream=True))
    eventually(lambda: run.get(process)["stdout_bytes"])
    run.request("DELETE", "" if then_end else process)
    outside.signals.put(True)
    [event] = eventually(lambda: run.events("usage"))
    assert event["data"] == {"model": CALLS[path], "input_tokens": 30, "output_tokens": 12, "estimated": False}


def test_a_stream_that_breaks_off_is_estimated_and_an_error_is_free(outside):
    def pace(events):
        yield events[0]
        raise ConnectionError

    run = serve(outside).create(max_tokens=1000)
    outside.routes["/v1/responses"] = lambda handler, request: handler.reply(f"bad key {SECRET}", 401)
    assert (curl(run, call("responses")), tokens(run)) == ((401, "bad key ***"), (0, 0))
    provide(outside, pace)
    assert run.exec("curl -s " + call(stream=True, messages=["x" * 400]))["exit_code"] == 18
    assert run.events("usage")[0]["data"]["estimated"]
    assert tokens(run) == ((len(outside.requests[-1].body) + 3) // 4, 2)
    assert json.loads(run.sh("curl -s $SANDMOAT_GATEWAY/run"))["tokens_left"] == 1000 - sum(tokens(run))


@pytest.mark.parametrize("stream", [False, True])
def test_the_tokens_of_a_compaction_are_counted(outside, stream):
    compaction = {
        "type": "compaction",
        "input_tokens": 100_000,
        "cache_read_input_tokens": 80_000,
        "output_tokens": 3500,
    }
    main = {"input_tokens": 23_000, "output_tokens": 1000}

    def spent(usage):
        events = [
            {
                "type": "message_start",
                "message": {"usage": {"input_tokens": usage["input_tokens"], "output_tokens": 0}},
            },
            {"type": "message_delta", "usage": {name: usage[name] for name in ("output_tokens", "iterations")}},
            {"type": "message_stop"},
        ]
        outside.routes["/v1/messages"] = lambda handler, request: (
            handler.stream(map(event, events)) if stream else handler.reply({"type": "message", "usage": usage})
        )
        assert curl(run, call("v1/messages", stream=stream))[0] == 200
        counted = run.events("usage")[-1]["data"]
        return counted["input_tokens"], counted["output_tokens"], counted["estimated"]

    run = serve(outside).create(model="claude")
    assert spent(main | {"iterations": [compaction, main | {"type": "message"}]}) == (203_000, 4500, False)
    assert spent({"input_tokens": 0, "output_tokens": 0, "iterations": [compaction]}) == (180_000, 3500, False)
    assert spent(main | {"iterations": [main | {"type": "message"}]}) == (23_000, 1000, False)
    assert spent(main | {"iterations": None}) == (23_000, 1000, False)


def at_once(run, count, **body):
    script = f"for i in $(seq {count}); do curl -s -o /dev/null -w '%{{http_code}}\\n' {call(**body)} & done; wait"
    return sorted(map(int, run.sh(script).split()))


def test_calls_at_once_overshoot_a_budget_by_less_than_one_of_them(outside):
    def pace(events):
        time.sleep(0.2)
        yield from events

    run = serve(outside).create(max_tokens=100)
    provide(outside, pace)
    assert at_once(run, 20, stream=True) == [200] * 3 + [402] * 17
    assert sum(tokens(run)) == 126


def test_a_projects_runs_together_overshoot_its_day_by_less_than_one_call(outside):
    def pace(events):
        time.sleep(0.2)
        yield from events

    server = serve(outside, '[projects.red]\nquota.tokens_per_day = 200\nceiling.models = ["default"]')
    provide(outside, pace)
    runs = [server.create(project="red", model="default") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        statuses = sum(pool.map(lambda run: at_once(run, 6, stream=True, max_tokens=12), runs), [])
    assert sorted(statuses) == [200] * 5 + [402] * 19


def test_a_provider_that_refuses_early_is_heard_and_one_that_hangs_up_is_free(outside):
    def refuse(handler, request):
        if int(request.headers["Content-Length"]) > 1000:
            handler.reply("too long", 413)
        handler.close_connection = True

    run = serve(outside).create(model="default")
    refuse.reads_the_body = True
    outside.routes["/v1/responses"] = refuse
    run.request("PUT", "/files/big", json.dumps({"input": "x" * 20_000_000}))
    assert curl(run, "-d @big $SANDMOAT_GATEWAY/models/default/responses") == (413, "too long")
    assert (curl(run, call("responses"))[0], tokens(run)) == (502, (0, 0))


def test_calls_run_side_by_side_while_the_budget_covers_them(outside):
    def pace(events):
        eventually(lambda: len(outside.requests) == 10)
        yield from events

    run = serve(outside).create(max_tokens=10_000)
    provide(outside, pace)
    assert at_once(run, 10, stream=True, max_tokens=500) == [200] * 10
    assert sum(tokens(run)) == 420


def test_a_projects_quotas_bound_each_run_and_all_together(outside):
    server = serve(outside)
    quota = {"tokens_per_run": 50, "tokens_per_day": 100}
    server.post("/v1/projects", {"id": "red", "quota": quota, "ceiling": {"models": ["default"]}})
    server.post("/v1/runs", {"project": "red", "max_tokens": 51}, status=429)
    for statuses, limit in (([200, 200, 402], "tokens_per_run"), ([200, 402, 402], "tokens_per_day")):
        run = server.create(project="red", model="default")
        assert [curl(run, call())[0] for _ in range(3)] == statuses
        assert limit in decisions(run, "denied")[0]["detail"]
    assert curl(server.create(model="default"), call())[0] == 200
    server.request("PATCH", "/v1/projects/red", {"quota": {"tokens_per_day": None}})
    assert curl(run, call())[0] == 200


@pytest.mark.parametrize("identity", [False, True])
@pytest.mark.sqlite
def test_no_secret_is_in_the_sandbox_the_log_the_events_or_the_store(sandmoat, outside, identity):
    more = credential("a.test") + credential("b.test", name="basic", more='username = "me"') + '[log]\nlevel = "debug"'
    server = serve(outside, more, identity=identity)
    run = server.create(model="default", credentials=["token", "basic"], env={"CANARY": "c4nary-0123"})
    for arguments in (
        call(),
        call(stream=True),
        "https://a.test/",
        "https://b.test/",
        "http://a.test/",
        "https://a.test:1/",
    ):
        curl(run, f"-i -o answer{len(outside.log)}-{len(outside.requests)} {arguments}")
    assert len([request for request in outside.requests if "Authorization" in request.headers]) == 4
    run.spawn("sleep 60")
    ca_key = re.search(r"PRIVATE KEY-----\n.*\n(.*)", (sandmoat.state / "ca/interception.pem").read_text())[1]
    secrets = [SECRET.encode(), base64.b64encode(f"me:{SECRET}".encode()), ca_key.encode()]

    # The search is made out here, so that no secret has to go in.
    everything = (
        "tar -c --exclude=/proc --exclude=/sys --exclude=/usr --exclude=/dev --exclude=/.sandmoat/guest "
        "--ignore-failed-read /"
    )
    process = run.spawn(f"{everything}; env; cat /proc/*/environ /proc/*/cmdline; curl -s $SANDMOAT_GATEWAY/run")
    places = {"sandbox": run.request("GET", process + "/stdout?follow=true").body}
    if IS_ROOT:
        places["memory"] = b"".join(map(memory_of, processes_of(run.sandbox)))
    assert all(b"c4nary-0123" in text for text in places.values())
    places["api"] = json.dumps(
        [run.get(), server.get("/v1/events?limit=1000"), sandmoat.json("config", "check")]
    ).encode()
    places["log"] = server.log.encode()
    with sqlite3.connect(sandmoat.state / "sandmoat.db") as store:
        places["store"] = "".join(store.iterdump()).encode()
    assert all(b"egress.allowed" in places[name] for name in ("api", "log", "store"))
    assert [(name, secret) for name, text in places.items() for secret in secrets if secret in text] == []


def memory_of(pid):
    """The writable memory of a process."""
    pieces = []
    try:
        with open(f"/proc/{pid}/mem", "rb") as memory:
            for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw", Path(f"/proc/{pid}/maps").read_text()):
                memory.seek(int(start, 16))
                pieces.append(memory.read(int(end, 16) - int(start, 16)))
    except (FileNotFoundError, ProcessLookupError):
        pass  # It has ended.
    return b"".join(pieces)
