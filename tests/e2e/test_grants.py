"""Grants that a service declares for itself: parameters, ceilings, quotas, variables and upstreams."""

import json
import re
import signal

import pytest
from support import FIXTURES, eventually
from test_package import build_plugin, installed, prefix  # noqa: F401

SERVICES = f'plugins.services = ["{FIXTURES}/service-inspector.so", "drive", "mcp-connectors"]\n'
DEFAULTS = {"quota": "", "delete": "false", "rows": "10", "role": "viewer", "region": "", "under": "", "tables": ""}
DEFAULTS |= {"backends": ""}
RED = """
[projects.red]
quota.services.inspector = "2KiB"
[projects.red.ceiling.grants.inspector]
rows = 5
role = "editor"
region = "eu"
under = "teams/red"
tables = ["orders", "users:name"]
"""


def seen_by_service(run):
    return dict(line.split("=", 1) for line in run.sh("curl -sf $INSPECTOR_URL").splitlines())


def asking(**parameters):
    return {"grants": {"inspector": parameters}}


@pytest.mark.package
def test_a_service_built_outside_the_tree_declares_a_grant_that_a_ceiling_bounds(installed):  # noqa: F811
    library, _ = build_plugin(installed, "service")
    server = installed.serve(f'plugins.services = ["{library}"]\nprojects.red.ceiling.grants.my-service.times = 3')
    run = server.create(project="red", grants={"my-service": {"times": 3}})
    assert run.sh("curl -s $MY_SERVICE_URL") == f"Hello, {run.id} of red\n" * 3
    refusal = server.post("/v1/runs", {"project": "red", "grants": {"my-service": {"times": 4}}}, status=403)
    assert "`ceiling.grants.my-service.times`" in refusal["detail"]


def test_a_service_gets_typed_values_and_a_sandbox_gets_its_variables(sandmoat):
    server = sandmoat.serve(SERVICES)
    assert seen_by_service(server.create(services=["inspector"])) == DEFAULTS
    given = {"delete": True, "rows": 7, "role": "admin", "region": "eu", "under": "a/b", "tables": ["x", "y:z"]}
    run = server.create(**asking(**given))
    assert seen_by_service(run) == DEFAULTS | given | {"delete": "true", "rows": "7", "tables": "x,y:z"}
    shown = {"inspector": given | {"backends": []}}
    assert (run.get("")["services"], run.get("")["grants"]) == (["inspector"], shown)
    assert json.loads(run.sh("curl -s $SANDMOAT_GATEWAY/run"))["grants"] == shown
    assert run.sh("echo $INSPECTOR_ROLE") == "admin\n"
    assert server.create(env={"INSPECTOR_ROLE": "mine"}, **asking()).sh("echo $INSPECTOR_ROLE") == "mine\n"
    assert server.create().sh("env | grep -c -e INSPECTOR -e RCLONE || true") == "0\n"


def test_parameters_are_given_on_the_command_line(sandmoat):
    sandmoat.configure(SERVICES)
    flags = [f"--service=inspector:{pair}" for pair in ("rows=3", "delete=true", "tables=a", "tables=b:c")]
    assert {"rows=3", "delete=true", "tables=a,b:c"} < set(sandmoat.sh("curl -s $INSPECTOR_URL", *flags).out.split())
    assert "NAME:KEY=VALUE" in sandmoat.fails("run", "--service", "inspector:rows", "--", "true")
    assert "must not be empty" in sandmoat.fails("run", "--service", "inspector:under=", "--", "true")


def test_a_wrong_parameter_is_named(sandmoat):
    server = sandmoat.serve(SERVICES)
    for body, words in [
        (asking(rows=0), "`grants.inspector.rows` must be a whole number from 1 to 1000. Rows in one answer."),
        (asking(rows="3x"), "a whole number"),
        (asking(rows=1.5), "a whole number"),
        (asking(delete=1), "true or false"),
        (asking(role="root"), "one of viewer, editor, admin"),
        (asking(region=["a"]), "must be text"),
        (asking(region="a\nb"), "printable"),
        (asking(region={}), "a list of texts"),
        *((asking(under=path), "a folder such as a/b") for path in ("a/../b", "/a", "a/", "a//b", "a\\b", ".")),
        (asking(tables=["a:"]), "NAME or NAME:PART"),
        (asking(colour="red"), "`grants.inspector.colour` is not a parameter of that service, which has delete, rows"),
        (asking(backends=["main"]), "the configuration has no `[upstreams.inspector.main]`"),
        ({"grants": {"inspector": 3}}, "must be an object"),
        ({"drive": "read", "grants": {"drive": {"access": "write"}}}, "differs from `drive`"),
    ]:
        assert words in server.post("/v1/runs", body, status=400)["detail"], body
    assert 'add "other"' in server.post("/v1/runs", {"grants": {"other": {}}}, status=422)["detail"]


def test_a_ceiling_bounds_each_type_and_lowers_what_is_left_open(sandmoat):
    server = sandmoat.serve(SERVICES + RED + '[projects.blue]\nceiling.services = ["inspector"]\n[projects.green]')
    lowered = {"quota": "2048", "rows": "5", "region": "eu", "under": "teams/red"}
    assert seen_by_service(server.create(project="red", services=["inspector"])) == DEFAULTS | lowered
    within = asking(rows=5, role="editor", region="eu", under="teams/red/x", tables=["orders:id", "users:name"])
    assert seen_by_service(server.create(project="red", **within))["under"] == "teams/red/x"
    for project, name, value in [
        ("red", "delete", True),
        ("red", "rows", 6),
        ("red", "rows", "10"),
        ("red", "role", "admin"),
        ("red", "region", "us"),
        ("red", "under", "teams"),
        ("red", "under", "teams/redder"),
        ("red", "tables", ["orders", "users"]),
        ("red", "backends", ["missing"]),
        ("blue", "rows", 11),
    ]:
        refusal = server.post("/v1/runs", {"project": project} | asking(**{name: value}), status=403)
        assert f"`ceiling.grants.inspector.{name}`" in refusal["detail"]
    assert "`ceiling.services`" in server.post("/v1/runs", {"project": "green"} | asking(), status=403)["detail"]


def test_a_ceiling_is_changed_through_the_api_in_either_spelling(sandmoat):
    server = sandmoat.serve(SERVICES)

    def change(status=200, **body):
        return server.request("PATCH", "/v1/projects/red", body, status=status).json

    grants = {"inspector": {"rows": 20}, "drive": {"access": "write", "prefix": "red"}}
    body = {"id": "red", "quota": {"services": {"inspector": 7}}, "ceiling": {"grants": grants}}
    ceiling = server.post("/v1/projects", body)["ceiling"]
    assert (ceiling["drive"], ceiling["services"], ceiling["grants"]) == ("write", ["inspector"], grants)
    assert change(ceiling=ceiling)["ceiling"] == ceiling
    run = server.create(project="red", drive="write", **asking(rows=20))
    assert (run.created["drive"], seen_by_service(run)["quota"]) == ("write:red", "7")
    assert "services" not in change(quota={"services": {"inspector": None}})["quota"]
    assert seen_by_service(run)["quota"] == ""

    key = server.post("/v1/projects/red/keys", {"name": "k"})["key"]
    server.request("PUT", "/v1/projects/red/drive/red/a", b"a", key=key)
    server.request("PUT", "/v1/projects/red/drive/a", b"a", key=key, status=403)

    assert "`ceiling.grants.inspector.rows` must be" in change(400, ceiling=asking(rows=0))["detail"]
    assert "has no quota" in change(400, quota={"services": {"connectors": 1}})["detail"]
    # A client that knows only the short keys sends `grants` back as it got it.
    assert "`services` leaves out" in change(400, ceiling=ceiling | {"services": []})["detail"]
    assert change(ceiling=ceiling | {"drive": "none"})["ceiling"]["grants"] == {"inspector": {"rows": 20}}
    assert change(ceiling={"grants": {"inspector": None}})["ceiling"]["services"] == []


def test_a_second_drive_is_an_ordinary_service(sandmoat):
    archive = f'plugin.archive = {{ use = "drive", folder = "{sandmoat.folder}/archive" }}'
    server = sandmoat.serve(f'plugins.services = ["archive", "drive"]\n{archive}')
    run = server.create(drive="write", grants={"archive": {"access": "write", "prefix": "old"}})
    put = "curl -s -o /dev/null -w '%{{http_code}} ' -X PUT -d a $SANDMOAT_GATEWAY/{}".format
    paths = ["services/archive/old/a", "services/archive/a", "drive/a"]
    assert run.sh("; ".join(map(put, paths))) == "201 403 201 "
    assert run.sh("echo $RCLONE_CONFIG_DRIVE_URL").endswith("/drive/\n")
    assert run.sh("echo $RCLONE_CONFIG_ARCHIVE_URL").endswith("/services/archive/\n")


def test_a_template_grants_services(sandmoat):
    template = '[templates.default]\ndrive = "read"\ngrants.inspector.rows = 50\n'
    server = sandmoat.serve(SERVICES + template + RED)
    run = server.create(project="red")
    assert (run.created["drive"], seen_by_service(run)["rows"]) == ("read", "50")
    assert seen_by_service(server.create(project="red", **asking(rows=2)))["rows"] == "2"
    server.post("/v1/runs", {"project": "red"} | asking(rows=50), status=403)
    server.stop()
    sandmoat.configure('templates.default.drive = "write"')
    sandmoat.sh("echo a | sandmoat-cli drive put - a")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("projects.red.ceiling.grants.inspector.rows = 0", "`projects.red`: `ceiling.grants.inspector.rows` must be"),
        ("projects.red.quota.services.connectors = 1", "that service has no quota"),
        ('templates.big.grants.inspector.role = "root"', "`templates.big`: `grants.inspector.role` must be"),
        ("plugin.inspector.default_rows = 0", "parameter 'rows' has a default that is not a whole number from 1"),
        ("projects.red.ceiling.grants.inspecter = {}", "in `plugins.services`; the nearest is `inspector`"),
        ('plugin.inspector.variable = "MY URL"', "variable 'MY URL' must be named with letters"),
        ('plugin.inspector.variable = "RCLONE_CONFIG"', "sets the variable RCLONE_CONFIG, and so does that of drive"),
        ('plugin.inspector.most_rows = "many"', "`plugin.inspector.most_rows` must be a whole number\n"),
        ('upstreams.connectors.a.url = "http://a.test"', "[connectors.NAME]"),
    ],
)
def test_config_check_holds_the_file_to_the_declarations(sandmoat, config, words):
    sandmoat.configure(SERVICES + config)
    assert words in sandmoat.fails("config", "check")
    assert words in sandmoat.fails("run", "--", "true")


def test_a_service_sees_only_the_secrets_that_are_its_own_and_were_granted(sandmoat):
    sandmoat.env |= {"MAIN": "main-secret", "SPARE": "spare-secret", "TRACKER": "tracker-secret"}
    tables = """
    upstreams.inspector.main = { url = "http://a.test", value = { env = "MAIN" }, operations = ["get", "put"] }
    upstreams.inspector.spare = { url = "http://a.test", value = { env = "SPARE" } }
    connectors.main = { url = "http://b.test", value = { env = "TRACKER" } }
    connectors.tracker = { url = "http://b.test", value = { env = "TRACKER" } }
    """
    server = sandmoat.serve(SERVICES + tables)
    run = server.create(connectors=["main", "tracker"], drive="write:x", **asking(backends=["main:get"]))
    assert seen_by_service(run) == DEFAULTS | {"backends": "main:get", "upstream main": "Bearer main-secret for get"}
    inside = run.sh("env; curl -s $SANDMOAT_GATEWAY/run")
    assert "INSPECTOR_main=\n" in inside and "-secret" not in inside + json.dumps(run.get(""))
    for entry, words in [
        ("tracker", "[upstreams.inspector.tracker]"),
        ("main:x", "upstreams.inspector.main.operations"),
    ]:
        assert words in server.post("/v1/runs", asking(backends=[entry]), status=400)["detail"]

    sandmoat.configure(SERVICES + tables.replace('"MAIN"', '"SPARE"'))
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: seen_by_service(run)["upstream main"] == "Bearer spare-secret for get")


def bounds_after(sandmoat, verb, *pairs):
    flags = [f"--ceiling=grants.inspector.{pair}" for pair in pairs]
    return sandmoat.json("project", verb, "red", *flags)["ceiling"]["grants"].get("inspector")


def test_a_change_to_one_bound_keeps_the_others(sandmoat):
    sandmoat.configure(SERVICES)
    assert bounds_after(sandmoat, "create", "rows=") is None
    assert sandmoat.json("project", "show", "red")["ceiling"]["services"] == []
    assert bounds_after(sandmoat, "update", "rows=2", "tables=a,b") == {"rows": 2, "tables": ["a", "b"]}
    assert bounds_after(sandmoat, "update", "tables=a") == {"rows": 2, "tables": ["a"]}
    shown = sandmoat("project", "show", "red").out
    assert re.search(r"inspector +rows=2, tables=", shown) and "{}" not in shown
    assert bounds_after(sandmoat, "update", "tables=") == {"rows": 2}


def test_both_flags_take_a_list_in_both_spellings(sandmoat):
    sandmoat.configure(SERVICES)
    bounds = bounds_after(sandmoat, "create", "tables=a,b", "tables=c", "region=1,2", "under=7", "delete=true")
    assert bounds == {"tables": ["a", "b", "c"], "region": "1,2", "under": "7", "delete": True}
    for pairs in (["tables=a,c", "region=1,2"], ["tables=a", "tables=c"]):
        flags = [f"--service=inspector:{pair}" for pair in pairs]
        assert "tables=a,c" in sandmoat.sh("curl -s $INSPECTOR_URL", "--project=red", *flags).out.split()
    assert "is given twice" in sandmoat.fails("run", *["--service=inspector:rows=1"] * 2, "--", "true")
    assert "is given twice" in sandmoat.fails("project", "update", "red", *["--ceiling=grants.inspector.rows=1"] * 2)


def test_a_ceiling_gains_no_unknown_service_but_keeps_one_that_has_left(sandmoat):
    sandmoat.configure(SERVICES)
    assert "the nearest is `inspector`" in sandmoat.fails(
        "project", "create", "red", "--ceiling=grants.inspecter.rows=1"
    )
    bounds_after(sandmoat, "create", "rows=2", "role=editor")
    sandmoat.configure("")
    assert bounds_after(sandmoat, "update", "role=") == {"rows": 2}
    assert bounds_after(sandmoat, "update", "role=viewer") == {"rows": 2, "role": "viewer"}
    assert sandmoat.json("project", "update", "red", "--ceiling=grants.inspector=")["ceiling"]["services"] == []


def test_a_refusal_names_the_value_the_bound_and_the_nearest_permitted_service(sandmoat):
    server = sandmoat.serve(SERVICES + RED + "[projects.green]")

    def refusal(project, body, status=403):
        return server.post("/v1/runs", {"project": project} | body, status=status)["detail"]

    assert "asked for 6, but red allows at most 5" in refusal("red", asking(rows=6))
    assert "asked for [x], but red allows only [orders, users:name]" in refusal("red", asking(tables=["x"]))
    mistyped = {"services": ["inspecter"]}
    assert "the nearest is `inspector`" in refusal("red", mistyped)
    assert "the nearest is `inspector`" in refusal("default", mistyped, 422)
    assert refusal("green", mistyped).endswith("`ceiling.services` or `ceiling.grants` of the project green")


def test_a_refusal_that_a_service_records_and_throws_is_one_event(sandmoat):
    server = sandmoat.serve(SERVICES)
    run = server.create(services=["inspector"])
    assert "may not inspect" in run.sh("curl -s $INSPECTOR_URL/refused; curl -s $SANDMOAT_GATEWAY/drive/")

    def denied():
        return [event["data"] for event in run.get("/events?type=egress.denied")["items"]]

    eventually(lambda: any(data.get("service") == "drive" for data in denied()))
    assert [data["detail"] for data in denied()[:-1]] == ["that is not granted"]
