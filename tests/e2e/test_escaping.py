"""sandmoat prints no text of a user's or a sandbox's in a way that could drive a terminal."""

import json
import re

HOSTILE = "a\x1b[2J\x07\r\x7f\x9b\u202e\u2066z"
RAW = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escaped(result):
    text = result.out + result.err
    assert not RAW.search(text), text
    return text


def test_json_has_escapes_and_keeps_its_meaning(sandmoat, server):
    env = {"SANDMOAT_URL": server.url, "SANDMOAT_API_KEY": server.key}
    task = "a\x9b\u202ez"

    def as_json(command, *arguments):
        return json.loads(escaped(sandmoat(command, "--json", *arguments, env=env)))

    run = as_json("create", "--task", task)
    assert run["task"] == as_json("show", run["id"])["task"] == as_json("ls")["items"][0]["task"] == task
    assert as_json("exec", run["id"], "--detach", "--", "true", HOSTILE)["argv"][1] == HOSTILE
    assert as_json("prompt", run["id"], "--detach", "#" + HOSTILE)["prompt"] == "#" + HOSTILE
    for command in (["show", run["id"]], ["ls"], ["events", run["id"]], ["events", run["id"], "--json"]):
        escaped(sandmoat(*command, env=env))
    assert not RAW.search(server.log)


def test_the_name_of_a_command_is_escaped_and_its_output_is_not(sandmoat):
    said = escaped(sandmoat("run", "--", HOSTILE + "\nsandmoat: forged", status=127))
    assert r"a\x1B[2J\x07\x0D\u007F\u009B\u202E\u2066z\nsandmoat: forged: command not found" in said
    assert sandmoat("run", "--", "printf", "%s", HOSTILE).out == HOSTILE


def test_names_of_files_are_escaped(sandmoat):
    name = HOSTILE + "\nsandmoat: forged"
    (sandmoat.folder / "project").mkdir()
    (sandmoat.folder / "project/kept").touch()
    script = 'touch "project/$1" "$(printf "project/\\377")"; mkfifo "out/$1"'
    flags = ["--in", "project", "--out", "results", "--patch", "patch"]
    for result in (
        sandmoat("run", *flags, "--", "sh", "-c", script, "sh", name, status=None),
        sandmoat("run", "--in", name, "--", "true", status=125),
        sandmoat("run", "--cwd", name, "--", "true", status=125),
        sandmoat("config", "check", "--config", name, status=125),
        sandmoat("run", "--" + name, "--", "true", status=125),
    ):
        assert "\nsandmoat: forged" not in escaped(result) and "\ufffd" not in result.err


def test_the_commands_inside_a_sandbox_escape_too(sandmoat):
    script = 'sandmoat-cli whoami; sandmoat-cli terminal read "$1"; sandmoat-cli whoami --json >&2'
    result = sandmoat("run", "--task", "a\x9b\u202ez", "--", "sh", "-c", script, "sh", HOSTILE)
    assert r"a\u009B\u202Ez" in escaped(result)
