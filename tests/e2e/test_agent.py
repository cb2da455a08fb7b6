"""`sandmoat agent`, with the real OpenCode and a scripted model."""

import contextlib
import json
import os
import pty
import signal
import subprocess

import pytest
from outside import PUBLIC, SECRET
from scripted_model import bash, provide, script
from support import eventually

pytestmark = pytest.mark.agent


@pytest.fixture
def agent(sandmoat, outside):
    """The start of a call that needs no configuration file."""
    provide(outside)
    (sandmoat.folder / "repo").mkdir()
    (sandmoat.folder / "repo/code.txt").write_text("broken\n")
    return ["agent", "--model", "scripted", "--model-url", f"http://127.0.0.1:{outside.port}/v1", "--in", "repo"]


def test_with_no_model_it_says_what_to_set(sandmoat):
    for arguments in ([], ["--model", "some-model"]):
        assert "Set ANTHROPIC_API_KEY or OPENAI_API_KEY" in sandmoat.fails("agent", *arguments, "hello")
    assert "needs `--model`" in sandmoat.fails("agent", "--model-url", "http://a.test", "hello")
    assert "`--model-url` must be a URL" in sandmoat.fails("agent", "--model", "m", "--model-url", "a.test", "hello")
    assert "the prompt is missing" in sandmoat.fails("agent")
    assert "`--tool bash` must be one of" in sandmoat.fails("agent", "--tool", "bash=never", "hello")
    assert sandmoat.json("ls")["items"] == []


@pytest.mark.parametrize(
    ("variable", "host", "path", "edit"),
    [
        (
            "ANTHROPIC_API_KEY",
            "api.anthropic.com",
            "/v1/messages",
            {"tool": "edit", "filePath": "repo/code.txt", "oldString": "broken", "newString": "mended"},
        ),
        (
            "OPENAI_API_KEY",
            "api.openai.com",
            "/v1/responses",
            {
                "tool": "apply_patch",
                "patchText": "*** Begin Patch\n*** Update File: repo/code.txt\n@@\n-broken\n+mended\n*** End Patch",
            },
        ),
    ],
    ids=["anthropic", "openai"],
)
def test_a_key_in_the_environment_is_enough(sandmoat, outside, agent, variable, host, path, edit):
    outside.resolve(host, PUBLIC)
    env = {variable: SECRET, "SSL_CERT_FILE": str(outside.certificates / "ca.pem")}
    prompt = script(edit, bash("printf '\\033]0;title\\007' | tee out/note; exit 3"), {"say": "Mended\x1b[2J\r."})
    result = sandmoat("agent", "--in", "repo", "--out", "results", "--patch", "fix.patch", prompt, env=env)
    assert result.out == "Mended\\x1B[2J\\x0D.\n"
    assert all(text in result.err for text in ("> bash printf", "failed: \\x1B]0;title\\x07", "M code.txt"))
    assert {
        (request.headers["Host"], request.target, SECRET in str(request.headers)) for request in outside.requests
    } == {(host, path, True)}
    assert (sandmoat.folder / "results/note").exists()
    assert (sandmoat.folder / "repo/code.txt").read_text() == "broken\n"
    subprocess.run(["git", "apply", "../fix.patch"], cwd=sandmoat.folder / "repo", check=True)
    assert (sandmoat.folder / "repo/code.txt").read_text() == "mended\n"


def test_further_prompts_come_from_stdin_and_the_last_turn_gives_the_status(sandmoat, agent):
    lines = [script({"tool": "write", "filePath": "a", "content": ""}), "", script({"status": 400})]
    result = sandmoat(
        *agent, "--json", "--tool", "write=ask", "--interactive", "hello", input="\n".join(lines).encode(), status=1
    )
    turns = [event["data"] for event in map(json.loads, result.out.splitlines()) if event["type"] == "turn.completed"]
    assert [turn["status"] for turn in turns] == ["succeeded", "succeeded", "failed"]
    assert "no terminal to ask at" in turns[1]["text"]
    assert "the turn failed: the model answered 400: scripted failure" in result.err


def test_a_person_answers_and_interrupts_at_the_terminal(sandmoat, agent):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    prompt = script(bash("echo mended >repo/code.txt"), bash("rm repo/code.txt"))
    process = sandmoat.start(
        *agent, "--tool", "bash=ask", "--changes", "new", "-i", prompt, stdin=theirs, stdout=theirs, stderr=theirs
    )
    screen = bytearray()

    def shows(text):
        def read():
            with contextlib.suppress(BlockingIOError):
                screen.extend(os.read(ours, 65536))
            return text.encode() in screen

        eventually(read, 70)
        del screen[: screen.index(text.encode()) + len(text)]

    for shown, typed in [
        ("echo mended", ""),
        ("[y/N", "y\n"),
        ("[y/N", "keep it\n"),
        ("They said: keep it", ""),
        ("prompt> ", script({"hang": True}) + "\n"),
        ("Thinking", ""),
    ]:
        shows(shown)
        os.write(ours, typed.encode())
    process.send_signal(signal.SIGINT)
    shows("the turn was interrupted")
    shows("prompt> ")
    os.write(ours, b"hello\n\x04")
    assert process.wait(60) == 0
    assert (sandmoat.folder / "new/code.txt").read_text() == "mended\n"


def test_work_is_saved_when_nobody_reads_on(sandmoat, agent):
    process = sandmoat.start(*agent, "--changes", "new", script(bash("echo mended >repo/code.txt"), {"hang": True}))
    process.stdout.close()
    assert process.wait(50) == 141
    assert (sandmoat.folder / "new/code.txt").read_text() == "mended\n"


def test_work_is_saved_when_the_deadline_passes(sandmoat, agent):
    sandmoat.serve(f'[plugins]\nharness = "harness-opencode"\n[models.default]\nurl = "{agent[4]}"\nmodel = "m"')
    url = (sandmoat.state / "server.url").read_text().strip()
    prompt = script(bash("echo mended >repo/code.txt; sleep 600"))
    process = sandmoat.start("agent", "--server", url, "--in", "repo", "--changes", "new", prompt)
    [run] = eventually(lambda: sandmoat.json("ls", "--state", "running")["items"], 70)
    eventually(lambda: sandmoat("exec", run["id"], "--", "cat", "repo/code.txt").out == "mended\n")
    sandmoat("update", run["id"], "--deadline", "100ms")
    assert process.wait(60) == 124
    assert (sandmoat.folder / "new/code.txt").read_text() == "mended\n"


def test_a_missing_or_wrong_binary_is_named(sandmoat, agent):
    sandmoat.configure('[plugin.harness-opencode]\nbinary = "sandmoat.toml"')
    assert "must be OpenCode's own executable" in sandmoat.fails(*agent, "hello")
    sandmoat.configure('[plugin.harness-opencode]\nbinary = "/usr/bin/false"')
    assert "OpenCode exited with status 1" in sandmoat.fails(*agent, "hello")
