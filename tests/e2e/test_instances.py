"""Named instances of a plugin, and settings that hold tables."""

import signal

import pytest
from support import FIXTURES, eventually

SHOW = FIXTURES / "service-settings.so"
ONE = f'plugins.services = ["one"]\n[plugin.one]\nuse = "{SHOW}"\n'


def answer_to(run, prompt):
    return run.get(run.prompt(prompt) + "?wait=true")["text"]


def test_a_template_chooses_among_instances_of_a_harness(sandmoat):
    server = sandmoat.serve("""
        plugin.bash = { use = "harness-shell", shell = "bash" }
        plugin.path = { use = "harness-shell", shell = "/bin/sh" }
        templates = { b.harness = "bash", p.harness = "path" }""")
    for template, harness, text in [
        ("default", "harness-shell", "sh\n"),
        ("b", "bash", "bash\n"),
        ("p", "path", "/bin/sh\n"),
    ]:
        run = server.create(template=template)
        assert (run.created["harness"], answer_to(run, "echo $0")) == (harness, text)


def test_each_instance_of_a_service_has_its_own_route_settings_grant_and_folder(sandmoat):
    (sandmoat.folder / "token").write_text("from-a-file\n")
    sandmoat.env["TOKEN"] = "from-a-variable"
    server = sandmoat.serve(f"""
        plugins.services = ["one", "two"]
        plugin.one = {{ use = "{SHOW}", login.token = {{ env = "TOKEN" }} }}
        plugin.two.use = "{SHOW}"
        [[plugin.two.rules]]
        claim = "groups"
        projects = ["red", "blue"]
        [[plugin.two.rules]]
        claim = "email"
        login.token = {{ file = "{sandmoat.folder}/token" }}""")
    ask = "curl -s $SANDMOAT_GATEWAY/services/"
    run = server.create(services=["one", "two"])
    assert run.sh(ask + "one") == "request 1\ntoken from-a-variable\n"
    assert run.sh(ask + "one").startswith("request 2\n")
    assert run.sh(ask + "two") == "request 1\nrule groups red,blue\nrule email \n  token from-a-file\n"
    assert (sandmoat.state / "instance-one").stat().st_mode & 0o777 == 0o700
    assert "not_granted" in server.create(services=["one"]).sh(ask + "two")


@pytest.mark.sqlite
def test_a_store_keeps_its_records_when_it_is_given_a_name(sandmoat):
    sandmoat("project", "create", "red")
    sandmoat.configure('plugins.store = "main"\nplugin.main.use = "sqlite-store"')
    assert "red" in sandmoat("project", "list").out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ONE + 'rules = [{ claim = "a" }, { clam = "b" }]', "`plugin.one.rules[1].clam` is not a known key"),
        (ONE + "rules = [{}]", "`plugin.one.rules[0].claim` is required: A claim."),
        (ONE + 'rules = [{ claim = "a", projects = [1] }]', "`plugin.one.rules[0].projects[0]` must be text"),
        (ONE + 'rules = ["a"]', "`plugin.one.rules[0]` must be a table"),
        (ONE + 'rules = { claim = "a" }', "`plugin.one.rules` must be a list"),
        (ONE + "rules = [" + '{ claim = "a" },' * 1001 + "]", "has more than 1000 entries"),
        (ONE + "login = []", "`plugin.one.login` must be a table"),
        (ONE + 'login.token = "hunter2"', "`plugin.one.login.token` is a secret"),
        ('plugin.idle = { use = "harness-shell", shel = "a" }', "`plugin.idle.shel` is not a known key"),
        ('plugin.idle.use = "harness-shel"', "`plugin.idle.use` cannot be used: there is no plugin"),
        ('plugin.idle.shell = "sh"', "needs the key `use`"),
        ('plugin.Big.use = "drive"', "`plugin.Big` must be named with lower-case"),
        ('plugin.drive.use = "web-search"', "drive is a bundled plugin"),
        ('plugin.a.use = "b"\nplugin.b.use = "drive"', "not another instance"),
        ('plugins.harness = "a"\nplugin.a.use = "drive"', "drive is a service plugin, but a harness plugin is needed"),
        (f'plugins.harness = {{ path = "a", sha256 = "{"0" * 64}" }}\nplugin.a.use = "drive"', "in `plugin.a.use`"),
        (f'plugins.services = ["{SHOW}"]\nplugin.service-settings.use = "drive"', "the same name as the plugin"),
        ('plugins.egress = "out"\nplugin.out = { use = "egress-proxy", max_header = "1" }', "`plugin.out.max_header`"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_wrong_table_is_refused_by_its_key(sandmoat, text, cause):
    sandmoat.configure(text)
    message = sandmoat.fails("config", "check")
    assert cause in message and "hunter2" not in message


def test_the_commands_know_an_instance_by_its_name(sandmoat):
    sandmoat.configure(ONE + 'rules = [{ claim = "a" }]')
    assert "one" in sandmoat.json("config", "check")["plugins"]
    assert not (sandmoat.state / "instance-one").exists()
    report = sandmoat.json("plugins", "check", "one")
    assert (report["name"], report["ok"]) == ("one", True)


def test_a_change_inside_a_table_needs_a_restart(sandmoat):
    server = sandmoat.serve(ONE + 'rules = [{ claim = "a" }]')
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "config.reloaded" in server.log)
    assert "need a restart" not in server.log
    sandmoat.configure(ONE + 'rules = [{ claim = "b" }]')
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "`plugin.one` need" in server.log)


def test_config_check_warns_of_an_instance_that_nothing_uses(sandmoat):
    sandmoat.configure(ONE + f'[plugin.idle]\nuse = "{SHOW}"')
    warnings = sandmoat("config", "check").err
    assert "`plugin.idle` is not in use" in warnings and "plugin.one" not in warnings


@pytest.mark.sqlite
def test_a_database_in_a_missing_folder_is_named_by_its_key(sandmoat):
    missing = sandmoat.folder / "missing"
    sandmoat.configure(f'plugins.store = "db"\nplugin.db = {{ use = "sqlite-store", path = "{missing}/my.db" }}')
    assert f"`plugin.db.path` is in the folder {missing}, which" in sandmoat.fails("project", "list")
