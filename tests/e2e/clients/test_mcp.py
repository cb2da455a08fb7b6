"""`sandmoat mcp`, with the official client and with lines that no client would send."""

import asyncio
import base64
import json
import subprocess
from contextlib import asynccontextmanager

import pytest
from flaky import Flaky
from mcp import Client, StdioServerParameters
from support import MiB, eventually

PNG = base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg==")


@asynccontextmanager
async def connect(sandmoat, *flags):
    command = {"command": str(sandmoat.program), "args": ["mcp", *flags], "env": sandmoat.env, "cwd": sandmoat.folder}
    async with Client(StdioServerParameters(**command)) as client:
        yield client


async def use(client, tool, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == fails, result
    return "\n".join(part.text for part in result.content if part.type == "text")


def message(id, method, **params):
    return (
        json.dumps({"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})).encode() + b"\n"
    )


def shell(id, code):
    return message(id, "tools/call", name="run_code", arguments={"language": "shell", "code": code})


@pytest.mark.parametrize("served", [False, True], ids=["embedded", "against a server"])
def test_an_agent_runs_code_and_gets_files_and_pictures(sandmoat, served):
    server = served and sandmoat.serve()
    (sandmoat.folder / "given.py").write_text("answer = 42")

    async def main():
        async with connect(
            sandmoat, "--in", "given.py", "--out", "got", *["--server", server.url] if served else []
        ) as client:
            assert len((await client.list_tools()).tools) == 5
            assert await use(client, "run_code", code="import given; print(given.answer)") == "42\n\nexit code: 0"
            assert "x = 1 / 0" in await use(client, "run_code", True, code="x = 1 / 0")
            assert "3\n" in await use(client, "run_code", code="console.log(1 + 2)", language="node")
            assert "after" in await use(client, "run_code", code="cat; sleep 60 &\necho after", language="shell")
            assert "`timeout`" in await use(client, "run_code", True, code="while True: pass", timeout=1)
            flood = await use(client, "run_code", code="print('first', 'x' * 10_000_000, 'last')")
            assert flood.startswith("first") and "left out" in flood and "last" in flood and len(flood) < 70_000

            await use(client, "write_file", path="/workspace/out/a b?.txt", content="é" * 200_000)
            await use(client, "write_file", path="out/plot", content=base64.b64encode(PNG).decode(), encoding="base64")
            await use(client, "write_file", path="out/raw.png", content="\0")
            assert "offset 262144" in await use(client, "read_file", path="out/a b?.txt")
            assert await use(client, "read_file", path="out/a b?.txt", offset=399_998) == "é"
            assert "list_files" in await use(client, "read_file", True, path="out")
            assert f"plot\t{len(PNG)} bytes" in await use(client, "list_files", path="out")
            parts = {part.type: part for part in (await client.call_tool("get_artifacts", {})).content}
            assert (parts["image"].mime_type, base64.b64decode(parts["image"].data)) == ("image/png", PNG)
            assert parts["resource"].resource.blob == "AA=="

    asyncio.run(main())
    assert (sandmoat.folder / "got/plot").read_bytes() == PNG
    eventually(lambda: not list(sandmoat.state.glob("sandboxes/*")))
    assert not served or [run["end_reason"] for run in server.get("/v1/runs")["items"]] == ["requested"]


def test_the_file_tools_take_any_path_and_every_name_that_they_list(sandmoat):
    async def main():
        async with connect(sandmoat) as client:
            assert "to /home/agent/a" in await use(client, "write_file", path="~/a", content="home")
            assert await use(client, "read_file", path="/home/agent/a") == "home"
            names = [b"raw\xff", b"raw\\xFF", b"line\n", "é".encode()]
            code = f"import os\nfor name in {names}: open(b'/tmp/' + name, 'w').write(name.hex())\nos.remove(__file__)"
            await use(client, "run_code", code=code)
            listed = [line.split("\t")[0] for line in (await use(client, "list_files", path="/tmp")).splitlines()]
            found = [await use(client, "read_file", path=f"/tmp/{name}") for name in listed]
            assert found == [name.hex() for name in sorted(names)]
            assert "Read-only" in await use(client, "write_file", True, path="/usr/a", content="")

    asyncio.run(main())


def test_no_argument_widens_what_the_flags_gave(sandmoat, outside):
    outside.configure()

    async def main():
        async with connect(sandmoat, "--allow", "a.test", "--memory", "64MiB") as client:
            assert "hello" in await use(client, "run_code", code="curl -fs http://a.test", language="shell")
            assert "refused b.test" in await use(
                client, "run_code", True, code="curl -fs http://b.test", language="shell"
            )
            assert "memory limit of 64MiB" in (said := await use(client, "run_code", True, code="b'x' * 200_000_000"))
            assert "b.test" not in said
            for name, value in {"allow": ["b.test"], "limits": {"memory": "1GiB"}, "env": {}, "timeout": 3601}.items():
                assert f"`{name}`" in await use(client, "run_code", True, code="", **{name: value})
            for path in ("/proc/1/environ", "../../exec", ""):
                await use(client, "read_file", True, path=path)
                await use(client, "write_file", True, path=path, content="")

    asyncio.run(main())
    assert [request.headers["Host"] for request in outside.requests] == ["a.test"]


def test_a_sandbox_that_has_ended_is_replaced_and_its_artifacts_are_kept(sandmoat):
    async def main():
        async with connect(sandmoat, "--deadline", "8s", "--out", "got") as client:
            await use(client, "run_code", True, code="touch out/kept; sleep 60", language="shell")
            said = await use(client, "list_files", path="out")
            assert "empty" in said and "the last one ended (deadline)" in said

    asyncio.run(main())
    assert (sandmoat.folder / "got/kept").exists()


def test_wrong_flags_are_for_the_operator_to_see_at_once(sandmoat):
    assert "no template 'absent'" in sandmoat.fails("mcp", "--template", "absent")
    assert "absent" in sandmoat.fails("mcp", "--credential", "absent")
    assert "*.com" in sandmoat.fails("mcp", "--allow", "*.com")


def test_wrong_lines_get_errors_and_calls_are_answered_after_the_input_ends(sandmoat):
    lines = [b"nonsense\n", b"[" * 100_000 + b"]" * 100_000 + b"\n", b"[]\n", b"x" * (9 * MiB) + b"\n"]
    lines += [message(1, "absent"), message(2, "tools/call", name="absent"), message(None, "notifications/absent")]
    answers = [
        json.loads(line) for line in sandmoat("mcp", input=b"".join(lines) + shell("x", "echo hi")).out.splitlines()
    ]
    assert [one["error"]["code"] for one in answers[:-1]] == [-32700, -32700, -32600, -32600, -32601, -32602]
    assert (answers[-1]["id"], answers[-1]["result"]["content"][0]["text"]) == ("x", "hi\n")


@pytest.mark.parametrize("leaving", ["signal", "hang-up"])
def test_a_call_can_be_cancelled_and_a_client_that_leaves_takes_its_run_along(sandmoat, server, leaving):
    process = sandmoat.start("mcp", "--server", server.url, stdin=subprocess.PIPE, bufsize=0)

    def started():
        return len(server.get("/v1/events?type=command.started")["items"])

    process.stdin.write(shell(1, "sleep 600"))
    eventually(started)
    process.stdin.write(message(2, "ping") + message(None, "notifications/cancelled", requestId=1))
    process.stdin.write(shell(3, "grep -l '^sleep' /proc/[0-9]*/cmdline") + shell(4, "sleep 600"))
    ping, search = (json.loads(process.stdout.readline()) for _ in range(2))
    assert (ping["id"], search["id"], search["result"]["content"][0]["text"]) == (2, 3, "exit code: 1")
    eventually(lambda: started() == 3)
    process.terminate() if leaving == "signal" else process.stdout.close()
    process.wait(60)
    assert [run["end_reason"] for run in server.get("/v1/runs")["items"]] == ["requested"]


@pytest.mark.parametrize("seed", range(3))
def test_calls_outlast_a_relay_that_cuts_connections(sandmoat, server, seed):
    sandmoat.env["SANDMOAT_API_KEY"] = server.key
    (sandmoat.folder / "given.txt").write_text("given\n" * 100_000)
    numbers = "".join(f"{number}\n" for number in range(1, 9001))

    async def main(relay):
        async with connect(sandmoat, "--server", relay.url, "--in", "given.txt", "--out", "got") as client:
            for call in range(4):
                code = f"# {'x' * 200_000}\necho {call} >>out/calls; seq 9000; sleep 0.1; wc -l <given.txt >&2"
                said = await use(client, "run_code", code=code, language="shell")
                assert said == f"{numbers}\nstderr:\n100000\n\nexit code: 0"
                await use(client, "write_file", path="out/numbers", content=numbers)
                assert await use(client, "read_file", path="out/numbers") == numbers
                assert (await use(client, "get_artifacts")).count(numbers) == 1

    with Flaky(server, seed, chance=0.2) as relay:
        asyncio.run(main(relay))
        assert relay.faults > 0
    assert (sandmoat.folder / "got/calls").read_text() == "0\n1\n2\n3\n"
    assert [run["end_reason"] for run in server.get("/v1/runs")["items"]] == ["requested"]


def test_a_connection_that_drops_at_the_create_in_a_call_or_at_the_exit_costs_nothing(sandmoat, server):
    sandmoat.env["SANDMOAT_API_KEY"] = server.key
    with Flaky(server) as relay:
        for request in (b"POST /v1/runs ", b"/stdout", b"/artifacts", b"DELETE /v1/runs/"):
            relay.cut(request)
        call = shell(1, "sleep 0.5; echo done | tee out/result")
        answer = json.loads(sandmoat("mcp", "--server", relay.url, "--out", "got", input=call).out)
        assert not relay.cuts
    assert answer["result"]["content"][0]["text"] == (sandmoat.folder / "got/result").read_text() == "done\n"
    assert [run["end_reason"] for run in server.get("/v1/runs")["items"]] == ["requested"]


def test_artifacts_that_are_left_out_are_named(sandmoat):
    async def main():
        async with connect(sandmoat) as client:
            await use(client, "run_code", code="cd out; echo ok >good; ln -s /etc/passwd link", language="shell")
            assert "out/link is left out: a link" in await use(client, "get_artifacts")
            await use(client, "run_code", code="cd out; touch file; mkdir folder; chmod 0 f*", language="shell")
            said = await use(client, "get_artifacts", True)
            assert "out/file is left out" in said and "out/folder is left out" in said and "ok\n" in said

    asyncio.run(main())
