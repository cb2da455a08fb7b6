"""A template's `setup`: when it runs, what it may reach, and what runs get of it."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from outside import credential
from support import ON_NODE, as_toml, eventually

STAMP = "head -c 12 /dev/urandom | base64 >~/stamp"


def template(*scripts, name="default", **more):
    return f"templates.{name} = {as_toml({'setup': scripts} | more)}\n"


def times_set_up(sandmoat):
    return [run["task"] for run in sandmoat.json("ls", "--project", "sandmoat-prepare")["items"]].count("run the setup")


@pytest.mark.any_store
def test_it_runs_once_for_starts_at_once_and_every_run_begins_from_its_result(sandmoat):
    server = sandmoat.serve()
    server.post("/v1/projects", {"id": "red"})
    server.stop()
    server = sandmoat.serve(template(f"sleep 1; {STAMP}", "mkdir -p lib; echo $KIND >lib/a", env={"KIND": "set"}))
    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(lambda project: server.create(project=project), ["default", "red", "default"]))
    [seen] = {run.sh("cat ~/stamp lib/a; echo mine >>~/stamp; rm -r lib") for run in runs}
    assert seen.endswith("\nset\n") and server.create().sh("cat ~/stamp lib/a") == seen
    assert times_set_up(sandmoat) == 1


def test_commands_at_once_share_one_and_a_change_or_force_runs_it_again(sandmoat):
    sandmoat.configure(template(f"sleep 1; {STAMP}"))
    runs = [sandmoat.start("run", "--", "sh", "-c", "cat ~/stamp") for _ in range(3)]
    results = [run.communicate(timeout=120) for run in runs]
    [first] = {out.decode() for out, _ in results}
    assert first and sum(b"setting up the template default: sleep 1" in err for _, err in results) == 1
    again = sandmoat.sh("cat ~/stamp", "--env", "A=b", "--memory", "1GiB")
    assert (again.out, again.err) == (first, "")

    sandmoat("image", "build", "--force")
    second = sandmoat.sh("cat ~/stamp").out
    sandmoat.configure(template(STAMP))
    assert len({first, second, sandmoat.sh("cat ~/stamp").out}) == times_set_up(sandmoat) == 3
    assert len(sandmoat.json("image", "prune")["items"]) == 2
    assert [(item["kind"], item["used_by"]) for item in sandmoat.json("image", "list")["items"]] == [
        ("setup", "template")
    ]
    assert sandmoat.sh("test -s ~/stamp").err == ""


@pytest.mark.parametrize("identity", [False, True], ids=["key", "attested"])
def test_the_pool_fills_from_it(sandmoat, identity):
    pool = f"identity.enabled = {json.dumps(identity)}\nwarm_pool = {{ enabled = true, size = 1 }}\n"
    server = sandmoat.serve(pool + template("echo one >~/word"))
    eventually(lambda: server.get("/v1/pools")["items"][0]["ready"], 120)
    run = server.create()
    assert (run.created["source"], run.sh("cat ~/word")) == ("pool", "one\n")

    eventually(lambda: server.get("/v1/pools")["items"][0]["ready"], 70)
    sandmoat.configure(pool + template("echo two >~/word"))
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.get("/v1/events?type=config.reloaded")["items"])
    assert server.create().sh("cat ~/word") == "two\n"


def test_it_reaches_only_its_own_hosts_and_gets_nothing_of_its_caller(sandmoat, outside):
    script = "curl -sS https://a.test/ >~/fetched; ! curl -sf https://b.test/; env >~/env; ls -A >~/files"
    outside.sandmoat.always += template(script, setup_allow=["a.test"], allow=["b.test"])
    outside.configure(credential("a.test"))
    (sandmoat.folder / "input").write_text("mine")
    flags = ["--env", "PRIVATE=mine", "--in", "input", "--credential", "token", "--allow", "b.a.test"]
    assert sandmoat.sh("cat ~/fetched ~/files; grep -c PRIVATE ~/env; true", *flags).out == "helloout\n0\n"
    assert [(one.headers["Host"], one.headers["Authorization"]) for one in outside.requests] == [("a.test", None)]
    assert "a.test" in sandmoat.sh("curl -sf https://a.test/", status=None).err
    assert len(outside.requests) == 1


def test_a_failure_shows_its_output_and_is_not_cached(sandmoat, outside):
    outside.sandmoat.always += template("echo fine", "echo 'went \033[31mwrong' >&2; curl -sSf http://a.test/")
    server = outside.serve()
    problem = server.post("/v1/runs", {}, status=502)
    for part in ("at `echo 'went", "status 22", "went \\x1B[31mwrong", "refused a.test:80, which `setup_allow` can"):
        assert part in problem["detail"], problem["detail"]
    assert problem["run"] in sandmoat("ls", "--failed").out
    [own, *_] = eventually(lambda: server.get("/v1/runs?failed=true&project=sandmoat-prepare")["items"])
    assert "status 22" in own["end_detail"]
    assert "status 22" in sandmoat.fails("run", "--", "true")
    assert sandmoat.json("image", "list")["items"] == []


def test_a_refusal_is_named_though_the_script_succeeds(sandmoat, outside):
    outside.sandmoat.always += template("curl -sf http://a.test/install | sh")
    outside.configure()
    assert "succeeded, but it was refused a.test:80" in sandmoat.sh("true").err


def test_a_setup_that_hangs_is_ended_at_its_timeout(sandmoat):
    sandmoat.configure(template("echo waiting; sleep 99", setup_timeout="1s"))
    assert "within the `setup_timeout` of 1s. Its output:\n  waiting" in sandmoat.fails("run", "--", "true")


def test_no_project_can_reach_the_run_that_sets_up(sandmoat):
    server = sandmoat.serve(template("sleep 99"))
    [own] = eventually(lambda: server.get("/v1/runs?state=ready")["items"], 70)
    key = server.post("/v1/projects/default/keys", {})["key"]
    server.request("POST", f"/v1/runs/{own['id']}/exec", {"argv": ["true"]}, status=404, key=key)
    server.request("POST", "/v1/projects", {"id": own["project"]}, status=409)
    server.request("POST", f"/v1/projects/{own['project']}/keys", {}, status=404)
    server.request("POST", "/v1/runs", {"project": own["project"]}, status=400)
    waiting = server.post("/v1/runs", {}, status=202, headers={"Prefer": "respond-async"})
    server.request("DELETE", f"/v1/runs/{waiting['id']}")
    server.stop()


def test_a_host_that_is_killed_in_the_middle_holds_up_nobody(sandmoat):
    (sandmoat.folder / "given").mkdir(mode=0o755)
    sandmoat.configure(template("test -e /given/go || sleep 99", STAMP, mounts=[f"{sandmoat.folder}/given:/given"]))
    killed = sandmoat.start("run", "--", "true")
    assert b"setting up" in killed.stderr.readline()
    killed.kill()
    killed.wait()
    (sandmoat.folder / "given/go").touch()
    sandmoat.sh("test -s ~/stamp")


MODULES = "mkdir -p ~/go/pkg/mod ~/gone/deep; echo a >~/go/pkg/mod/a; touch ~/gone/deep/b; chmod -R a-w ~/go"


def test_a_snapshot_has_what_the_run_made_of_it(sandmoat):
    sandmoat.configure(template(MODULES, "echo first >~/changed; ln ~/changed ~/linked; echo work >file"))
    change = "rm -r ~/gone; mkdir ~/gone; echo second >~/changed; rm file; git init -q ~/repo"
    look = "cd; find . /workspace -path ./repo -prune -o -printf '%p %m\n' | sort; cat changed go/pkg/mod/a"
    expected = sandmoat.sh(f"{change}; {look}", "--save", "work").out
    assert "./go/pkg/mod 555" in expected and "deep" not in expected and "/workspace/file" not in expected
    assert sandmoat.sh(look, "--from", "work").out == expected
    assert [item["kind"] for item in sandmoat.json("image", "prune", "--all")["items"]] == ["setup"]
    assert ON_NODE or list((sandmoat.state / "layers").iterdir()) == []


@pytest.mark.parametrize("layers", [True, False], ids=["shared", "copied"])
def test_runs_share_one_copy_of_the_home_folder_unless_they_cannot(sandmoat, layers):
    config = f"plugin.local-runtime.layers = {json.dumps(layers)}\n"
    server = sandmoat.serve(config + template("head -c 40M /dev/urandom >~/large; cksum <~/large >~/sum"))
    if not layers:
        assert "40MiB, so raise the run's `disk`" in sandmoat.fails("create", "--disk", "8MiB")
    run = server.create(limits={"disk": "8MiB"} if layers else {})
    run.sh('test "$(cksum <~/large)" = "$(cat ~/sum)"')
    assert len(sandmoat.json("image", "prune", "--all")["items"]) == (0 if layers else 1)


def test_a_result_whose_file_is_gone_is_made_again(sandmoat):
    sandmoat.configure(template("echo work >file"))
    sandmoat.sh("true")
    for file in (sandmoat.state / "kept/setup").iterdir():
        file.unlink()
    assert sandmoat.sh("cat file").out == "work\n"
