"""The Python client, as pip installed it."""

import asyncio
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile

import pytest
from flaky import Flaky
from scripted_model import bash, script
from support import ROOT, MiB, eventually, make_tar
from test_opencode import serve

from sandmoat import ApiError, AsyncSandmoat, CommandFailed, Sandmoat, SandmoatError, Unreachable, _downloads


def end_reasons(server):
    return [run["end_reason"] for run in server.get("/v1/runs")["items"]]


def test_it_installs_from_a_git_url_and_runs_the_manuals_example(sandmoat, server):
    repository, venv = sandmoat.folder / "repository", sandmoat.folder / "venv"
    shutil.copytree(ROOT / "clients", repository / "clients")
    steps = f"""git init -q && git add . && git -c user.name=t -c user.email=t@a.test commit -qm t
        python3 -m venv {venv}
        {venv}/bin/pip install -q --no-index -f {sys.prefix}/wheels "git+file://$PWD#subdirectory=clients/python" """
    subprocess.run(["sh", "-ec", steps], cwd=repository, env=sandmoat.env, check=True)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/guides/use-python.md").read_text(), re.S)[1]
    options = {"env": sandmoat.env, "cwd": sandmoat.folder, "capture_output": True, "text": True}
    done = subprocess.run([venv / "bin/python", "-c", example], **options)
    assert (done.stdout, done.stderr) == ("42\n\n{'answer.txt': b'42\\n'}\n", "")
    assert "`temporal` extra" in subprocess.run([venv / "bin/sandmoat-temporal-worker"], **options).stderr
    assert end_reasons(server) == ["requested"] and list(venv.glob("lib/*/site-packages/sandmoat/py.typed"))


def test_a_with_block_always_ends_its_run(server, client):
    for error in (ValueError, KeyboardInterrupt):
        with pytest.raises(error), client.run() as run:
            assert run.info().state == "ready"
            raise error
    assert end_reasons(server) == ["requested"] * 2


def test_commands_and_streams(client):
    with client.run(env={"A": "b"}, limits={"memory": "256MiB"}, labels={"k": "v"}) as run:
        data = os.urandom(MiB)
        assert run.exec(["cat"], stdin=data).stdout_bytes == data
        done = run.exec("echo $A $B $PWD; echo no >&2; exit 3", env={"B": "c"}, cwd="out")
        assert (done.exit_code, done.stdout, done.stderr) == (3, "b c /workspace/out\n", "no\n")
        with pytest.raises(CommandFailed, match="time limit"):
            run.exec("sleep 60", timeout=0.1, check=True)
        assert b"".join(run.stream("echo a; echo b >&2")) == b"a\nb\n"
        pieces = run.stream("echo first; exec sleep 600")
        assert next(pieces) == b"first\n"
        pieces.close()
        assert run.exec("grep -l 'slee[p]' /proc/[0-9]*/cmdline").stdout == ""

        process = run.spawn(["tr", "a-z", "A-Z"])
        process.write("shout")
        process.close_stdin()
        assert (b"".join(process.stdout()), process.wait().exit_code) == (b"SHOUT", 0)
        assert run.prompt("echo turn").text == "turn\n"
        assert run.update(allow=["a.test"]).allow == [{"host": "a.test"}]
        assert [one.id for one in client.runs("idle", labels={"k": "v"})] == [run.id]
        assert [event.run for event in client.events("run.updated")] == [run.id]


def test_files_and_artifacts(client, tmp_path):
    (tmp_path / "tree/sub").mkdir(parents=True)
    (tmp_path / "tree/sub/a").write_text("a")
    with client.run() as run:
        odd = "a b/?#%2e é.txt"
        run.write(odd, b"\0\xff")
        assert run.read("/workspace/" + odd) == b"\0\xff" and run.ls("a b")[0].name == "?#%2e é.txt"
        run.remove(odd)
        run.upload(tmp_path / "tree")
        run.upload(tmp_path / "tree/sub", "out/")
        run.exec("ln -s /etc/passwd out/link", check=True)
        with pytest.warns(UserWarning, match="link"):
            assert run.artifacts() == {"sub/a": b"a"}
            assert run.save_artifacts(tmp_path / "saved") == [tmp_path / "saved/sub/a"]
        assert [path.read_text() for path in run.download("tree", tmp_path / "back")] == ["a"]
        with pytest.raises(SandmoatError, match="max_bytes"):
            run.read("tree/sub/a", max_bytes=0)
        for path in ("../x", "/tmp/../x", ""):
            with pytest.raises(ValueError):
                run.read(path)


def test_an_archive_writes_nothing_outside_its_folder(tmp_path):
    for name in ("../x", "/x", "a/../../x"):
        with pytest.raises(SandmoatError, match="unsafe name"):
            _downloads.unpack(io.BytesIO(make_tar((name, b"x"))), tmp_path / "out")
    tar = make_tar(("link", {"type": tarfile.SYMTYPE, "linkname": ".."}), ("link/x", b"x"))
    assert _downloads.unpack(io.BytesIO(tar), tmp_path / "out").files == [tmp_path / "out/link/x"]
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_errors_name_their_cause(sandmoat):
    server = sandmoat.serve()
    with Sandmoat(server.url, server.key, retry_for=0.2) as client, Sandmoat(server.url, "wrong") as stranger:
        with pytest.raises(ApiError, match="limits.memory") as refusal:
            client.create(limits={"memory": "lots"})
        assert (refusal.value.status, refusal.value.code) == (400, "invalid_request")
        with pytest.raises(ApiError, match="unauthorized"):
            stranger.create()
        server.stop()
        with pytest.raises(Unreachable):
            client.create()


def test_no_error_or_repr_shows_the_key_or_a_variables_value(sandmoat):
    server, secret = sandmoat.serve(), "hunter2-" * 2
    with Sandmoat(server.url, server.key, retry_for=0) as client:
        run = client.create(env={"A": secret})
        shown = [client, run, run.info(), run.spawn("true", env={"B": secret}).wait(), *run.events()]

        def fails(call, *arguments, **options):
            with pytest.raises((SandmoatError, ValueError, TypeError)) as caught:
                call(*arguments, **options)
            error = caught.value
            while error:
                shown.extend([error, str(error), vars(error)])
                error = error.__cause__ or error.__context__

        for value in (secret + "\0", secret + "\udc80", secret * 10_000, [secret], secret.encode()):
            fails(client.create, env={"A": value})
            fails(run.exec, "true", env={"A": value})
        fails(Sandmoat, server.url, secret + "\n" + secret)
        server.stop()
        fails(client.create, env={"A": secret})
    assert secret not in repr(shown) and server.key not in repr(shown)


def test_the_admin_key_is_read_like_any_other_secret_file_and_again_once_it_is_replaced(sandmoat, server, monkeypatch):
    monkeypatch.setenv("SANDMOAT_STATE_DIR", str(sandmoat.state))
    (key_file := sandmoat.state / "admin.key").write_text(f"\ufeff{server.key}\r\n")
    with Sandmoat() as client:
        assert list(client.runs()) == []
        key_file.unlink()
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.open("GET", "/v1/runs").status == 401)
        assert list(client.runs()) == []


def test_an_unset_variable_neither_deletes_nor_copies_a_whole_folder(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with client.run() as run:
        for call in (run.remove, run.upload, run.save_artifacts):
            with pytest.raises(ValueError):
                call("")
    drive = "/v1/projects/default/drive/"
    client.request("PUT", drive + "kept", "text")
    with pytest.raises(ApiError, match="all"):
        client.request("DELETE", drive + "?recursive=true")
    with pytest.raises(ValueError):
        client.request("DELETE", drive + "..")
    assert client.request("GET", drive)["items"]
    client.request("DELETE", drive + "?all=true")
    assert client.request("GET", drive)["items"] == []


def test_a_lost_answer_costs_nothing_and_repeats_nothing(server):
    with Flaky(server) as relay, Sandmoat(relay.url, server.key) as client:
        for request in (b"POST /v1/runs ", b"/exec", b"/prompts", b"/stdin", b"DELETE /v1/runs/"):
            relay.cut(request)
        relay.cut(b"/files/big", 100_000)
        relay.cut(b"/stdout", 100_000)
        with client.run() as run:
            run.exec("echo exec >>log; seq 100000 >big")
            run.prompt("echo prompt >>log")
            process = run.spawn("head -n1 >>log; cat big; timeout 0.2 cat >>log")
            process.write("stdin\n")
            big = "".join(f"{n}\n" for n in range(1, 100_001)).encode()
            assert b"".join(process.stdout()) == run.read("big") == big
            assert run.read_text("log") == "exec\nprompt\nstdin\n"
        assert relay.cuts == [] and end_reasons(server) == ["requested"]


def test_an_event_stream_resumes_with_none_lost_or_doubled(server, run):
    run.get(run.prompt("for i in $(seq 20); do printf 'a\\342\\200\\250b\\n'; sleep 0.02; done") + "?wait=true")
    run.request("DELETE")
    run.reaches("deleted")
    with Flaky(server) as relay, Sandmoat(relay.url, server.key) as client:
        for size in (0, 700, 1100):
            relay.cut(b"/events", size)
        seen = [(event.seq, event.data) for event in client.attach(run.id).events(follow=True)]
        assert seen == [(event["seq"], event["data"]) for event in run.events()] and relay.cuts == []


def test_prompts_and_approvals_with_opencode(outside):
    server = serve(outside)
    asked, events = [], []

    def approve(approval):
        asked.append(approval.tool)
        return "touch yes" in approval.input

    with Sandmoat(server.url, server.key) as client, client.run(tools={"bash": "ask"}) as run:
        steps = script(bash("touch yes"), bash("touch no"), {"say": "Done."})
        turn = run.prompt(steps, approve=approve, on_event=events.append)
        assert (turn.status, turn.text, asked) == ("succeeded", "Done.", ["bash", "bash"])
        assert {one.name for one in run.ls()} & {"yes", "no"} == {"yes"} and events[-1].type == "turn.completed"
        secret, inputs = "echo https://user:hunter2@a.test", []
        turn = run.prompt(script(bash(secret)), approve=lambda asked: inputs.append(asked.input) or True)
        assert turn.status == "succeeded" and secret in inputs[0], "`approve` sees the call as it will run"
        turn = run.submit(script(bash("echo by hand")))
        [approval] = eventually(run.approvals)
        run.approve(approval.approval)
        assert run.turn(turn.id, wait=True).text == "by hand\n"


def test_the_asynchronous_client_works_on_many_runs_at_once(server):
    async def work(client, number):
        async with client.run() as run:
            await run.write("n", str(number))
            streamed = b"".join([piece async for piece in run.stream("cp n out; cat n")])
            return (
                streamed,
                await run.artifacts(),
                (await run.prompt("cat n", on_event=lambda _: asyncio.sleep(0))).text,
            )

    async def main():
        async with AsyncSandmoat(server.url, server.key) as client:
            return await asyncio.gather(*(work(client, number) for number in range(5)))

    assert asyncio.run(main()) == [(b"%d" % n, {"n": b"%d" % n}, str(n)) for n in range(5)]
    assert end_reasons(server) == ["requested"] * 5


def test_a_cancelled_task_leaves_no_run_whenever_it_is_cancelled(server):
    async def work(client):
        async with client.run() as run:
            await run.exec("sleep 60")

    async def main():
        async with AsyncSandmoat(server.url, server.key) as client:
            for delay in (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.5):
                task = asyncio.create_task(work(client))
                for pause in (delay, 0.001):
                    await asyncio.sleep(pause)
                    task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task

    asyncio.run(main())
    assert set(end_reasons(server)) == {"requested"}
