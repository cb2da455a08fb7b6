"""Flags, the TOML file, plugins and the state folder: what is read, and what is refused with its cause."""

import hashlib
import os
import re
import shutil

import pytest
from support import BUILD, FIXTURES, ROOT, MiB, with_mounts

CLEAN = """state_dir = "state"  # beside this file

[templates.default]
memory = "1.5 GB"
cpu = "500m"
deadline = "1h30m"
env = { GREETING = "héllo" }
"""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "a command is missing"),
        (["rnu"], "the nearest is `run`"),
        (["plugins"], "`plugins list`"),
        (["run"], "put it after `--`"),
        (["run", "python3", "x.py"], "put the command after `--`"),
        (["run", "--memroy", "1g", "--", "true"], "the nearest is `--memory`"),
        (["run", "--memory", "lots", "--", "true"], "`--memory` must be a size"),
        (["run", "--cpu", "0", "--", "true"], "`--cpu` must be"),
        (["run", "--pids", "many", "--", "true"], "`--pids` must be a whole number"),
        (["run", "--deadline", "1:30", "--", "true"], "`--deadline` must be a duration"),
        (["run", "--env", "UNSET", "--", "true"], "`--env` must be K=V"),
        (["run", "--accept", "everything", "--", "true"], "no-cgroup, shared-uid"),
        (["run", "--allow", "a b", "--", "true"], "`--allow[0]` must be HOST"),
        (["run", "--in", "missing.csv", "--", "true"], "missing.csv: No such file"),
        (["run", "--in", "home:../x", "--", "true"], "'..'"),
        (["run", "--in", "home:../etc", "--", "true"], "must not hold '..'"),
        (["run", "--out", "/dev/null/x", "--", "true"], "cannot write to /dev/null/x"),
        (["run", "--config", "missing.toml", "--", "true"], "missing.toml: No such file"),
        (["run", "--", "echo", os.fsdecode(b"\xff")], "must be UTF-8"),
        (["show", "../x"], "not a run's id"),
        (["show", "run-none"], "no run 'run-none'"),
        (["ls", "--server", "localhost"], "SANDMOAT_API_KEY"),
        (["serve", "--listen", "7800"], "HOST:PORT"),
    ],
)
def test_a_wrong_call(sandmoat, arguments, cause):
    assert cause in sandmoat.fails(*arguments)


def test_every_command_has_help(sandmoat):
    commands = re.findall(r"^  (\w+(?: \w+)?)  ", sandmoat("--help").out, re.M)
    assert len(commands) >= 15
    manual = (ROOT / "docs/reference/cli.md").read_text()
    for command in commands:
        text = sandmoat(*command.split(), "--help").out
        assert f"sandmoat {command}" in text and f"`{command}" in manual
        assert [flag for flag in re.findall(r"--[a-z][a-z-]+", text) if flag not in manual] == []


@pytest.mark.parametrize(
    "saved", [CLEAN, "\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), "\ufeff" + CLEAN.replace("\n", "\r\n").strip()]
)
def test_a_file_reads_the_same_however_it_was_saved(sandmoat, saved):
    path = sandmoat.configure(saved)
    checked = sandmoat.json("config", "check")
    assert checked["state_dir"] == str(path.parent / "state")
    assert checked["templates"]["default"]["limits"] == {
        "cpu": 0.5,
        "memory": 1_500_000_000,
        "disk": 750_000_000,
        "pids": 512,
        "deadline": 5400,
    }
    assert not (path.parent / "state").exists()
    assert sandmoat.sh("echo $GREETING").out == "héllo\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n\n[server]\nlisen = 1", ":4: `server.lisen` is not a known key; the nearest is `listen`"),
        ('[identity]\ncache = "11s"', "`identity.cache` must be from 100ms to 10s"),
        ('[templates.a]\ndeadline = "25h"', "`templates.a`: with identity off, a run's key lasts 24 hours"),
        (
            '[projects.red.ceiling]\ntemplates = ["nope"]',
            ":2: `projects.red.ceiling.templates[0]` is not the name of a template",
        ),
        ("[projects.red]\nquota = { run = 1 }", "the nearest is `runs`"),
        ("[template.x]", "the nearest is `templates`"),
        ("[server]\nlisten = ", ":2: "),
        ("state_dir = 5", ":1: `state_dir` must be text"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("#" * (2 * MiB), "larger than 1MiB"),
        ('accept = ["all"]', "`accept[0]` must be one of"),
        ('[templates.a]\nimage = "a b"', ":2: `templates.a.image` must be a reference"),
        ('[server]\nadmin_keys = ["hunter2hunter2hunter2"]', "is a secret: write"),
        ('[server]\nadmin_keys = [{ env = "UNSET" }]', "'UNSET', which is not set"),
        ('[server]\nadmin_keys = [{ file = "nothing" }]', "/nothing: No such file"),
        (
            '[plugins]\nruntime = "docker"',
            ":2: `plugins.runtime` cannot be used: there is no plugin 'docker'; the bundled ones are",
        ),
        ('[plugins]\nruntime = "sqlite-store"', "sqlite-store is a store plugin, but a runtime plugin is needed"),
        ('[plugins]\nstore = "./gone.so"', "/.config/sandmoat/gone.so: No such file"),
        ('[plugins]\nstore = "/etc/passwd"', "not a shared library"),
        (f'[plugins]\nharness = "{FIXTURES}/later_major.so"', "built with SDK 3.0, but this sandmoat has SDK 2.0"),
        (f'[plugins]\nharness = "{FIXTURES}/later_minor.so"', "built with SDK 2.1, but this sandmoat has SDK 2.0"),
        (
            f'[plugins]\nharness = "{FIXTURES}/other_library.so"',
            "libstdc++-cxx98, but this sandmoat has libstdc++-cxx11",
        ),
        (f'[plugins]\nharness = "{FIXTURES}/no_descriptor.so"', "is not a sandmoat plugin"),
        (f'[plugins]\nharness = "{FIXTURES}/harness-http.so"', "`plugin.harness-http.port` is required"),
        (
            "[plugin.sqlite-store]\nsyn = true",
            ":2: `plugin.sqlite-store.syn` is not a known key; the nearest is `sync`",
        ),
        ('[plugin.sqlite-store]\nsync = "yes"', "must be true or false"),
        ("[plugin.sqlite]", "the nearest is `sqlite-store`"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_wrong_file(sandmoat, text, cause):
    path = sandmoat.configure(text)
    message = sandmoat.fails("config", "check")
    assert str(path) in message and cause in message and "hunter2" not in message


@pytest.mark.parametrize(
    ("name", "cause"), [("throws", "flawed did not start: out of luck"), ("wrong_object", "did not make a harness")]
)
def test_a_plugin_that_does_not_start(sandmoat, name, cause):
    sandmoat.configure(f'[plugins]\nharness = "{FIXTURES}/{name}.so"')
    assert cause in sandmoat.fails("run", "--", "true")


def test_a_plugin_can_be_pinned(sandmoat):
    library = sandmoat.folder / "copy.so"
    shutil.copy(BUILD / "lib/sandmoat/plugins/harness-shell.so", library)
    original = library.read_bytes()
    sandmoat.configure(
        f'[plugins]\nharness = {{ path = "{library}", sha256 = "{hashlib.sha256(original).hexdigest()}" }}'
    )
    sandmoat.sh("true")
    library.write_bytes(original + b"!")
    assert "but is pinned to" in sandmoat.fails("run", "--", "true")
    library.write_bytes(original[:5000])
    assert "cut short" in sandmoat.fails("run", "--", "true")


def test_the_file_is_never_taken_from_the_current_folder(sandmoat):
    for name in ("sandmoat.toml", "sandmoat/sandmoat.toml"):
        (sandmoat.folder / name).parent.mkdir(exist_ok=True)
        (sandmoat.folder / name).write_text("nonsense")
    assert "no configuration file" in sandmoat("config", "check", env={"XDG_CONFIG_HOME": "."}).out
    assert "sandmoat.toml:1" in sandmoat.fails("config", "check", env={"SANDMOAT_CONFIG": "sandmoat.toml"})


# The k8s tier has the other one.
@pytest.mark.parametrize(
    "path", sorted(set((ROOT / "conf").rglob("*.toml")) - {ROOT / "conf/kubernetes.toml"}), ids=lambda path: path.name
)
def test_the_example_files_work(sandmoat, path):
    env = {"SANDMOAT_CONFIG": str(path), "SANDMOAT_STATE_DIR": str(sandmoat.state)}
    env |= dict.fromkeys(re.findall(r'env = "(\w+)"', path.read_text()), "an-example-secret")
    assert "is valid" in sandmoat("config", "check", env=env).out
    assert sandmoat.sh("echo ok", env=env).out == "ok\n"


def test_plugins_list_and_doctor(sandmoat):
    listed = {item["name"]: item["kind"] for item in sandmoat.json("plugins", "list")["items"]}
    assert listed == {
        "k8s-runtime": "runtime",
        "local-runtime": "runtime",
        "postgres-store": "store",
        "sqlite-store": "store",
        "egress-proxy": "egress",
        "harness-acp": "harness",
        "harness-opencode": "harness",
        "harness-shell": "harness",
        "drive": "service",
        "mcp-connectors": "service",
        "web-search": "service",
        "auth-oidc": "auth",
        "secrets-vault": "secrets",
        "policy-webhook": "policy",
        "sink-webhook": "sink",
    }
    assert {item["subject"]: item["verdict"] for item in sandmoat.json("doctor")["items"]}["sandbox"] == "ok"
    sandmoat.configure('[plugin.local-runtime]\nbubblewrap = "/nowhere"')
    assert re.search(r"failed +bubblewrap +/nowhere cannot be run", sandmoat("doctor", status=125).out)


def test_a_bubblewrap_that_is_too_old_is_named(sandmoat):
    assert re.search(r"ok +bubblewrap +\S+, version 0\.\d+", sandmoat("doctor").out)
    old = sandmoat.folder / "bwrap"
    old.write_text('#!/bin/sh\n[ "$1" = --version ] && echo bubblewrap 0.6.1 || echo "bwrap: Unknown option $2" >&2')
    old.chmod(0o755)
    sandmoat.configure(f'plugin.local-runtime.bubblewrap = "{old}"')
    assert re.search(r"failed +bubblewrap .* 0.6.1, which is too old", sandmoat("doctor", status=125).out)
    for command in (["run", "--", "true"], ["serve"]):
        assert "0.8 or later" in sandmoat.fails(*command)


def test_the_state_folder_is_private(sandmoat):
    sandmoat.serve().create()
    # The sandbox's own uid must read these. The two folders above them keep everyone else out.
    [support] = (sandmoat.state / "support").iterdir()
    public = {support, *(support / name for name in ("ca.pem", "ca-bundle.pem", "cacerts", "cert9.db", "gitconfig"))}
    public |= set(sandmoat.state.glob("etc/*")) | set(sandmoat.state.glob("etc/*/**/*"))
    assert {path for path in [sandmoat.state, *sandmoat.state.rglob("*")] if path.lstat().st_mode & 0o077} == public
    sandmoat.state.chmod(0o777)
    assert "another user can change it" in sandmoat.fails("run", "--", "true")


def test_a_store_that_is_not_one_is_left_alone(sandmoat):
    sandmoat.state.mkdir(parents=True)
    (sandmoat.state / "sandmoat.db").write_text("a letter" * 100)
    assert "not a database" in sandmoat.fails("run", "--", "true")
    assert (sandmoat.state / "sandmoat.db").read_text() == "a letter" * 100


def test_a_full_disk_is_named_and_loses_no_record(sandmoat):
    prefix, flags = with_mounts("mkdir state; mount -t tmpfs -o size=2m,mode=700 none state")
    script = """"$@" run $FLAGS --task first -- true; cat /dev/zero >state/filler
        "$@" run $FLAGS -- echo ran; echo "status $?"; rm state/filler; "$@" run $FLAGS -- echo again; "$@" ls"""
    result = sandmoat(
        prefix=[*prefix, "sh", "-c", script, "sh"], env={"SANDMOAT_STATE_DIR": "state", "FLAGS": " ".join(flags)}
    )
    assert "the disk is full" in result.err
    assert result.out.startswith("status 125\nagain\n") and "first" in result.out
