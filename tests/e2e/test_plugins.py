"""`sandmoat plugins check` on the bundled plugins, and what a bad plugin can do to a host."""

import pytest
from support import FIXTURES, eventually


def passes(sandmoat, plugin, at_least):
    process = sandmoat.start("plugins", "check", plugin)
    out, err = (text.decode() for text in process.communicate(timeout=900))
    assert process.returncode == 0, out + err
    assert out.count("ok      ") >= at_least
    assert not (sandmoat.state / "sandmoat.db").exists(), "it must leave the real state folder alone"


@pytest.mark.parametrize(
    ("plugin", "promises"),
    [("local-runtime", 24), ("sqlite-store", 19), ("egress-proxy", 16), ("harness-shell", 9), ("drive", 9)],
)
def test_a_bundled_plugin_passes_its_suite(sandmoat, plugin, promises):
    passes(sandmoat, plugin, promises)


def test_the_services_with_servers_pass_their_suite(sandmoat):
    assert "plugin.web-search" in sandmoat.fails("plugins", "check", "web-search")
    sandmoat.configure('plugin.web-search = { provider = "searxng", url = "http://search.test" }')
    for plugin in ("web-search", "mcp-connectors"):
        passes(sandmoat, plugin, 8)


@pytest.mark.agent
def test_opencode_passes_its_suite(sandmoat):
    passes(sandmoat, "harness-opencode", 9)


@pytest.mark.agent
def test_the_acp_harness_passes_its_suite(sandmoat):
    passes(sandmoat, "codex", 9)


@pytest.mark.postgres
def test_postgres_passes_its_suite_but_not_on_a_store_in_use(sandmoat):
    passes(sandmoat, "postgres-store", 19)
    sandmoat.sh("true")
    assert "this store is in use" in sandmoat("plugins", "check", "postgres-store", status=125).err


@pytest.mark.parametrize(
    ("flaw", "status", "said"),
    [
        ("throws", 1, "BROKEN  it can be made and destroyed again and again: the plugin flawed did not start: out of"),
        ("wrong_object", 1, "its factory did not make a harness"),
        ("crashes", 1, "crashed while this was checked: it starts in two sandboxes"),
        ("later_major", 125, "built with SDK 3.0, but this sandmoat has SDK 2.0"),
    ],
)
def test_the_check_names_a_flaw(sandmoat, flaw, status, said):
    result = sandmoat("plugins", "check", FIXTURES / f"{flaw}.so", status=status, env={"TMPDIR": str(sandmoat.folder)})
    assert said in result.out + result.err


@pytest.mark.parametrize(("thrown", "cause"), [("exception", "out of luck"), ("oddity", "not an exception")])
def test_a_plugin_that_throws_fails_its_own_work_alone(sandmoat, thrown, cause):
    server = sandmoat.serve(f'plugins.harness = "{FIXTURES}/throws_later.so"')
    run = server.create()
    problem = server.post("/v1/runs", {"env": {"THROW": thrown}}, status=500)
    assert cause in problem["detail"]
    eventually(lambda: server.get(f"/v1/runs/{problem['run']}")["state"] == "deleted")
    failed, next_one = run.prompt(thrown), run.prompt("fine")
    eventually(lambda: run.get(next_one)["status"] == "succeeded")
    assert cause in run.get(failed)["error"]
    server.stop()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["driver", "x"], "must be one of runtime, store"),
        ([], "an argument is missing. Its kind: runtime"),
        (["store"], "an argument is missing. Its kind: runtime"),
        (["store", "../x"], "is not a plugin's name"),
        (["store", "drive"], "is taken"),
        (["store", "home"], "./home: File exists"),
    ],
)
def test_a_new_plugin_needs_a_kind_and_a_free_name(sandmoat, words, cause):
    assert cause in sandmoat.fails("plugins", "new", *words)
    assert [path.name for path in sandmoat.folder.iterdir()] == ["home"]
