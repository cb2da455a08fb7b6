"""A preset's agent in a Pod, from an image that has it."""

import pytest
from outside import decisions
from scripted_model import worded
from support import VERSION, eventually
from test_acp_agents import GEMINI, is_remembered, serve
from test_opencode import answer, finished

pytestmark = [pytest.mark.k8s, pytest.mark.alone]


def test_gemini_does_a_turn_and_goes_on_under_the_next_server(outside):
    template = f'[templates.default]\nimage = "localhost/sandmoat-gemini:{VERSION}"\n'
    server = serve(outside, GEMINI, pool=True, identity=True, more=template)
    run = server.create(env={"LATE": "bound"})
    assert run.created["source"] == "pool"
    turn = run.prompt(worded("Name a bird.", GEMINI.shell("echo $LATE >note"), {"say": "The heron."}))
    assert finished(run, turn)["text"] == "The heron."
    assert run.sh("cat note") == "bound\n" and decisions(run, "denied") == []

    server.stop()
    run.server = outside.sandmoat.serve()
    eventually(lambda: run.events("run.taken_over"), 60)
    outside.requests.clear()
    assert "bound" in answer(run, GEMINI.shell("echo $LATE"))
    assert is_remembered(outside, "The heron.")
