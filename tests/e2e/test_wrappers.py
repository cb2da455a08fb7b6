"""Plugins that wrap other plugins."""

import re
import signal

import pytest
from support import FIXTURES, ROOT, eventually
from test_instances import SHOW, answer_to
from test_plugins import passes

STORE, RUNTIME = FIXTURES / "template-store.so", FIXTURES / "runtime-wrapper.so"
SERVICE, HARNESS = FIXTURES / "service-wrapper.so", FIXTURES / "harness-wrapper.so"


@pytest.mark.sqlite
def test_a_wrapped_store_gets_its_settings(sandmoat):
    elsewhere = sandmoat.folder / "elsewhere.db"
    config = f'plugins.store = "{STORE}"\nplugin.sqlite-store = {{ path = "{elsewhere}", sync = true }}'
    server = sandmoat.serve(config)
    assert elsewhere.exists() and not (sandmoat.state / "sandmoat.db").exists()
    sandmoat.configure(config.replace("true", "false"))
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "`plugin.sqlite-store` need a restart" in server.log)
    sandmoat.configure(config.replace("true", '"yes"'))
    assert "`plugin.sqlite-store.sync` must be true or false" in sandmoat.fails("config", "check")


@pytest.mark.sqlite
def test_a_wrapped_store_keeps_its_optional_interfaces(sandmoat):
    sandmoat.configure(f'plugins.store = "{STORE}"')
    for verb in ("create", "delete", "create"):
        sandmoat("project", verb, "acme")


def test_wrappers_stack_in_the_order_given(sandmoat):
    server = sandmoat.serve(f"""
        plugins = {{ services = ["outer"], harness = "first" }}
        plugin.outer = {{ use = "{SERVICE}", wraps = "middle", mark = "o" }}
        plugin.middle = {{ use = "{SERVICE}", wraps = "{SHOW}", mark = "m" }}
        plugin.service-settings.rules = [{{ claim = "innermost" }}]
        plugin.first = {{ use = "{HARNESS}", wraps = "second", prefix = "1 " }}
        plugin.second = {{ use = "{HARNESS}", prefix = "echo $0 2 " }}
        plugin.harness-shell.shell = "bash" """)
    run = server.create(services=["outer"])
    answer = run.sh("curl -si $SANDMOAT_GATEWAY/services/outer")
    assert "x-marks: mo" in answer.lower() and "rule innermost" in answer
    assert answer_to(run, "prompt") == "bash 2 1 prompt\n"


def test_a_wrapper_has_the_capabilities_and_weaker_modes_of_what_it_wraps(sandmoat):
    sandmoat.configure(f"""
        accept = ["shared-uid"]
        templates.python.image = "python:3"
        plugins = {{ runtime = "outer", services = ["marked"] }}
        plugin.outer = {{ use = "{RUNTIME}", wraps = "{RUNTIME}" }}
        plugin.marked = {{ use = "{SERVICE}", wraps = "drive", mark = "m" }}""")
    assert sandmoat.json("config", "check")["accept"] == ["shared-uid"]
    assert "max_memory" in sandmoat.fails("run", "--memory", "9GiB", "--", "true")
    assert "x-marks: m" in sandmoat.sh("curl -si $SANDMOAT_GATEWAY/drive/", "--drive", "read").out.lower()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'plugin.a = {{ use = "{STORE}", wraps = "a" }}', "`plugin.a.wraps` makes a cycle: a wraps a"),
        (
            f'plugin.a = {{ use = "{STORE}", wraps = "b" }}\nplugin.b = {{ use = "{STORE}", wraps = "a" }}',
            "`plugin.b.wraps` makes a cycle: a wraps b wraps a",
        ),
        (f'plugins.store = "{STORE}"\nplugin.my-plugin.wraps = "{STORE}"', "my-plugin wraps my-plugin"),
        (f'plugin.a = {{ use = "{STORE}", wraps = "harness-shell" }}', "is a harness plugin, but a store plugin is"),
        (f'plugin.a = {{ use = "{STORE}", wraps = "b" }}', "`plugin.a.wraps` cannot be used: there is no plugin 'b'"),
        (f'plugins.services = ["{SERVICE}"]', "`plugin.service-wrapper.wraps` is required"),
        (f'plugin.a = {{ use = "{STORE}", wraps = "cach" }}\nplugin.cache.use = "{STORE}"', "the nearest is `cache`"),
        (f'plugins.services = ["biling"]\nplugin.billing.use = "{SHOW}"', "the nearest is `billing`"),
        (
            f'plugin.a = {{ use = "{STORE}", wraps = "b" }}\nplugin.b.use = "{SHOW}"',
            "`plugin.a.wraps` cannot be used: b uses service-settings, and service-settings is a service plugin",
        ),
        (f'plugin.a = {{ use = "{STORE}", wraps = ["b"] }}', "`plugin.a.wraps` must be the name or path of one plugin"),
        ('plugin.harness-shell.wraps = "harness-opencode"', "harness-shell is not a wrapper"),
        ("".join(f'plugin.a{n} = {{ use = "{STORE}", wraps = "a{n + 1}" }}\n' for n in range(10)), "more than 8"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_wrong_stack_is_refused(sandmoat, text, cause):
    sandmoat.configure(text)
    assert cause in sandmoat.fails("config", "check")


@pytest.mark.parametrize("library", [RUNTIME.name, STORE.name, "template-egress.so"])
def test_a_wrapper_passes_its_suite(sandmoat, library):
    passes(sandmoat, FIXTURES / library, 16)


def classes_in(*paths):
    text = "".join(path.read_text() for path in paths)
    return {
        name: (base, body)
        for name, base, body in re.findall(r"^class (\w+) : public (\S+) {(.*?)^};", text, re.M | re.S)
    }


def test_each_forwarder_passes_on_every_method_of_its_interface():
    """The compiler notices a missing pure method, but not one that has a default."""
    interfaces = classes_in(*(ROOT / "sdk/include/sandmoat").iterdir())
    forwarders = classes_in(*(ROOT / "sdk/support/sandmoat").glob("forwarding*.hpp"))
    kinds = {name for name, (base, _) in interfaces.items() if base == "Plugin"}
    optional = {name for name, (_, body) in interfaces.items() if "constexpr const char* name =" in body}
    within_a_store = set(re.findall(r"virtual (\w+)& ", interfaces["Store"][1]))
    assert len(kinds) >= 5 and len(within_a_store) >= 3
    for name in kinds | optional | within_a_store | {"Plugin", "HarnessSession"}:
        base, body = interfaces[name]
        inherited = interfaces["Cache"][1] if base == "Cache" else ""
        declared = re.findall(r"virtual [^(]*?(\w+)\(", inherited + body)
        forwarded = re.findall(r"inner_(?:->|\.)(\w+)\(", forwarders[f"Forwarding{name}"][1])
        assert sorted(forwarded) == sorted(declared), name


def test_the_commands_show_each_layer(sandmoat):
    sandmoat.configure(f'plugins.services = ["outer"]\nplugin.outer = {{ use = "{SERVICE}", wraps = "{SHOW}" }}')
    items = {item["name"]: item for item in sandmoat.json("plugins", "list")["items"]}
    assert (items["outer"]["use"], items["outer"]["wraps"]) == ("service-wrapper", "service-settings")
    assert items["service-settings"]["in_use"] and items["service-settings"]["settings"][0]["type"] == "tables"
    assert "; an instance of service-wrapper; wraps service-settings" in sandmoat("plugins", "list").out
    assert sandmoat.json("config", "check")["plugins"][-2:] == ["outer", "service-settings"]
