"""What real clients and providers need of the model route: other calls, Gemini's format, headers and quirks."""

import json
import shlex
from pathlib import Path

import pytest
from outside import SECRET, curl, decisions
from provider import event, provide
from support import eventually
from test_models import tokens

KEYED = 'url = "https://a.test/v1"\nkey = { env = "TOKEN" }\n'
GEMINI = 'api = "gemini"\nurl = "https://a.test"\nkey = { env = "TOKEN" }\nmodel = "pinned"\n'


def start(outside, table, **options):
    provide(outside)
    return outside.serve("[models.default]\n" + table).create(model="default", **options)


def post(run, path, body, flags=""):
    return curl(run, f'{flags} -d {shlex.quote(json.dumps(body))} "$SANDMOAT_GATEWAY/models/default/{path}"')


def always(outside, body, status=200):
    outside.routes.clear()
    outside.routes["/"] = lambda handler, request: handler.reply(body, status)


@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("openai", "responses/input_tokens"),
        ("anthropic", "v1/messages/count_tokens"),
        ("gemini", "v1/models/m:countTokens"),
    ],
)
def test_counting_and_listing_are_free_even_when_the_budget_is_spent(outside, api, path):
    run = start(outside, f'api = "{api}"\n{KEYED}', max_tokens=0)
    always(outside, {"usage": {"input_tokens": 9}, "echo": SECRET})
    status, body = post(run, path, {})
    assert status == 200 and SECRET not in body
    for listing in ("models?limit=5&key=mine", "v1/models/some-model.1"):
        assert curl(run, f'"$SANDMOAT_GATEWAY/models/default/{listing}"')[0] == 200
    assert [(one.method, one.target) for one in outside.requests] == [
        ("POST", "/v1/" + path.removeprefix("v1/")),
        ("GET", "/v1/models?limit=5"),
        ("GET", "/v1/models/some-model.1"),
    ]
    assert all(SECRET in str(one.headers) for one in outside.requests) and run.events("usage") == []
    for flags, other in [("-X DELETE", "models/m"), ("", "models/m/../../files"), ("", "models/%2e%2e"), ("", "files")]:
        assert curl(run, f"--path-as-is {flags} $SANDMOAT_GATEWAY/models/default/{other}")[0] in (400, 403)
    assert len(outside.requests) == 3


def test_embeddings_and_compacting_are_metered(outside):
    run = start(outside, KEYED, max_tokens=50)
    always(outside, {"data": [{"embedding": [0.5] * 5000}], "usage": {"prompt_tokens": 8, "total_tokens": 8}})
    assert post(run, "embeddings", {"input": "hi"})[0] == 200 and tokens(run) == (8, 0)
    always(outside, {"output": [], "usage": {"input_tokens": 30, "output_tokens": 12}})
    assert post(run, "v1/responses/compact", {"input": "hi"})[0] == 200 and tokens(run) == (38, 12)
    assert post(run, "embeddings", {"input": "hi"})[0] == 402


def test_geminis_format_is_pinned_keyed_and_metered(outside):
    run = start(outside, GEMINI, max_tokens=150)
    assert run.sh("echo $GEMINI_API_KEY ${GOOGLE_GEMINI_BASE_URL#$SANDMOAT_GATEWAY}") == "sandmoat /models/default\n"
    first = {"candidates": [{"content": {"parts": [{"text": "12345678"}]}}], "usageMetadata": {"promptTokenCount": 30}}
    usage = {"promptTokenCount": 30, "candidatesTokenCount": 5, "thoughtsTokenCount": 7, "totalTokenCount": 42}
    last = {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}
    asked = {"contents": [], "generationConfig": {"maxOutputTokens": 9}, "Model": "models/other"}

    def streams(*chunks):
        outside.routes = {"/": lambda handler, request: handler.stream(event(one, named=False) for one in chunks)}
        return post(run, "v1beta/models/mine:streamGenerateContent?alt=sse&key=own", asked, "-H 'X-Goog-Api-Key: own'")

    assert streams(first, last)[0] == 200 and tokens(run) == (30, 12)
    [sent] = outside.requests
    assert (sent.target, sent.headers.get_all("X-Goog-Api-Key")) == (
        "/v1beta/models/pinned:streamGenerateContent?alt=sse",
        [SECRET],
    )
    assert sent.json == {"contents": [], "generationConfig": {"maxOutputTokens": 9}}
    streams(first)
    assert tokens(run) == (60, 14) and run.events("usage")[-1]["data"]["estimated"]
    for path, whole in [("generateContent", last), ("streamGenerateContent", [first, last])]:
        always(outside, whole)
        assert post(run, f"v1beta/models/mine:{path}", asked)[0] == 200
    assert tokens(run) == (120, 38)
    status, refusal = post(run, "v1beta/models/mine:generateContent", asked)
    assert status == json.loads(refusal)["error"]["code"] == 402
    for path in ("v1beta/models/m:predict", "v1beta/tunedModels/m:generateContent", "v1beta/cachedContents"):
        assert post(run, path, asked)[0] == 403


def test_the_operator_adds_headers_and_chooses_the_keys(outside, sandmoat):
    sandmoat.env["TEAM"] = "team-secret-5521"
    headers = 'headers = { X-Team = { env = "TEAM" }, User-Agent = "ours" }\nkey_header = "api-key"\n'
    run = start(outside, KEYED + headers)
    outside.routes = {"/": lambda handler, request: handler.reply({"seen": str(request.headers)})}
    status, echo = post(run, "responses", {}, "-H 'X-Team: mine' -H 'Session-Id: s' -H 'OpenAI-Project: other'")
    sent = outside.requests[0].headers
    assert [sent.get_all(name) for name in ("X-Team", "User-Agent", "api-key", "Session-Id")] == [
        ["team-secret-5521"],
        ["ours"],
        [SECRET],
        ["s"],
    ]
    assert "Authorization" not in sent and "OpenAI-Project" not in sent
    assert status == 200 and "ours" in echo and SECRET not in echo and "team-secret" not in echo

    for setting, cause in [
        ('headers = { Host = "b.test" }', "must name a header"),
        ('headers = { authorization = "x" }', "carries `key`"),
        ('headers = { x-a = "one\\ntwo" }', "control character"),
        ('key_header = "a b"', "must name a header"),
    ]:
        sandmoat.configure(f"[models.default]\n{KEYED}{setting}")
        assert cause in sandmoat.fails("config", "check")


@pytest.mark.parametrize("told", [False, True], ids=["found out", "configured"])
def test_a_provider_that_rejects_stream_options_is_asked_without(outside, told):
    run = start(outside, KEYED + "stream_options = false\n" * told)

    def strict(handler, request):
        if "stream_options" in request.json:
            return handler.reply({"detail": [{"loc": ["body", "stream_options"], "msg": "not permitted"}]}, 422)
        last = {"choices": [{"delta": {"content": "Hi"}}], "usage": {"prompt_tokens": 30, "completion_tokens": 12}}
        handler.stream([event(last, named=False), "data: [DONE]\n\n"])

    outside.routes = {"/": strict}
    for options in ({}, {"stream_options": {"include_usage": True}}):
        status, body = post(run, "chat/completions", {"stream": True} | options)
        assert status == 200 and '"Hi"' in body
    assert (tokens(run), len(outside.requests)) == ((60, 24), 2 if told else 4)
    # A sandbox must not get rid of the usage figures by having the member rejected.
    assert post(run, "chat/completions", {"stream": True, "stream_options": {"bad": 1}})[0] == (200 if told else 422)


def test_a_refusal_names_the_tool_or_the_member(outside):
    run = start(outside, KEYED + 'pass_members = ["extra_body"]')
    for body, cause in [
        ({"tools": [{"type": "web_search"}]}, "the tool `web_search`"),
        ({"provider": {"data_collection": "allow"}}, "`provider` could choose another"),
        ({"model": "some/model:online"}, "`:online` in the model's name"),
    ]:
        status, refusal = post(run, "responses", body)
        assert status == 403 and cause in refusal and cause in decisions(run, "denied")[-1]["detail"]
    assert post(run, "responses", {"model": "m", "extra_body": {"google": {}}})[0] == 200


def test_a_silent_connection_to_the_provider_is_kept_alive(outside):
    run = start(outside, KEYED)
    timers = []

    def look(handler, request):
        found = Path("/proc/net/tcp").read_text()
        ends = f":{request.connection:04X} 0100007F:{outside.port:04X}"
        timers.extend(line.split()[5] for line in found.splitlines() if ends in line)
        handler.reply({})

    outside.routes = {"/": look}
    eventually(lambda: post(run, "responses", {}) and timers[-1].startswith("02:"))  # The kernel's keepalive timer.
    assert int(timers[-1][3:], 16) <= 60 * 100
