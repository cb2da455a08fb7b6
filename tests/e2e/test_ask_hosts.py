"""A connection to an unknown host waits for a person."""

import contextlib
import os
import pty
import termios

import pytest
from outside import curl, decisions
from support import eventually
from test_direct import NO_PROXY


def asked(run, count=1):
    return eventually(lambda: len(items := run.get("/approvals")["items"]) == count and items)


def answer(run, approval, decision, **options):
    return run.post(f"/approvals/{approval['approval']}", {"decision": decision}, **options)


def output(run, process):
    run.get(process + "?wait=true")
    return run.request("GET", process + "/stdout").body.decode()


def resolutions(run):
    return [(event["data"]["decision"], event["data"]["reason"]) for event in run.events("approval.resolved")]


@pytest.mark.parametrize("unset", ["", NO_PROXY], ids=["proxied", "direct"])
def test_an_approval_adds_that_one_host(outside, unset):
    run = outside.serve().create(ask_hosts=True)
    process = run.spawn(unset + "for i in 1 2 3; do curl -fsS https://a.test/ & done; wait")
    [approval] = asked(run)
    assert (approval["host"], approval["turn"]) == ("a.test:443", "")
    assert (outside.requests, [line for line in outside.log if "a.test" in line]) == ([], [])
    answer(run, approval, "allow")
    assert output(run, process) == "hello" * 3
    assert run.get()["allow"] == [{"host": "a.test"}]
    assert curl(run, "http://a.test/") == (200, "hello")
    assert (len(run.events("approval.requested")), resolutions(run)) == (1, [("allow", "answered")])
    assert "settled already" in answer(run, approval, "deny", status=409)["detail"]


def test_a_denial_refuses_and_is_not_asked_again(outside):
    run = outside.serve().create(ask_hosts=True)
    process = run.spawn("curl -s -o /dev/null -w '%{http_code}' http://a.test:8443/")
    answer(run, asked(run)[0], "deny")
    assert output(run, process) == "403"
    assert curl(run, "http://a.test:8443/")[0] == 403
    assert (len(run.events("approval.requested")), run.get()["allow"], outside.requests) == (1, [], [])
    assert [one["reason"] for one in decisions(run, "denied")] == ["not_allowed"] * 2


def test_an_approval_for_one_web_port_answers_the_other_and_no_more(outside):
    run = outside.serve().create(ask_hosts=True)
    run.spawn("for url in http://a.test https://a.test https://a.test:8443; do curl -s $url & done; wait")
    answer(run, next(one for one in asked(run, 3) if one["host"] == "a.test:80"), "allow")
    assert asked(run)[0]["host"] == "a.test:8443"
    run.request("DELETE")
    run.reaches("deleted")
    assert resolutions(run) == [("allow", "answered"), ("allow", "answered"), ("deny", "interrupted")]


def test_nobody_answers(outside):
    run = outside.serve('[runs]\napproval_timeout = "1s"').create(ask_hosts=True)
    assert curl(run, "https://a.test/")[0] == 403
    assert eventually(lambda: resolutions(run)) == [("deny", "timeout")]


def test_only_a_host_within_the_ceiling_is_asked_about_and_never_for_tcp(outside):
    server = outside.serve('[projects.red]\nceiling.allow = ["a.test:443", "tcp://a.test:8443", "xa.test"]')
    run = server.create(project="red", ask_hosts=True, allow=[{"host": "xa.test", "methods": ["PUT"]}])
    assert [curl(run, url)[0] for url in ("https://b.test/", "https://xa.test/")] == [403, 403]
    assert run.events("approval.requested") == []
    for port in (443, 8443):
        process = run.spawn(f"curl -fsS https://a.test:{port}/")
        answer(run, asked(run)[0], "allow")
        assert output(run, process) == "hello"
    assert run.get()["allow"][1:] == [{"host": "a.test:443"}, {"host": "a.test:8443"}]


def test_an_approval_for_the_other_web_port_leaves_a_narrowed_entry_narrow(outside):
    run = outside.serve().create(ask_hosts=True, allow=[{"host": "a.test:443", "methods": ["GET"]}])
    run.spawn("curl -s http://a.test/")
    answer(run, asked(run)[0], "allow")
    assert run.get()["allow"][1:] == [{"host": "a.test:80"}]
    assert curl(run, "-X DELETE https://a.test/")[0] == 403


def test_the_request_of_a_client_that_gave_up_is_not_delivered(outside):
    run = outside.serve().create(ask_hosts=True)
    assert run.exec(NO_PROXY + "curl -s -m 3 -d once http://a.test/")["exit_code"] == 28
    # The guest keeps the client's socket until it has noticed, in the state CLOSE_WAIT.
    eventually(lambda: "08" not in run.sh("cut -c35-36 /proc/net/tcp").split())
    answer(run, asked(run)[0], "allow")
    assert curl(run, "http://a.test/") == (200, "hello")
    assert [request.method for request in outside.requests] == ["GET"]


def test_a_client_that_gives_up_is_on_record_as_refused(outside):
    run = outside.serve().create(ask_hosts=True)
    assert run.exec("curl -s -m 1 http://a.test/")["exit_code"] == 28
    assert [one["reason"] for one in eventually(lambda: decisions(run, "denied"))] == ["not_allowed"]
    assert decisions(run, "allowed") == []


def test_a_change_of_the_allow_list_closes_the_question(outside):
    run = outside.serve().create(ask_hosts=True)
    process = run.spawn("curl -fsS https://a.test/")
    asked(run)
    run.request("PATCH", body={"allow": ["a.test:443"]})
    assert output(run, process) == "hello"
    assert eventually(lambda: resolutions(run)) == [("allow", "answered")]
    assert (run.get("/approvals")["items"], run.get()["allow"]) == ([], [{"host": "a.test:443"}])


def test_a_run_cannot_bury_a_person_in_questions(outside):
    run = outside.serve().create(ask_hosts=True)
    run.spawn("for i in $(seq 20); do curl -s https://$i.a.test/ & done; wait")
    eventually(lambda: len(decisions(run, "denied")) == 4)
    answer(run, asked(run, 16)[0], "deny")
    eventually(lambda: len(decisions(run, "denied")) == 5)
    run.spawn("for i in $(seq 5); do curl -s https://$i.b.test/ & done; wait")
    eventually(lambda: len(decisions(run, "denied")) == 9)
    asked(run, 16)


def test_without_the_flag_or_a_terminal_it_is_a_refusal(outside):
    outside.configure()
    for flags in ([], ["--ask-hosts"]):
        result = outside.sandmoat.sh("curl -s https://a.test/", *flags, status=56, start_new_session=True)
        assert "add --allow a.test" in result.err
        assert ("no terminal at which to ask about a.test:443" in result.err) == bool(flags)


WAYS = pytest.mark.parametrize("flags", [[], ["--tty"]], ids=["pipes", "tty"])


def converse(outside, flags, script, steps):
    """Runs a script at a terminal, types each text once the one before it shows, and returns the exit status."""
    outside.configure()
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    modes = termios.tcgetattr(theirs)
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    process = outside.sandmoat.start(
        "run", "--ask-hosts", *flags, "--", "sh", "-c", script, prefix=["setsid", "--ctty", "--wait"], **streams
    )
    screen = bytearray()

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            screen.extend(os.read(ours, 65536))
        return text.encode() in screen

    for shown, typed in steps:
        eventually(lambda shown=shown: shows(shown))
        os.write(ours, typed.encode())
    status = process.wait(60)
    assert termios.tcgetattr(theirs) == modes
    os.close(ours)
    os.close(theirs)
    return status


@WAYS
def test_a_person_answers_at_the_terminal_and_the_command_gets_none_of_it(outside, flags):
    script = 'curl -s https://a.test/; curl -s https://b.test/; echo " status $?"; read line; echo "got $line."'
    steps = [
        ("connection to a.test:443? [y/N]", "y\r"),
        ("hello", ""),
        ("connection to b.test:443? [y/N]", "\r"),
        ("status 56", "mine\r"),
        ("got mine.", ""),
    ]
    assert converse(outside, flags, script, steps) == 0


@WAYS
def test_ctrl_c_at_a_question_reaches_the_command(outside, flags):
    script = "trap 'echo stopping; exit 7' INT; curl -s https://a.test/; sleep 60"
    assert converse(outside, flags, script, [("[y/N]", "\x03"), ("stopping", "")]) == 7


@WAYS
def test_a_question_ends_with_its_command(outside, flags):
    assert converse(outside, flags, "exec curl -s -m 3 https://a.test/", [("[y/N]", "")]) == 28
