"""What `sandmoat reload` and `sandmoat config check` report."""

import re

import pytest
from test_roles import trail

FAULTY = """
colour = "red"
[server]
listen = "nowhere"
admin_keys = [{ env = "UNSET" }, "in the clear"]
[plugins]
policies = ["policy-webhook"]
sinks = ["sink-webhook"]
[plugin.policy-webhook]
url = "https://policy.test"
actions = ["exec"]
[plugin.sink-webhook]
timeout = "soon"
[templates.a]
memory = "lots"
allow = ["a.test", "https://b.test", "c.test/"]
[templates.b]
cpus = 2
[credentials.git]
hosts = ["*"]
value = { env = "UNSET" }
[models.default]
url = "ftp://a.test"
"""


def test_a_reload_says_what_was_applied_what_waits_and_what_was_rejected(sandmoat):
    server = sandmoat.serve("templates.kept = {}\ntemplates.gone = {}")
    assert sandmoat("reload").out == "Nothing has changed.\n"
    changed = 'identity.enabled = true\nplugin.sqlite-store.sync = true\nruns.idle_timeout = "1h"\n'
    sandmoat.configure(changed + "templates = { kept = {}, new = {} }")
    assert [re.split("  +", line) for line in sandmoat("reload").out.splitlines()] == [
        ["applied", "runs.idle_timeout"],
        ["applied", "templates.gone"],
        ["applied", "templates.new"],
        ["needs a restart", "plugin.sqlite-store"],
        ["needs a restart", "identity"],
    ]
    assert server.create(template="new").created["identity"] == "key"
    again = sandmoat.json("reload")
    assert (again["applied"], again["needs_restart"]) == ([], ["plugin.sqlite-store", "identity"])

    sandmoat.configure('templates.third = {}\ntemplates.a.memory = "lots"\nruns.retention = 1')
    result = sandmoat("reload", status=125)
    assert [line.split("`")[1] for line in result.out.splitlines()] == ["templates.a.memory", "runs.retention"]
    server.create(template="new")
    server.post("/v1/runs", {"template": "third"}, status=400)
    [rejected] = trail(server, "config.rejected")
    assert (rejected["actor"], len(rejected["data"]["rejected"])) == ("admin", 2)
    assert trail(server, "config.reloaded")[1]["data"]["needs_restart"] == again["needs_restart"]
    metrics = server.request("GET", "/metrics").body.decode()
    assert re.findall(r'config_reloads_total{result="rejected"} (\d)', metrics) == ["1"]
    server.post("/v1/reload", key=server.post("/v1/projects/default/keys", {})["key"], status=403)


def test_config_check_reports_every_error_at_once_and_none_twice(sandmoat):
    sandmoat.configure(FAULTY)
    keys = [line.split("`")[1] for line in sandmoat.fails("config", "check").splitlines()]
    assert sorted(keys) == [
        "colour",
        "credentials.git.hosts[0]",
        "credentials.git.value",
        "models.default.url",
        "plugin.policy-webhook.actions",
        "plugin.sink-webhook.timeout",
        "plugin.sink-webhook.url",
        "server.admin_keys[0]",
        "server.admin_keys[1]",
        "server.listen",
        "templates.a.allow[1]",
        "templates.a.allow[2]",
        "templates.a.memory",
        "templates.b.cpus",
    ]


def test_config_check_warns_of_what_nothing_uses_and_what_nothing_defines(sandmoat):
    sandmoat.configure("""
        warm_pool = { enabled = true, projects = ["read"] }
        plugin.postgres-store.url = { env = "UNSET" }
        plugin.auth-oidc = { audience = "a" }
        connectors.tracker.url = "https://a.test"
        upstreams.greeter.one.url = "https://a.test"
        projects.red.ceiling = { credentials = ["git"], models = ["large"] }""")
    warnings = sandmoat.json("config", "check")["warnings"]
    assert [warning.split("`")[1] for warning in warnings] == [
        "plugin.auth-oidc",
        "plugin.postgres-store",
        "connectors",
        "upstreams.greeter",
        "projects.red.ceiling.credentials",
        "projects.red.ceiling.models",
        "warm_pool.projects",
    ]
    assert "red" in warnings[-1].split("'read'")[1] and warnings[0] in sandmoat("config", "check").err
    sandmoat.configure('plugins.sinks = ["sink-webhook"]\nplugin.sink-webhook.url = "https://a.test"')
    assert sandmoat("config", "check").err == "" and sandmoat.sh("true").err == ""


def sign_on(role="viewer", projects='["red"]'):
    rule = f'{{ claim = "groups", value = "a", role = "{role}", projects = {projects} }}'
    return f"""plugins.auth = ["auth-oidc"]
        plugin.auth-oidc = {{ issuer = "https://login.test", audience = "a", rules = [{rule}] }}
        projects.red = {{}}\n"""


def test_a_reload_rejects_settings_with_which_a_plugin_would_not_start(sandmoat):
    server = sandmoat.serve("")
    run = server.create()
    sandmoat.configure(sign_on(role="veiwer"))
    assert "`plugin.auth-oidc.rules[0].role` must be" in sandmoat("reload", status=125).out
    server.get("/v1/projects/red", status=404)
    sandmoat.configure(sign_on(projects='["red", "redd", "*"]'))
    report = sandmoat.json("reload")
    assert report["needs_restart"] == ["plugins"] and report["warnings"] == sandmoat.json("config", "check")["warnings"]
    assert [warning.split("'")[1] for warning in report["warnings"]] == ["redd"]
    assert run.sh("echo alive") == "alive\n"


def test_config_check_warns_of_one_admin_key_under_two_names(sandmoat):
    sandmoat.env["KEY"] = "k" * 16
    sandmoat.configure('server.admin_keys = [{ name = "ada", env = "KEY" }, { name = "bob", env = "KEY" }]')
    assert "both admin:ada and admin:bob" in sandmoat("config", "check").err


@pytest.mark.parametrize("fault", ['token = "in the clear"', 'token = { env = "HOME" }, refresh = "1s"'])
def test_a_faulty_source_is_not_blamed_on_its_secrets(sandmoat, fault):
    sandmoat.configure(f"""plugins.secrets = ["secrets-vault"]
        plugin.secrets-vault = {{ url = "https://vault.test", {fault} }}
        models.default = {{ api = "openai", key = {{ from = "secrets-vault", path = "a/b", field = "c" }} }}""")
    [error] = sandmoat.fails("config", "check").splitlines()
    assert "`plugin.secrets-vault." in error
