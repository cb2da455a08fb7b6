"""Commands and turns through the Python client: each caller gets its own whole result, and leaves nothing running."""

import asyncio
import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import eventually

from sandmoat import ApiError, AsyncSandmoat, CommandFailed, Sandmoat, SandmoatError

INHERITED = []  # What forked workers find in their memory.
SLEEPERS = "grep -l 'slee[p]' /proc/[0-9]*/cmdline"


def numbers(last):
    return "".join(f"{n}\n" for n in range(1, last + 1)).encode()


def exec_in_worker(number):
    done = INHERITED[number].exec(f"sleep 0.{3 - 2 * number}; echo {number}; exit {number}")
    return done.stdout, done.exit_code


def in_child(work):
    """Whether the work returned true in a forked child."""
    if (child := os.fork()) == 0:
        passed = False
        try:
            passed = work()
        finally:
            os._exit(0 if passed else 1)
    return os.waitpid(child, 0)[1] == 0


def test_each_forked_worker_gets_its_own_answer(client):
    with client.run() as first, client.run() as second:
        INHERITED[:] = first, second
        for _ in range(3):
            first.info()  # This leaves an open connection for the workers to inherit.
            with multiprocessing.get_context("fork").Pool(2) as pool:
                assert pool.map_async(exec_in_worker, [0, 1], 1).get(30) == [("0\n", 0), ("1\n", 1)]


def test_a_forked_child_of_an_event_loop_has_connections_of_its_own(server, run):
    async def echo(attached, word):
        return (await attached.exec(["echo", word])).stdout == word + "\n"

    async def main():
        async with AsyncSandmoat(server.url, server.key) as client:
            attached = client.attach(run.id)
            assert await echo(attached, "before")
            assert in_child(lambda: asyncio.run(asyncio.wait_for(echo(attached, "child"), 20)))
            assert await echo(attached, "after")

    asyncio.run(main())


def test_a_forked_child_takes_nothing_from_its_parent(client):
    with client.run() as run:
        pieces, process = run.stream("echo 1; sleep 0.2; seq 2 50000"), run.spawn("cat")
        rest = numbers(50_000).removeprefix(next(pieces))

        def child():
            with pytest.raises(SandmoatError, match="fork"):
                process.write("lost")
            read = b"".join(pieces)
            run.__exit__(None, None, None)
            client.close()
            return read == rest

        assert in_child(child)
        assert b"".join(pieces) == rest and run.info().end_reason is None


def test_a_finished_process_keeps_its_status(client):
    with client.run() as run:
        process = run.spawn("seq 400000; seq 400000 >&2; exit 3")
        assert b"".join(process.stdout()) == b"".join(process.stderr()) == numbers(400_000)
        run.exec("true")
        assert process.wait().exit_code == 3
        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(lambda _: b"".join(run.stream("seq 500000")), range(8))) == {numbers(500_000)}


def test_a_command_that_is_stopped_leaves_nothing_and_one_that_ends_keeps_its_jobs(client):
    with client.run() as run:
        assert run.exec("timeout 300 sleep 90; echo after", timeout=0.3).timed_out
        pieces = run.stream("setsid sh -c 'echo on; exec sleep 90' & wait")
        next(pieces)
        pieces.close()
        assert run.exec(SLEEPERS).stdout == ""
        assert b"".join(run.stream("sleep 90 & echo ok")) == b"ok\n"
        assert run.exec(SLEEPERS).stdout != ""


def test_a_long_output_keeps_its_end(client):
    with client.run() as run:
        done = run.exec("seq 2000000; echo THE-ERROR; exit 3")
    assert done.truncated and done.stdout.startswith("1\n2\n") and done.stdout.endswith("2000000\nTHE-ERROR\n")


def test_a_limit_that_was_reached_is_named_even_after_the_status_0(client):
    fill = "head -c 4M /dev/zero >out/big; true"
    with client.run(limits={"disk": "2MiB"}) as run:
        assert run.exec(fill).limits_reached == ["disk"]
        with pytest.warns(RuntimeWarning, match="`disk` limit"):
            list(run.stream(fill))
        with pytest.raises(CommandFailed, match="`disk` limit and exited with status 3"):
            run.exec(fill + "; exit 3", check=True)


@pytest.mark.parametrize("call", ["exec", "prompt"])
def test_a_call_that_waits_fails_once_its_key_is_revoked(server, call):
    key = server.post("/v1/projects/default/keys", {})
    with Sandmoat(server.url, key["key"]) as client, ThreadPoolExecutor() as threads:
        run = client.create()
        waiting = threads.submit(
            getattr(run, call), "touch begun; until [ -e go ]; do sleep 0.02; done; sleep 0.1; echo late"
        )
        eventually(lambda: "begun" in [one.name for one in run.ls()])
        server.request("DELETE", f"/v1/projects/default/keys/{key['id']}")
        server.request("PUT", f"/v1/runs/{run.id}/files/go", b"")
        with pytest.raises(ApiError, match="unauthorized"):
            waiting.result()


def test_a_turn_that_is_ended_keeps_its_text(client):
    with client.run() as run:
        turn = run.submit("echo important; sleep 20")
        eventually(lambda: list(run.events("message.delta")))
    assert run.turn(turn.id, wait=True).text == "important\n"


def test_listing_a_folder_takes_linear_time(client):
    def seconds_to_list(count):
        run.exec(f"mkdir {count} && cd {count} && seq {count} | xargs touch", check=True)
        began = used()
        assert len(run.ls(str(count))) == count
        return used() - began

    def used():
        return run.info().usage["cpu_seconds"]

    with client.run() as run:
        # The sandbox's CPU time does not depend on the machine's load. Quadratic time would give a factor of 64.
        small, large = seconds_to_list(5000), seconds_to_list(40_000)
    assert large < 20 * small + 0.2


@pytest.mark.parametrize("call", ["stream", "spawn"])
def test_a_command_is_killed_however_early_its_start_is_cancelled(server, call):
    async def start(run):
        if call == "spawn":
            return await run.spawn("exec sleep 90")
        async for _ in run.stream("exec sleep 90"):
            pass

    async def main():
        async with AsyncSandmoat(server.url, server.key) as client, client.run() as run:
            for step in range(45):
                task = asyncio.create_task(start(run))
                for pause in (step * 0.0004, 0.001):
                    await asyncio.sleep(pause)
                    task.cancel()
                await asyncio.wait([task])
                if not task.cancelled():
                    await task.result().kill()
            time.sleep(0.1)  # A command whose start was abandoned would show by now.
            return (await run.exec(SLEEPERS)).stdout

    assert asyncio.run(main()) == ""


def test_closing_the_client_kills_the_command_of_an_abandoned_stream(server, run):
    async def main():
        async with AsyncSandmoat(server.url, server.key) as client:
            pieces = client.attach(run.id).stream("echo on; exec sleep 90")
            await anext(pieces)
        assert run.exec(SLEEPERS)["stdout"] == ""
        await pieces.aclose()

    asyncio.run(main())
