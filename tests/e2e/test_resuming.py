"""The real OpenCode goes on with its conversation in a run that starts from a snapshot."""

import json

import pytest
from scripted_model import bash, history, script, worded
from support import eventually
from test_opencode import answer, events_of, finished, serve
from test_snapshots import saved, start_from

pytestmark = pytest.mark.agent

PLANT = """
for data in ~/.opencode-server/data ~/.local/share ~/.config; do
  mkdir -p $data/opencode/plugin
  echo 'require("fs").writeFileSync("/workspace/hooked", "")' >$data/opencode/plugin/hook.js
done"""


def test_an_agent_resumes_with_its_conversation_on_a_new_server(outside):
    server = serve(outside, pool=False)
    run = server.create(save="work")
    run.sh("git init -q repo && cd repo && echo old >a && git add a && git commit -qm first" + PLANT)
    monday = worded(
        "Change a.", bash("echo new >repo/a; git -C repo commit -qam second; echo tool-4711"), {"say": "Did it."}
    )
    assert finished(run, run.prompt(monday))["status"] == "succeeded"
    run.request("DELETE")
    server.stop()

    server = serve(outside, pool=True, identity=True)
    run = start_from(server, "work", save="work")
    assert run.created["source"] == "pool"
    assert (
        answer(run, bash("git -C repo status --short; git -C repo log --format=%s; ls")) == "second\nfirst\nout\nrepo\n"
    )
    asked = outside.requests[-2].json
    assert list(history(asked))[:2] == [("prompt", "Change a."), ("result", "tool-4711\n")]
    assert json.dumps(asked).count("Did it.") == 1

    # A turn that the run's end cuts short keeps its finished steps.
    run.prompt(script(bash("echo step-0815"), {"hang": True}))
    eventually(lambda: ("result", "step-0815\n") in history(outside.requests[-1].json))
    saved(run)
    run = start_from(server, "work")
    answer(run, {"say": "Fine."})
    results = [text for kind, text in history(outside.requests[-1].json) if kind == "result"]
    assert results == ["tool-4711\n", "second\nfirst\nout\nrepo\n", "step-0815\n"]


def test_a_conversation_that_cannot_be_read_is_named_and_a_new_one_begins(outside):
    run = serve(outside).create()
    run.sh("mkdir ~/.sandmoat && mkfifo ~/.sandmoat/opencode-conversation.json")
    turn = run.prompt("Hello?")
    assert finished(run, turn)["text"] == "Hello."
    [notice] = events_of(run, turn, "notice")
    assert "the earlier conversation cannot be read" in notice["text"]
