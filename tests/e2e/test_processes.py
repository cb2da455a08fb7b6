"""Commands, background processes and terminals in a living run."""

import base64
import hashlib
import os
import pty
import signal
import termios
import threading

from support import MiB, commands_in, eventually, guest_of, peak_memory, proc, processes_of


def test_every_byte_arrives_before_the_exit_status(run):
    expected = base64.b64encode(bytes(1_000_000) + b"end").decode()
    for _ in range(200):
        result = run.exec("head -c 1000000 /dev/zero; printf end", encoding="base64")
        assert (result["exit_code"], result["truncated"], result["stdout"] == expected) == (0, False, True)


def test_every_byte_arrives_through_the_command_line_too(sandmoat):
    for _ in range(200):
        assert sandmoat.sh("head -c 1000000 /dev/zero; printf end").bytes == bytes(1_000_000) + b"end"


def test_returns_at_once_while_a_child_lives_on(run):
    assert run.sh("sleep 600 & echo ok") == "ok\n"
    eventually(lambda: any(proc(pid, "cmdline") == "sleep\x00600\0" for pid in processes_of(run.sandbox)))
    run.sh("(while ! test -e go; do sleep 0.01; done; head -c 9M /dev/zero && touch survived) &")
    run.sh("touch go")
    eventually(lambda: run.exec("test -e survived")["exit_code"] == 0)


def test_a_reader_that_never_reads_holds_up_no_other(server, run):
    guest_before = peak_memory(guest_of(run.sandbox))
    process = run.spawn("seq 7000000 | head -c 50000000")
    stalled = server.open("GET", run.path + process + "/stdout?follow=true")
    before = peak_memory(server.process.pid)
    output = run.request("GET", process + "/stdout?follow=true").body
    assert output == b"".join(b"%d\n" % i for i in range(1, 7_000_001))[:50_000_000]
    assert peak_memory(server.process.pid) - before < 8 * MiB
    assert peak_memory(guest_of(run.sandbox)) - guest_before < 6 * MiB
    assert run.get(process + "/stdout?offset=0", status=410)["code"] == "output_dropped"
    stalled.close()


def test_two_readers_both_get_everything(server, run):
    process = run.spawn("read go; head -c 30000000 /dev/zero")
    readers = [server.open("GET", run.path + process + "/stdout?follow=true") for _ in range(2)]
    sizes = []
    threads = [threading.Thread(target=lambda r=reader: sizes.append(len(r.read()))) for reader in readers]
    run.request("POST", process + "/stdin", b"\n")
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sizes == [30_000_000] * 2


def test_unread_output_makes_a_process_wait_unless_it_may_be_dropped(run):
    waiting, dropping = (run.spawn("head -c 20M /dev/zero", overflow=overflow) for overflow in ("wait", "drop"))
    assert run.get(dropping + "?wait=true")["stdout_bytes"] == 20 * MiB
    assert run.get(waiting)["running"]
    assert len(run.request("GET", waiting + "/stdout?follow=true").body) == 20 * MiB


def test_exec_takes_input_environment_and_folder(run):
    result = run.exec("cat; echo $A >&2; pwd; exit 3", stdin="in\n", env={"A": "b c"}, cwd="out")
    assert result == {
        "exit_code": 3,
        "stdout": "in\n/workspace/out\n",
        "stderr": "b c\n",
        "timed_out": False,
        "truncated": False,
    }
    data = os.urandom(5 * MiB)
    assert (
        run.exec("sha256sum", stdin=base64.b64encode(data).decode(), encoding="base64")["stdout"]
        == base64.b64encode(hashlib.sha256(data).hexdigest().encode() + b"  -\n").decode()
    )
    assert run.exec("true", stdin="x" * MiB)["exit_code"] == 0
    assert run.exec(r"printf 'a\377b'")["stdout"] == "a\ufffdb"
    assert "/workspace/nowhere" in run.post("/exec", {"argv": ["true"], "cwd": "nowhere"}, status=400)["detail"]
    assert run.get()["state"] == "idle"


def test_exec_times_out_and_truncates(run):
    result = run.exec("echo begun; sleep 600 | cat", timeout="1s")
    assert (result["timed_out"], result["exit_code"], result["stdout"]) == (True, 137, "begun\n")
    eventually(lambda: not commands_in(run.sandbox))
    result = run.exec("yes | head -c 9M; exit 4")
    assert (result["truncated"], len(result["stdout"]), result["exit_code"]) == (True, 8 * MiB, 4)


def test_a_background_process_outlives_its_connection(run):
    process = run.spawn("trap 'echo hup' HUP; echo up; while ! read line; do :; done; echo got $line; cat; exit 5")
    eventually(lambda: run.get(process)["stdout_bytes"])
    assert run.get()["state"] == "ready"
    run.request("POST", process + "/signal", {"signal": "SIGHUP"})
    eventually(lambda: run.request("GET", process + "/stdout?offset=3").body == b"hup\n")
    run.request("POST", process + "/stdin", b"one\n\xff\x00")
    run.request("DELETE", process + "/stdin")
    assert run.get(process + "?wait=true")["exit_code"] == 5
    assert run.request("GET", process + "/stdout").body == b"up\nhup\ngot one\n\xff\x00"
    run.request("POST", process + "/stdin", b"late", status=409)
    assert [item["running"] for item in run.get("/processes")["items"]] == [False]
    run.request("DELETE", process)
    run.get(process, status=404)


def test_a_dropped_connection_cancels_nothing(sandmoat, run):
    client = sandmoat.start(
        "exec", run.id, "--", "sh", "-c", "echo begun; while ! test -e go; do sleep 0.01; done; touch done"
    )
    client.stdout.readline()
    client.kill()
    run.sh("touch go")
    run.reaches("idle")
    run.sh("test -e done")


def test_finished_processes_make_room_and_running_ones_are_limited(server):
    run = server.create()
    for _ in range(300):
        run.get(run.spawn("true") + "?wait=true")
    for _ in range(256):
        run.spawn("exec sleep 600")
    assert run.post("/processes", {"argv": ["true"]}, status=429)["code"] == "limit_reached"


def test_a_terminal_has_a_size_and_job_control(run):
    process = run.spawn("tty; stty size; read line; stty size; exec cat", terminal={"rows": 30, "columns": 100})

    def shows(text):
        return eventually(lambda: text in run.request("GET", process + "/stdout").body)

    shows(b"/dev/pts/0\r\n30 100\r\n")
    run.request("POST", process + "/resize", {"rows": 50, "columns": 132})
    run.request("POST", process + "/stdin", b"\r")
    shows(b"50 132")
    run.request("POST", process + "/stdin", b"again\r")
    shows(b"again\r\nagain")  # A shell that is starting a command can miss Ctrl-C.
    run.request("POST", process + "/stdin", b"\x03")
    assert run.get(process + "?wait=true")["signal"] == signal.SIGINT


def test_shell_is_interactive_and_restores_the_terminal(sandmoat, run):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (33, 99))
    modes = termios.tcgetattr(theirs)
    shell = sandmoat.start("shell", run.id, stdin=theirs, stdout=theirs, stderr=theirs, prefix=["setsid", "--ctty"])
    os.set_blocking(ours, False)
    screen = bytearray()

    def shows(text, typed=b""):
        os.write(ours, typed)
        with open(ours, "rb", buffering=0, closefd=False) as terminal:
            eventually(lambda: screen.extend(terminal.read(4096) or b"") or text in screen)

    shows(b"agent@")
    shows(b"33 99", b"stty size\r")
    termios.tcsetwinsize(ours, (44, 111))
    shows(b"resized 2", b"until stty size | grep -q 111; do sleep 0.1; done; echo resized $((1 + 1)); exit 6\r")
    assert shell.wait(60) == 6
    assert termios.tcgetattr(theirs) == modes


def test_exec_behind_a_pager_outlasts_the_connection_timeout(sandmoat):
    run = sandmoat.serve('[server]\nconnection_timeout = "1s"').create()
    client = sandmoat.start("exec", run.id, "--", "seq", "5000000")
    threading.Event().wait(4)
    assert client.communicate() == (b"".join(b"%d\n" % i for i in range(1, 5_000_001)), b"")
