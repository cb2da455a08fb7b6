"""auth-oidc, against a real provider. clients/test_console.py has the console's sign-in."""

import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sign_on import log_in
from support import eventually
from test_plugins import passes
from test_roles import trail

pytestmark = pytest.mark.services


def status_of(server, token):
    with server.open("GET", "/v1/runs", key=token) as answer:
        return answer.status


def test_a_token_that_is_not_valid_is_refused_with_its_cause(sandmoat, oidc):
    oidc.restart(keys=["other"])
    oidc.restart(keys=["first", "ec"])
    server = sandmoat.serve(oidc.config())
    good = oidc.token()
    for token in (good, oidc.token("ec"), oidc.token(aud=["x", "sandmoat"]), oidc.token(header={"kid": None})):
        assert server.get("/v1/whoami", key=token)["actor"] == "user:alice@example.com"
    as_root = oidc.token(email="root@example.com")
    for token, cause in [
        (oidc.token(exp=time.time() - 1), "has expired"),
        (oidc.token(exp=None), "no `exp`"),
        (oidc.token(nbf=time.time() + 600), "not valid yet"),
        (oidc.token(header={"alg": "none"}), "algorithm"),
        (oidc.token(header={"alg": "HS256"}), "algorithm"),
        (oidc.token(header={"alg": "RS384"}), "signature"),
        (oidc.token("ec", header={"kid": "first"}), "signature"),
        (oidc.token(header={"crit": ["b64"]}), "extension"),
        (oidc.token(aud="other"), "another audience"),
        (oidc.token(aud=None), "another audience"),
        (oidc.token(iss=oidc.issuer + "/"), "issuer"),
        (oidc.token("other"), "signature"),
        (oidc.token("other", header={"kid": "first"}), "signature"),
        (as_root[: as_root.rindex(".")] + good[good.rindex(".") :], "signature"),
        (good[: good.rindex(".") + 1], "signature"),
        (oidc.token(email="a\nb"), "control character"),
    ]:
        assert cause in server.get("/v1/runs", key=token, status=401)["detail"], cause
    assert len(trail(server, "auth.failed", 16)) == 16 and good[-20:] not in server.log


def test_claims_give_roles_in_each_project_and_no_rule_gives_nothing(sandmoat, oidc):
    server = sandmoat.serve(oidc.config())
    red, blue, other = server.create(project="red"), server.create(project="blue"), server.create()
    mixed = oidc.token(groups=["red-team", "blue-readers"])
    assert [run["id"] for run in server.get("/v1/runs", key=mixed)["items"]] == [blue.id, red.id]
    page = server.get("/v1/runs?limit=1", key=mixed)
    assert [run["id"] for run in server.get(f"/v1/runs?cursor={page['next']}", key=mixed)["items"]] == [red.id]
    assert server.create(key=mixed).created["project"] == "red"
    red.post("/exec", {"argv": ["true"]}, key=mixed)
    assert "role viewer" in blue.post("/exec", {"argv": ["true"]}, key=mixed, status=403)["detail"]
    server.post("/v1/runs", {"project": "blue"}, key=mixed, status=403, headers={"Idempotency-Key": "k"})
    other.get(key=mixed, status=404)
    assert "blue, red" in server.get("/v1/events", key=mixed, status=400)["detail"]
    assert red.events("command.started")[0]["actor"] == "user:alice@example.com"
    both = oidc.token(groups=["red-team", "blue-team"])
    assert "name a project" in server.post("/v1/runs", {}, key=both, status=400)["detail"]

    auditor = oidc.token(groups=None, realm={"roles": ["auditor"]})
    assert len(server.get("/v1/runs", key=auditor)["items"]) == 4 and server.get("/v1/events", key=auditor)["items"]
    other.request("DELETE", key=auditor, status=403)
    server.post("/v1/projects", {"id": "green"}, key=oidc.token(email="root@example.com"))

    unverified = oidc.token(sub="mallory", email="root@example.com", email_verified=False, groups=["red"])
    for target in ("/v1/runs", "/v1/projects", "/v1/pools", "/v1/events", "/v1/snapshots", red.path):
        assert server.get(target, key=unverified, status=403)["detail"] == "no rule gives user:mallory a role"


def test_it_follows_the_providers_keys_and_outlasts_its_outage(sandmoat, oidc):
    old = oidc.token()
    oidc.close()
    server = sandmoat.serve(oidc.config('refresh = "2s"'))
    assert status_of(server, old) == 503 and status_of(server, server.key) == 200
    oidc.restart()
    eventually(lambda: status_of(server, old) == 200)
    oidc.restart(keys=["second", "first"])
    eventually(lambda: status_of(server, oidc.token("second")) == 200)
    oidc.close()
    eventually(lambda: server.log.count("cannot get the keys") >= 2)
    assert status_of(server, oidc.token("second")) == 200
    oidc.restart(keys=["second"])
    eventually(lambda: status_of(server, oidc.token()) == 401)


def test_a_new_key_works_at_once_and_made_up_ones_do_not_flood_the_provider(sandmoat, oidc):
    server = sandmoat.serve(oidc.config())
    assert status_of(server, oidc.token()) == 200
    oidc.restart(keys=["second", "first"])
    assert status_of(server, oidc.token("second")) == 200
    forged, began = oidc.token(header={"kid": "made-up"}), time.monotonic()
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda _: status_of(server, forged), range(200))) <= {401, 503}
    assert oidc.log.read_text().count("GET /jwks") <= time.monotonic() - began + 3


def test_a_token_that_expires_ends_its_streams(sandmoat, oidc):
    server = sandmoat.serve(oidc.config())
    run = server.create(project="red")
    process = run.spawn("echo first; sleep 600")
    token = oidc.token(exp=time.time() + 2)
    events = server.open("GET", run.path + "/events", headers={"Accept": "text/event-stream"}, key=token)
    output = server.open("GET", f"{run.path}{process}/stdout?follow=true", key=token)
    assert output.readline() == b"first\n"
    run.get(process + "?wait=true", key=token, status=401)
    for stream in (events, output):
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            stream.read()


def test_a_login_lasts_through_its_tokens_and_the_trail_names_the_person(sandmoat, oidc):
    secret = {"client_secret": "s3cret: +/", "token_endpoint_auth_method": "client_secret_basic"}
    oidc.restart(life=3, **secret)
    sandmoat.env["CLIENT_SECRET"] = secret["client_secret"]
    server = sandmoat.serve(oidc.config('client_secret = { env = "CLIENT_SECRET" }'))
    sandmoat.env |= {"SANDMOAT_URL": server.url, "SANDMOAT_STATE_DIR": str(sandmoat.folder / "laptop")}
    assert "sandmoat login" in sandmoat.fails("ls")
    status, said = log_in(sandmoat, "alice")
    assert (status, said) == (0, f"sandmoat: signed in to {server.url} as user:alice@example.com: member of red\n")
    [saved] = sandmoat.folder.glob("laptop/logins/*")
    assert saved.stat().st_mode & 0o777 == 0o600

    # Both outlive several tokens, and the provider takes each refresh token only once.
    script = "for i in 1 2 3 4 5 6 7; do echo $i; sleep 1; done; exit 3"
    for process in [sandmoat.start("run", "--", "sh", "-c", script) for _ in range(2)]:
        assert (*process.communicate(timeout=60), process.returncode) == (b"1\n2\n3\n4\n5\n6\n7\n", b"", 3)
    assert {run["created_by"] for run in server.get("/v1/runs")["items"]} == {"user:alice@example.com"}
    assert [event["actor"] for event in trail(server, "auth.signed_in")] == ["user:alice@example.com"]
    assert status_of(server, sandmoat("login", "--print-token").out.strip()) == 200
    refresh_token = json.loads(saved.read_text())["refresh_token"].encode()
    assert not any(refresh_token in path.read_bytes() for path in [*sandmoat.state.glob("*.db*"), server.log_file])

    oidc.restart(life=3, **secret)  # It has forgotten the refresh token.
    eventually(lambda: "run `sandmoat login` again" in sandmoat("ls", status=None).err)
    sandmoat("logout")
    assert not saved.exists()


def test_a_person_with_no_role_gets_no_token(sandmoat, oidc):
    server = sandmoat.serve(oidc.config())
    assert log_in(sandmoat, "mallory") == (125, "sandmoat: no rule gives user:mallory a role\n")
    assert not (sandmoat.state / "logins").exists()
    assert [event["actor"] for event in trail(server, "request.refused")] == ["user:mallory"]
    path = "/v1/sign-in/auth-oidc/token"
    assert "invalid_grant" in server.post(path, {"refresh_token": "x"}, key="", status=401)["detail"]
    assert "code_verifier" in server.post(path, {"code": "x"}, key="", status=400)["detail"]


def test_settings_that_cannot_work_are_named_and_the_plugin_passes_its_suite(sandmoat, oidc):
    for written, wrong, cause in [
        (oidc.issuer, "http://login.example", "`plugin.auth-oidc.issuer` must start with https://"),
        ('role = "admin"', 'role = "admin", projects = ["red"]', "rules[4].projects` cannot go with this role"),
        (', projects = ["red"]', "", "rules[0].projects` is required"),
        ('role = "admin"', 'role = "owner"', "must be admin, member, viewer or metrics"),
    ]:
        sandmoat.configure(oidc.config().replace(written, wrong))
        assert cause in sandmoat.fails("config", "check")
    sandmoat.configure(oidc.config())
    passes(sandmoat, "auth-oidc", 6)
    server = sandmoat.serve(oidc.config().replace(oidc.issuer, oidc.issuer + "/"))
    eventually(lambda: f"calls itself '{oidc.issuer}'" in server.log)
