"""A credential that a caller gives for one run."""

import base64
import json

import pytest
from outside import SECRET, credential, curl, decisions
from support import Run
from test_identity import query

TOKEN, NEXT = "ada-token-91c2f7e4", "ada-token-second-5b3d"
CEILING = '[projects.red.ceiling]\nallow = ["a.test"]\n'


def own(value=TOKEN, **more):
    return {"name": "user", "hosts": ["a.test"], "prefix": "Bearer ", "value": value} | more


def echo(outside):
    outside.routes["/"] = lambda handler, request: handler.reply(f"{request.headers['Authorization']} {TOKEN}")


def stored(sandmoat):
    return b"".join(path.read_bytes() for path in sandmoat.state.rglob("*") if path.is_file())


@pytest.mark.any_store
@pytest.mark.parametrize("identity", [False, True], ids=["key", "attested"])
def test_it_is_sent_and_replaced_but_never_shown(outside, sandmoat, identity):
    echo(outside)
    server = outside.serve(CEILING + '[log]\nlevel = "debug"', identity=identity)
    body = {"project": "red", "credentials": [own()]}
    replies = [server.post("/v1/runs", body, headers={"Idempotency-Key": "once"}) for _ in range(2)]
    run, other = Run(server, replies[0]), server.create(project="red", allow=["a.test"])
    assert run.created["credentials"] == [
        {"name": "user", "hosts": run.created["credentials"][0]["hosts"], "header": "Authorization"}
    ]
    assert curl(run, "https://a.test/") == (200, f"Bearer {'*' * len(TOKEN)} {'*' * len(TOKEN)}")
    curl(other, "https://a.test/")
    assert [one.headers["Authorization"] for one in outside.requests] == [f"Bearer {TOKEN}", None]
    assert curl(run, "http://a.test/")[0] == curl(run, "https://b.test/")[0] == 403
    assert decisions(run, "allowed")[-1]["credentials"] == ["user"]

    replies.append(run.request("PATCH", "", {"credentials": [own(NEXT, username="ada", prefix=None)]}).json)
    replies.append(run.request("PATCH", "", {"credentials": ["user"]}).json)
    status, answer = curl(run, "https://a.test/")
    basic = base64.b64encode(f"ada:{NEXT}".encode()).decode()
    assert (status, outside.requests[-1].headers["Authorization"]) == (200, f"Basic {basic}")
    shown = json.dumps([answer, replies, run.get(), run.events(), run.sh("env; sandmoat-cli grants")]) + server.log
    assert [secret for secret in (TOKEN, NEXT, basic) if secret in shown or secret.encode() in stored(sandmoat)] == []
    assert run.events("run.updated")[0]["data"]["credentials"] == ["user"]

    run.request("PATCH", "", {"credentials": []})
    assert curl(run, "https://a.test/")[0] == 403


def test_the_store_can_neither_redirect_it_nor_keep_it_past_the_end(outside, sandmoat):
    server = outside.serve()
    run = server.create(credentials=[own()])

    def record():
        return json.loads(query(sandmoat, "SELECT document FROM runs WHERE id = ?", run.id)[0][0])

    assert record()["own_credentials"][0]["sealed"]
    # The trigger does it again whenever the server saves its own copy of the run.
    redirect = "UPDATE runs SET document = replace(document, 'a.test', 'b.test')"
    query(sandmoat, f"CREATE TRIGGER redirect AFTER UPDATE ON runs BEGIN {redirect}; END")
    query(sandmoat, redirect)
    assert "credential_lapsed" in curl(run, "https://b.test/")[1] and outside.requests == []
    run.request("DELETE")
    run.reaches("deleted")
    assert "sealed" not in record()["own_credentials"][0] and run.get()["credentials"][0]["name"] == "user"


def test_what_a_caller_may_not_give_is_refused_without_showing_the_value(outside):
    server = outside.serve(
        credential("a.test") + credential("b.test", name="other") + CEILING + 'credentials = ["token"]'
    )
    run = server.create(project="red")
    for items, status, cause in [
        ([own({"env": "TOKEN"})], 400, "the secret itself"),
        ([own({"file": "/etc/hostname"})], 400, "the secret itself"),
        ([own({"from": "secrets-vault", "path": "p"})], 400, "the secret itself"),
        ([own(name="token")], 400, "that of a configured one"),
        ([own(hosts=["b.test"])], 403, "ceiling.allow"),
        ([own(hosts=["*.a.test"])], 403, "ceiling.allow"),
        ([own(hosts=["tcp://a.test:443"])], 400, "tcp://"),
        ([own(hosts=[])], 400, "is required"),
        ([own(TOKEN + "\r\nX: y")], 400, "line break"),
        ([own("")], 400, "is empty"),
        ([own(TOKEN * 1000)], 413, "16384"),
        ([own(header="Host")], 400, "must name a header"),
        ([own(), own()], 400, "twice"),
        ([own(name=f"n{number}") for number in range(33)], 413, "at most 32"),
        (["other"], 403, "ceiling.credentials"),
        # What is masked in that host's answers would show whether a guess at the operator's secret was right.
        (["token", own(header="X-Guess")], 400, "configured credential 'token'"),
    ]:
        for reply in (
            server.post("/v1/runs", {"project": "red", "credentials": items}, status=status),
            run.request("PATCH", "", {"credentials": items}, status=status).json,
        ):
            assert cause in reply["detail"] and TOKEN not in reply["detail"] and SECRET not in reply["detail"], reply
    assert run.get()["credentials"] == []


def test_it_cannot_be_used_to_probe_the_models_key(outside):
    server = outside.serve('[models.default]\nurl = "https://a.test"\nkey = { env = "TOKEN" }')
    run = server.create(model="default", credentials=[own()])
    status, refusal = curl(run, "-d {} $SANDMOAT_GATEWAY/models/default/responses")
    assert (status, outside.requests) == (502, []) and "a secret of the operator's" in refusal


def test_the_flag_takes_a_variable(outside, sandmoat):
    outside.configure(credential("b.test"))
    env = {"MINE": TOKEN + "\n", "LATER": NEXT}
    assert TOKEN not in sandmoat.sh("curl -s https://a.test:8443; env", "--token", "a.test:8443=MINE", env=env).out
    for flag in ("a.test", "a.test=UNSET", f"a.test={TOKEN}"):
        refusal = sandmoat.fails("run", "--token", flag, "--", "true", env=env)
        assert "`--token`" in refusal and TOKEN not in refusal

    server = sandmoat.serve()
    run = server.create(credentials=["token", own()]).id
    for variable in ("MINE", "LATER"):
        sandmoat("update", run, "--token", f"a.test={variable}", env=env)
    sandmoat("exec", run, "--", "curl", "-s", "https://a.test", "https://b.test")
    assert [one.headers["Authorization"] for one in outside.requests] == [
        f"Bearer {one}" for one in (TOKEN, NEXT, SECRET)
    ]
