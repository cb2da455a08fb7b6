"""The Python client behind a load balancer: whatever that does to connections, nothing is lost or repeated."""

import asyncio
import inspect
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from flaky import Fault, Flaky, error_page
from support import MiB, make_tar
from test_python_commands import numbers

from sandmoat import ApiError, AsyncSandmoat, Sandmoat, Unreachable


async def result(value):
    """With this and `collect`, one test can drive either client."""
    return await value if inspect.isawaitable(value) else value


async def collect(items):
    return [item async for item in items] if inspect.isasyncgen(items) else list(items)


def answer_with(relay, request, page):
    relay.cuts.append((request, Fault(request_bytes=0, page=page)))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", [Sandmoat, AsyncSandmoat])
def test_all_work_is_done_once_through_a_relay_that_cuts_at_random(server, tmp_path, kind, seed):
    data = random.Random(seed).randbytes(MiB)
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/data").write_bytes(data)

    async def work(client):
        run = await result(client.create())
        await result(run.upload(tmp_path / "tree"))
        for number in range(1, 6):
            assert (await result(run.exec(f"echo {number} >>out/log; cat out/log"))).stdout_bytes == numbers(number)
        process = await result(run.spawn("echo 6 >>out/log; cat >out/input; cat tree/data; exit 3"))
        for part in (data[:1000], data[1000:]):
            await result(process.write(part))
        await result(process.close_stdin())
        assert b"".join(await collect(process.stdout())) == data and (await result(process.wait())).exit_code == 3
        assert b"".join(await collect(run.stream("echo 7 >>out/log; seq 700000"))) == numbers(700_000)
        seen = []
        script = "echo 8 >>out/log; for n in $(seq 20); do echo $n; sleep 0.01; done"
        turn = await result(run.prompt(script, on_event=seen.append))
        assert turn.text.encode() == numbers(20) and seen == await collect(run.events(turn=turn.id))
        assert await result(run.artifacts()) == {"log": numbers(8), "input": data}
        assert [path.read_bytes() for path in await result(run.download("tree", tmp_path / "back"))] == [data]
        await result(run.end())
        followed = [event.seq for event in await collect(run.events(follow=True))]
        await result(client.close())
        return followed

    with Flaky(server, f"{kind.__name__} {seed}", chance=0.4) as relay:
        followed = asyncio.run(work(kind(relay.url, server.key)))
    [run] = server.get("/v1/runs")["items"]
    assert followed == [event["seq"] for event in server.get(f"/v1/runs/{run['id']}/events?limit=1000")["items"]]
    assert run["end_reason"] == "requested" and relay.faults >= 3


class Forgetful(Flaky):
    """It buffers up to 5 MiB of every other answer with output, as proxies do, and then drops the connection."""

    outputs = 0

    def fault_for(self, piece):
        self.outputs += b"/stdout" in piece
        if b"/stdout" not in piece or self.outputs % 2 == 0:
            return super().fault_for(piece)
        with socket.create_connection(self.behind) as behind:
            behind.sendall(piece.replace(b"keep-alive", b"close"))
            behind.makefile("rb").read(5 * MiB)
        return Fault(request_bytes=0)


def test_output_that_was_sent_but_never_received_is_read_again(server):
    with Forgetful(server) as relay, Sandmoat(relay.url, server.key) as client, client.run() as run:
        assert b"".join(run.stream("seq 2000000")) == numbers(2_000_000) and relay.faults > 0


def test_quiet_calls_outlast_any_number_of_idle_timeouts(server):
    def write_to_late_reader():
        process = run.spawn("sleep 5; wc -c")
        process.write(bytes(MiB))
        process.close_stdin()
        return b"".join(process.stdout())

    # Each call is cut several times, and lasts for longer than `retry_for`.
    with Flaky(server, idle=0.8) as relay, Sandmoat(relay.url, server.key, retry_for=2.5) as client:
        with client.run() as run, ThreadPoolExecutor(6) as threads:
            calls = [
                (lambda: run.exec("echo exec >>log; sleep 5; cat log").stdout, "exec\n"),
                (lambda: b"".join(run.stream("sleep 5; echo stream")), b"stream\n"),
                (lambda: run.spawn("sleep 5; exit 3").wait().exit_code, 3),
                (lambda: run.prompt("sleep 5; echo turn").text, "turn\n"),
                (lambda: next(run.events("turn.completed", follow=True)).data["text"], "turn\n"),
                (write_to_late_reader, b"%d\n" % MiB),
            ]
            assert list(threads.map(lambda call: call[0](), calls)) == [expected for _, expected in calls]
        assert relay.faults >= 12


def test_idle_timeouts_in_front_of_a_dead_server_do_not_go_on_for_ever(server, run):
    with Flaky(server, idle=0.6) as relay, Sandmoat(relay.url, server.key, retry_for=0.5) as client:
        relay.refuse(b"GET /v1/", 504, times=1000)
        with pytest.raises(ApiError, match="unavailable"):
            client.attach(run.id).exec("sleep 90")


def test_error_pages_are_outlasted_and_retry_after_is_obeyed(server):
    with Flaky(server) as relay, Sandmoat(relay.url, server.key) as client, client.run() as run:
        for status in (408, 429, 500, 502, 503, 504, 524):
            relay.refuse(b"/exec", status)
        relay.refuse(b"/artifacts", 429, "limit_reached")
        run.exec("echo once >>out/log")
        assert run.artifacts() == {"log": b"once\n"}

        answer_with(relay, b"/exec", error_page(429).replace(b"\r\n", b"\r\nRetry-After: 1\r\n", 1))
        began = time.monotonic()
        run.exec("true")
        assert time.monotonic() - began >= 1 and relay.cuts == []

        relay.refuse(b"/exec", 429, "limit_reached")
        with pytest.raises(ApiError, match="limit_reached"):
            run.exec("true")


def test_a_cut_that_looks_like_the_end_of_an_answer_is_not_taken_for_it(server):
    def cut_cleanly(request, kind, start=b""):
        answer_with(relay, request, f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\n\r\n".encode() + start)

    with Flaky(server) as relay, Sandmoat(relay.url, server.key) as client, client.run() as run:
        cut_cleanly(b"/exec", "application/json")
        cut_cleanly(b"/exec", "application/json", b'{"exit_code": 0, "std')
        run.exec("head -c 2048 /dev/zero >out/a; echo b >out/b", check=True)
        for size in (0, 100, 2000, 2560):
            cut_cleanly(b"/artifacts", "application/x-tar", make_tar(("a", bytes(2048)))[:size])
        assert run.artifacts() == {"a": bytes(2048), "b": b"b\n"}
        for start in (b"", b"1\n", b""):
            cut_cleanly(b"/stdout", "application/octet-stream", start)
        process = run.spawn("seq 3")
        process.wait()
        assert b"".join(process.stdout()) == numbers(3)
        for events in (run.events, client.events):
            cut_cleanly(b"/events", "text/event-stream", b'id: 1\ndata: {"se')
            assert next(events("command.started", follow=True)).run == run.id
        assert relay.cuts == []


def test_a_write_after_a_cancelled_one_loses_no_byte(server):
    async def main():
        async with AsyncSandmoat(server.url, server.key) as client, client.run() as run:
            process = await run.spawn("until [ -e go ]; do sleep 0.02; done; tr -d a")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(process.write(b"a" * 64 * MiB), 0.3)
            await run.write("go", "")
            await asyncio.gather(*(process.write(letter) for letter in "bcd"))
            await process.close_stdin()
            return b"".join(await collect(process.stdout()))

    assert asyncio.run(main()) == b"bcd"


@pytest.mark.parametrize("trouble", ["cut", "busy"])
def test_a_with_block_keeps_a_run_whose_results_another_try_could_save(server, trouble):
    with Flaky(server) as relay, Sandmoat(relay.url, server.key, retry_for=0.3) as client:
        for _ in range(100):
            if trouble == "cut":
                relay.cut(b"/artifacts", 100)
            else:
                relay.refuse(b"/artifacts", 429, "limit_reached")
        with pytest.raises((Unreachable, ApiError)) as failure, client.run() as run:
            run.exec("echo work >out/result")
            run.artifacts()
        relay.cuts.clear()
        assert run.artifacts() == {"result": b"work\n"} and run.id in failure.value.__notes__[0]


def test_a_command_that_could_not_be_killed_is_reported(server, run, caplog):
    with Flaky(server) as relay, Sandmoat(relay.url, server.key, retry_for=0.1) as client:
        pieces = client.attach(run.id).stream("echo on; sleep 90")
        next(pieces)
        relay.refuse(b"DELETE", 503, times=100)
        pieces.close()
    assert "could not be killed" in caplog.text
