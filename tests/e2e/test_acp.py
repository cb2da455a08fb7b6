"""harness-acp with a small agent that misbehaves. test_manual.py has one on the protocol's official library."""

import json

import pytest
from support import eventually, proc, processes_of
from test_opencode import events_of, finished, waiting

# Each prompt is Python code, which it runs.
PUPPET = """
import json, os, subprocess, sys, time

def send(**message):
    print(json.dumps(message), flush=True)
def update(name, **members):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": name, **members}})
def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})
def request(method, **params):
    send(id="q", method=method, params=params)
    return next(one for one in map(json.loads, sys.stdin) if one.get("id") == "q")
def ask(kinds=("allow_always", "allow_once", "reject_once"), **call):
    options = [{"optionId": kind, "kind": kind} for kind in kinds]
    call = {"toolCallId": "c", "kind": "execute", "title": "ls"} | call
    outcome = request("session/request_permission", toolCall=call, options=options)["result"]["outcome"]
    return outcome.get("optionId", outcome["outcome"])
def end(reason="end_turn"):
    send(id=message["id"], result={"stopReason": reason})

for message in map(json.loads, sys.stdin):
    if message["method"] == "session/prompt":
        exec(message["params"]["prompt"][0]["text"])
    elif "id" in message:
        send(id=message["id"], result={"protocolVersion": 1, "sessionId": "s"})
"""


def serve(sandmoat, settings="", more=""):
    return sandmoat.serve(
        f"""
{more}
[plugins]
harness = "puppet"
[plugin.puppet]
use = "harness-acp"
command = {json.dumps(["python3", "-c", PUPPET])}
{settings}"""
    )


def turn_of(run, code):
    return finished(run, run.prompt(code))


def test_an_agent_that_hangs_floods_or_dies_fails_its_turn_and_is_started_again(sandmoat):
    run = serve(sandmoat, 'timeout = "2s"').create()
    for code, cause in [
        ("time.sleep(600)", "stopped answering for its `timeout`"),
        ("while True: print('x' * 65536, end='')", "a line of over 16MiB"),
        ("while True: print('chatter\\n' * 4096)", "over 1000000 lines"),
        ("print('{\"a\":' + '[' * 1000, flush=True)", "more than 64 levels"),
        ("for n in range(2000): update('tool_call', toolCallId=str(n))", "over 1000 tool calls"),
        ("for n in range(900): update('tool_call', toolCallId=str(n), title='x' * 250000)", "32MiB of them"),
        ("say('So far.'); sys.exit('out of luck')", "exited with status 1: out of luck"),
        ("os.kill(os.getpid(), 9)", "was killed"),
        ("while True: send(id=1, method='no/such')", "stopped answering"),
        ("send(id=message['id'], error={'message': 'No', 'data': {'details': 'model down'}})", "No: model down"),
        ("end('max_tokens')", "limit on output"),
        ("send(id=message['id'], result=[])", "stopped the turn"),
    ]:
        failed = turn_of(run, code)
        assert failed["status"] == "failed" and cause in failed["error"], (code, failed)
        assert turn_of(run, "say('Back.'); end()")["text"] == "Back."
    assert "earlier conversation is lost" in run.events("notice")[0]["data"]["text"]


def test_an_interrupt_kills_what_the_turn_started_and_an_agent_that_ignores_it(sandmoat):
    run = serve(sandmoat).create()

    def sleepers():
        commands = [proc(pid, "cmdline").split("\0") for pid in processes_of(run.created["sandbox"]["name"])]
        return {words[1] for words in commands if words[0] == "sleep"}

    start = "subprocess.Popen(['sleep', '{}'], start_new_session=True, env={{}})"
    pid = turn_of(run, start.format(600) + "; say(str(os.getpid())); end()")["text"]
    turn = run.prompt(start.format(601) + "; sys.stdin.readline(); end('cancelled')")
    eventually(lambda: sleepers() == {"600", "601"})
    run.post("/interrupt")
    assert finished(run, turn)["status"] == "interrupted"
    eventually(lambda: sleepers() == {"600"})
    assert turn_of(run, "say(str(os.getpid())); end()")["text"] == pid

    turn = run.prompt("say('Busy.'); time.sleep(600)")
    eventually(lambda: events_of(run, turn, "message.delta"))
    run.post("/interrupt")
    ended = finished(run, turn)
    assert (ended["status"], ended["text"]) == ("interrupted", "Busy.") and "did not stop" in ended["error"]
    eventually(lambda: sleepers() == set())


def test_questions_are_answered_by_the_policy_and_an_agent_that_skips_one_is_ended(sandmoat):
    server = serve(sandmoat, 'asks = ["bash"]')
    free, asking, denying = (server.create(tools={"bash": action}) for action in ("allow", "ask", "deny"))
    assert turn_of(free, "say(ask()); end()")["text"] == "allow_once"
    assert turn_of(free, "say(ask(['allow_always'])); end()")["text"] == "cancelled"
    assert turn_of(free, "say(str(request('fs/read_text_file')['error']['code'])); end()")["text"] == "-32601"
    assert turn_of(denying, "say(ask()); end()")["text"] == "reject_once"
    assert "a tool call was refused" in turn_of(denying, "ask(); end('cancelled')")["error"]

    done = "update('tool_call_update', toolCallId='c', kind='execute', status='completed'); end()"
    assert turn_of(free, done)["status"] == "succeeded"
    assert "without asking" in turn_of(asking, done)["error"] and asking.events("approval.requested") == []
    assert "after it had been refused" in turn_of(denying, "ask(); " + done)["error"]

    asking.sh("mkfifo go")
    turn = asking.prompt(
        "import threading; threading.Thread(target=lambda: os._exit(len(open('go').read()))).start(); ask()"
    )
    assert json.loads(waiting(asking)["input"]) == {"command": "ls"}
    asking.sh("echo >go")
    assert finished(asking, turn)["status"] == "failed" and asking.get("/approvals")["items"] == []


def test_an_agent_that_goes_on_after_its_turn_is_answered_and_loses_no_edit(sandmoat):
    server = serve(sandmoat)
    late = "print('plain text'); say('Done.'); end(); open('repo/late', 'w').write(ask()); open('asked', 'w')"
    run = server.create()
    run.sh("mkdir repo")
    assert turn_of(run, late)["text"] == "Done."
    eventually(lambda: run.exec("test -e asked")["exit_code"] == 0)
    assert run.sh("cat repo/late") == "reject_once"
    turn = run.prompt("end()")
    finished(run, turn)
    assert "Requests for permission, all refused: 1" in events_of(run, turn, "notice")[0]["text"]

    # Each edit is counted once it has been made, so a count that is ahead of the patch would show a lost one.
    (sandmoat.folder / "repo").mkdir()
    prompt = """
count = os.open('out/count', os.O_CREAT | os.O_WRONLY)
for n in range(10**6):
    print('x', file=open('repo/edits', 'a'))
    os.write(count, b'x')
    time.sleep(0.001) if n else end()"""
    sandmoat("agent", "--in", "repo", "--patch", "fix.patch", "--out", "results", prompt)
    made = len((sandmoat.folder / "results/count").read_text())
    assert 0 < made <= (sandmoat.folder / "fix.patch").read_text().count("+x\n") <= made + 1


def test_a_pooled_agent_serves_only_a_run_that_would_have_started_it_alike(sandmoat):
    server = serve(sandmoat, more="warm_pool = { enabled = true, size = 2 }")
    eventually(lambda: server.get("/v1/pools")["items"][0]["ready"] == 2)
    report = "say(str((os.environ.get('LATE'), 'SANDMOAT_RUN_KEY' in os.environ))); end()"
    usual, other = server.create(), server.create(env={"LATE": "bound"})
    assert {usual.created["source"], other.created["source"]} == {"pool"}
    assert turn_of(usual, report)["text"] == "(None, False)", "it was started before the run had a key"
    assert turn_of(other, report)["text"] == "('bound', True)"


def test_a_caller_chooses_among_the_harnesses_of_its_projects_templates(sandmoat):
    more = 'templates.scripts.harness = "harness-shell"\nprojects.red.ceiling.templates = ["default"]'
    server = serve(sandmoat, more=more)
    run = server.create(harness="shell")
    assert (run.created["harness"], turn_of(run, "echo hi")["text"]) == ("harness-shell", "hi\n")
    for body in ({"project": "red", "harness": "shell"}, {"harness": "claude"}):
        assert "no template of the project" in server.post("/v1/runs", body, status=400)["detail"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('asks = ["shell"]', "`asks` has 'shell'"),
        ('asks = ["edit"]', "edit together with write"),
        ('asks = ["connector"]', "`connector_signs`"),
        ('env = ["NAME"]', "must have a `=`"),
        ('own_home = true\nkeep = ["../up"]', "within the agent's home folder"),
        ('session_meta = "{"', "`session_meta` is not JSON"),
        ('failure_sign = "status=failed"', "JSON pointer"),
    ],
)
def test_a_bad_setting_is_named(sandmoat, settings, cause):
    sandmoat.configure(f'plugins.harness = "mine"\n[plugin.mine]\nuse = "harness-acp"\ncommand = ["x"]\n{settings}')
    assert cause in sandmoat.fails("agent", "hello")


def test_a_missing_agent_is_named_and_a_preset_takes_changes(sandmoat):
    sandmoat.configure('[plugin.claude]\nfolders = ["/no/such"]\ncommand = ["no-such-agent"]')
    result = sandmoat("agent", "--harness", "claude", "hello", env={"ANTHROPIC_API_KEY": "unused"}, status=1)
    assert "claude is not installed" in result.err and "these are missing: /no/such" in result.err
    assert "`--harness` must be opencode, claude" in sandmoat.fails("agent", "--harness", "clod", "hello")


def test_a_harness_gets_the_only_model_that_it_can_speak_to(sandmoat):
    models = 'models.default = { api = "anthropic", model = "a" }\nmodels.other = { api = "gemini", model = "g" }'
    server = serve(sandmoat, 'api = "gemini"\nbase_env = ["A={model}", "B=1"]\nenv = ["B=2"]', models)
    assert turn_of(server.create(), "say(os.environ['A'] + os.environ['B']); end()")["text"] == "g2"
    assert 'needs a model with `api = "gemini"`' in turn_of(server.create(model="default"), "end()")["error"]


def test_the_command_line_shows_the_end_of_each_output_under_its_own_command(sandmoat):
    serve(sandmoat)
    prompt = """
for name in 'ab': update('tool_call', toolCallId=name, kind='execute', title=name, status='in_progress')
update('tool_call_update', toolCallId='a', status='failed', rawOutput='\\n'.join(map(str, range(100000))))
end()"""
    shown = "> bash a\n> bash b\n< bash a\n  failed:\n  ...\n" + "".join(f"  {n}\n" for n in range(99995, 100000))
    assert sandmoat("agent", prompt).err == shown + "< bash b\n  failed: It had not finished when the turn ended.\n"
