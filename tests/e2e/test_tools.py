"""Real tools, with no flags, through the gateway."""

import base64
import hashlib
import io
import subprocess
import sys
import threading
import zipfile

import pytest
from outside import CLIENTS, SECRET, credential
from support import make_tar

BASIC = "Basic " + base64.b64encode(f"x-access-token:{SECRET}".encode()).decode()
JAVA = """
import java.net.*;
import java.net.http.*;
class Get {
  public static void main(String[] urls) throws Exception {
    for (String url : urls) {
      var request = HttpRequest.newBuilder(URI.create(url)).build();
      System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
      URI.create(url).toURL().openStream().transferTo(System.out);
    }
  }
}
"""


def serve_git(outside, folder, authorization):
    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout

    def backend(handler, request):
        if request.headers["Authorization"] != authorization:
            return handler.reply("", 401, www_authenticate='Basic realm="git"')
        path, _, query = request.target.partition("?")
        env = {"GIT_PROJECT_ROOT": folder, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "agent", "PATH_INFO": path}
        env |= {"REQUEST_METHOD": request.method, "QUERY_STRING": query, "PATH": "/usr/bin"}
        for name, header in {"CONTENT_TYPE": "Content-Type", "GIT_PROTOCOL": "Git-Protocol"}.items():
            env[name] = request.headers.get(header, "")
        head, _, body = subprocess.check_output(["git", "http-backend"], env=env, input=request.body).partition(
            b"\r\n\r\n"
        )
        handler.reply(body, content_type=head.decode().split("Content-Type: ")[1].splitlines()[0])

    git("init", "--bare", "--initial-branch=main", "repo.git")
    outside.routes["/repo.git"] = backend
    return git


def make_wheel(name, version):
    wheel, info = io.BytesIO(), f"{name}-{version}.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{name}.py", "print('from pip')")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return wheel.getvalue()


def serve_packages(outside):
    tar = make_tar(
        ("package/package.json", b'{"name": "@my/tiny", "version": "1.0.0"}'),
        ("package/index.js", b"console.log('from npm')"),
    )
    dist = {"tarball": "https://a.test/tiny.tgz", "shasum": hashlib.sha1(tar).hexdigest()}
    versions = {"1.0.0": {"name": "@my/tiny", "version": "1.0.0", "dist": dist}}
    for path, (body, kind) in {
        "/simple/tiny/": ('<a href="/tiny-1-py3-none-any.whl">tiny</a>', "text/html"),
        "/tiny-1": (make_wheel("tiny", 1), "application/zip"),
        "/@my%2ftiny": (
            {"name": "@my/tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions},
            "application/json",
        ),
        "/tiny.tgz": (tar, "application/x-tar"),
    }.items():
        outside.routes[path] = lambda handler, request, body=body, kind=kind: handler.reply(body, content_type=kind)


@pytest.fixture(
    params=[(False, False), (False, True), (True, False), (True, True)],
    ids=["key-tunnelled", "key-intercepted", "attested-tunnelled", "attested-intercepted"],
)
def tools(request, outside):
    """A run that may reach a.test. Afterwards, the server must have had the credential just if that was granted."""
    identity, intercepted = request.param
    server = outside.serve(credential("a.test", more='username = "x-access-token"'), identity=identity)
    # These stand for the public registries, whose names the tools have built in.
    env = {"PIP_INDEX_URL": "https://a.test/simple", "NPM_CONFIG_REGISTRY": "https://a.test"}
    yield server.create(
        allow=["b.test"] + ([] if intercepted else ["a.test"]),
        credentials=["token"] if intercepted else [],
        env=env,
        limits={"cpu": 2},
    )
    seen = {request.headers["Authorization"] for request in outside.requests if request.tls}
    assert seen == {BASIC if intercepted else None}


def test_git_clones_and_pushes(sandmoat, outside, tools):
    git = serve_git(outside, sandmoat.folder, BASIC if tools.created["credentials"] else None)
    # A push of over 1 MiB is sent in chunks.
    tools.sh("""set -e; git clone -q https://a.test/repo.git; cd repo; head -c 3000000 /dev/urandom >big; git add big
        git -c user.name=agent -c user.email=agent@a.test commit -qm pushed; git push -q origin HEAD:main
        git clone -q https://a.test/repo.git ../again; cmp big ../again/big""")
    assert git("-C", "repo.git", "log", "--format=%s") == "pushed\n"


def test_pip_and_npm_install(outside, tools):
    serve_packages(outside)
    assert tools.sh("pip install -q tiny >&2 && python3 -c 'import tiny'") == "from pip\n"
    assert tools.sh("""npm install @my/tiny >&2 && node -e 'require("@my/tiny")'""") == "from npm\n"


def test_curl_wget_python_node_and_java_fetch(tools):
    tools.request("PUT", "/files/Get.java", JAVA)
    urls = "https://a.test/ http://b.test/"
    for command in (
        "curl -fsS",
        "wget -qO-",
        "python3 -c 'import sys, urllib.request as r; [print(end=r.urlopen(u).read().decode()) for u in sys.argv[1:]]'",
        "node -e 'process.argv.slice(1).map(async url => process.stdout.write(await (await fetch(url)).text()))'",
    ):
        assert tools.sh(f"{command} {urls}") == "hello" * 2, command
    assert tools.sh(f"java Get.java {urls}") == "hello" * 4


def test_node_still_reaches_its_own_loopback_and_is_told_of_a_refusal(outside):
    script = """const server = require("http").createServer((_, answer) => answer.end("local")).listen(0, async () => {
      console.log(await (await fetch(`http://localhost:${server.address().port}`)).text(), process.title);
      await fetch("https://a.test").catch((error) => console.log(error.message));
      process.exit();
    })"""
    outside.configure()
    result = outside.sandmoat("run", "--env", "NODE_OPTIONS=--title=mine", "--", "node", "-e", script)
    assert result.out == "local mine\nfetch failed\n"
    assert "--allow a.test" in result.err


SOCKETS = """
import asyncio, sys
from websockets.asyncio.client import connect  # The other client uses one TLS socket from two threads.
async def talk(url):
    async with connect(url, max_size=None, open_timeout=60) as socket:
        for message in ("hello", bytes(range(256)) * 10_000):
            await socket.send(message)
            assert await socket.recv() == message
for url in sys.argv[1:]:
    asyncio.run(talk(url))
"""


def test_websockets_pass_every_way(outside, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(CLIENTS), *sys.path])
    from websockets.sync.server import serve

    seen = []

    def echo(socket):
        seen.append(socket.request.headers.get("Authorization"))
        for message in socket:
            socket.send(message)

    context = outside.tls
    with (
        serve(echo, "127.0.0.1", 0, max_size=None) as plain,
        serve(echo, "127.0.0.1", 0, max_size=None, ssl=context) as secure,
    ):
        for port, server in {80: plain, 443: secure}.items():
            threading.Thread(target=server.serve_forever, daemon=True).start()
            outside.stand_in(port, server.socket.getsockname()[1])
        outside.configure(credential("b.test"))
        flags = ["--in", CLIENTS / "websockets", "--allow", "a.test", "--credential", "token"]
        outside.sandmoat("run", *flags, "--", "python3", "-c", SOCKETS, "ws://a.test", "wss://a.test", "wss://b.test")
    assert seen == [None, None, f"Bearer {SECRET}"]
