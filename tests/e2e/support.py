"""The real program, started with a clean environment, and a client that holds it to its OpenAPI document."""

import http.client
import io
import json
import os
import re
import subprocess
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

import jsonschema

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SANDMOAT_BUILD_DIR", ROOT / "build"))
PROGRAM = BUILD / "bin/sandmoat"
FIXTURES = BUILD / "tests/fixtures"
OPENAPI = json.loads((ROOT / "host/rest/openapi.json").read_text())
RELEASES = sorted(ROOT.glob("tests/frozen/*"))
EARLIER_DOCUMENTS = [one for path in RELEASES if (one := json.loads((path / "openapi.json").read_text())) != OPENAPI]
VERSION = re.search(r"sandmoat VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
IS_ROOT = os.geteuid() == 0
ON_NODE = bool(os.environ.get("SANDMOAT_TEST_ON_NODE"))  # Of the test cluster.
NODE = "10.244.0.1"
SHORT_DEADLINE = "20s" if ON_NODE else "2s"  # It includes the start.
DEFAULT_PIDS = None if ON_NODE else 512
BROWSER_TEMPLATE = f'[templates.default]\nimage = "localhost/sandmoat-browser:{VERSION}"\n' if ON_NODE else ""
SANITIZED = bool(re.search(r"SANDMOAT_SANITIZE:STRING=.", (BUILD / "CMakeCache.txt").read_text()))
MiB = 1024 * 1024


def eventually(check, seconds=30):
    """Returns the first result of check() that is true. The limit only keeps a failure from hanging."""
    end = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.01)
    return result


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {as_toml(member)}" for key, member in value.items()) + "}"
    return "[" + ", ".join(map(as_toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


def proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def processes_of(sandbox):
    """The host's ids of the processes in a sandbox's cgroup."""
    pids = [int(pid) for pid in os.listdir("/proc") if pid.isdigit()]
    cgroup = f"sandmoat-{sandbox}"
    if ON_NODE:
        inside = [proc(pid, "cgroup") for pid in pids if f"\0HOSTNAME={sandbox}\0" in proc(pid, "environ")]
        cgroup = next((found[0] for text in inside if (found := re.search(r"/pod[\w-]+/", text))), cgroup)
    return [pid for pid in pids if cgroup in proc(pid, "cgroup")]


def guest_of(sandbox):
    return next(
        pid for pid in processes_of(sandbox) if re.match(r"/.sandmoat/guest\0(pod-)?super", proc(pid, "cmdline"))
    )


def commands_in(sandbox):
    """The guest's children, which all that runs in a sandbox descends from."""
    guest = guest_of(sandbox)
    return [pid for pid in processes_of(sandbox) if f"PPid:\t{guest}\n" in proc(pid, "status")]


def cgroups_of(sandbox):
    return [
        Path(top) / f"sandmoat-{sandbox}"
        for top, folders, _ in os.walk("/sys/fs/cgroup")
        if f"sandmoat-{sandbox}" in folders
    ]


def peak_memory(pid):
    if SANITIZED:
        return 0  # A sanitizer's own memory hides the program's.
    return int(re.search(r"VmHWM:\s+(\d+)", proc(pid, "status"))[1]) * 1024


def with_mounts(script):
    """A prefix that runs a command after `script` in a mount namespace of its own, and the flags that it then needs."""
    if IS_ROOT:
        return ["unshare", "--mount", "sh", "-ec", script + '\nexec "$@"', "sh"], []
    drop = "setpriv --no-new-privs --ambient-caps=-all --inh-caps=-all"
    enter = ["unshare", "--map-current-user", "--keep-caps", "--mount"]
    return [*enter, "sh", "-ec", f'{script}\nexec {drop} "$@"', "sh"], ["--accept", "shared-uid"]


def make_tar(*members):
    """Each member is a name and its contents, the attributes of its TarInfo, or both."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, *parts in members:
            info, content = tarfile.TarInfo(name), None
            for part in parts:
                if isinstance(part, bytes):
                    info.size, content = len(part), io.BytesIO(part)
                else:
                    for attribute, value in part.items():
                        setattr(info, attribute, value)
            archive.addfile(info, content)
    return buffer.getvalue()


def read_tar(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {m.name: archive.extractfile(m).read() if m.isfile() else m.type for m in archive}


class Sandmoat:
    """One user's machine: a home folder with the state in it, and a working folder."""

    gateway, broker = "127.0.0.1:15001", "127.0.0.1:15002"  # As its sandboxes reach them.

    def __init__(self, folder, program=PROGRAM):
        self.folder = folder
        self.program = program
        self.home = folder / "home"
        self.home.mkdir()
        self.state = self.home / ".local/state/sandmoat"
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home)}
        self.env |= {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        self.started = []
        self.always = ""  # The start of every configuration.
        if Path("/etc/sandmoat/sandmoat.toml").exists():
            Sandmoat.configure(self, "")  # The user's own file hides the machine's.

    def configure(self, text):
        path = self.home / ".config/sandmoat/sandmoat.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else (self.always + text).encode())
        return path

    def start(self, *arguments, prefix=(), env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [*prefix, self.program, *arguments]
        self.started.append(subprocess.Popen(command, env=self.env | (env or {}), cwd=self.folder, **options))
        return self.started[-1]

    def __call__(self, *arguments, input=b"", status=0, **options):
        process = self.start(*arguments, stdin=subprocess.PIPE, **options)
        out, err = process.communicate(input, timeout=120)
        result = Result(process.returncode, out, (err or b"").decode(errors="replace"))
        assert status is None or result.status == status, result
        return result

    def sh(self, script, *flags, **options):
        return self("run", *flags, "--", "sh", "-c", script, **options)

    def python(self, code, *flags, **options):
        return self("run", *flags, "--", "python3", "-c", code, **options)

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").bytes)

    def fails(self, *arguments, **options):
        """The message of a call that sandmoat refuses."""
        result = self(*arguments, status=125, **options)
        assert result.bytes == b""
        return result.err

    def serve(self, config=None, *flags):
        if config is not None:
            self.configure(config)
        return Server(self, flags)

    def close(self):
        for process in self.started:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


@dataclass
class Result:
    status: int
    bytes: bytes
    err: str

    @property
    def out(self):
        return self.bytes.decode()


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def validate(value, schema, document=OPENAPI):
    jsonschema.Draft202012Validator(schema | {"components": document["components"]}).validate(value)


def check_against_openapi(method, target, reply, document=OPENAPI):
    for template, operations in document["paths"].items():
        pattern = re.sub(r"{\w+}", "[^/]+", template.replace("{path}", ".*"))
        if re.fullmatch(pattern, target.split("?")[0]) and method.lower() in operations and reply.status < 400:
            described = operations[method.lower()]["responses"][str(reply.status)]
            break
    else:
        if reply.status < 400 and document is not OPENAPI:
            return  # The route came later.
        assert reply.status >= 400, f"{method} {target} is not in the OpenAPI document"
        described = document["components"]["responses"]["Problem"]
    if "content" not in described:
        assert reply.body == b""
    elif schema := described["content"][reply.headers.get_content_type()].get("schema"):
        validate(reply.json, schema, document)


class Api:
    """A server, wherever it is. A subclass has its `url` and admin `key`."""

    def connect(self):
        return http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=120)

    def open(self, method, target, body=None, headers=None, key=None):
        """Sends a request, and returns the response unread. An empty key sends none."""
        key = self.key if key is None else key
        headers = ({"Authorization": f"Bearer {key}"} if key else {}) | (headers or {})
        connection = self.connect()
        connection.request(method, target, json.dumps(body) if isinstance(body, dict) else body, headers)
        return connection.getresponse()

    def request(self, method, target, body=None, status=None, **options):
        with self.open(method, target, body, **options) as response:
            reply = Reply(response.status, response.headers, response.read())
        assert reply.status == status if status else reply.status < 300, reply
        for document in (OPENAPI, *EARLIER_DOCUMENTS):
            check_against_openapi(method, target, reply, document)
        return reply

    def answers(self):
        try:
            with self.open("GET", "/readyz") as response:
                return response.status == 200
        except (OSError, http.client.HTTPException):
            return False

    def get(self, target, **options):
        return self.request("GET", target, **options).json

    def post(self, target, body=None, **options):
        return self.request("POST", target, body, **options).json

    def create(self, key=None, **body):
        return Run(self, self.post("/v1/runs", body, status=201, key=key))


class Server(Api):
    def __init__(self, sandmoat, flags, **options):
        self.log_file = sandmoat.folder / f"server-{len(sandmoat.started)}.log"
        with self.log_file.open("w") as log:
            self.process = sandmoat.start("serve", "--listen", "127.0.0.1:0", *flags, stderr=log, **options)

        def listening():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on (https?://127.0.0.1:(\d+))", self.log)

        found = eventually(listening)
        self.url, self.port = found[1], int(found[2])
        key_file = sandmoat.state / "admin.key"
        self.key = key_file.read_text().strip() if key_file.exists() else None

    @property
    def log(self):
        return self.log_file.read_text()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log


class Run:
    def __init__(self, server, created):
        self.server = server
        self.created = created
        self.id = created["id"]
        self.sandbox = created["sandbox"]["name"]
        self.path = f"/v1/runs/{self.id}"
        self.first_state = "bound" if created["source"] == "pool" else "on_demand"
        self.states_until_ready = [self.first_state, *["identity_live"] * (created["identity"] == "attested"), "ready"]

    def request(self, method, route="", body=None, **options):
        return self.server.request(method, self.path + route, body, **options)

    def get(self, route="", **options):
        return self.request("GET", route, **options).json

    def post(self, route, body=None, **options):
        return self.request("POST", route, body, **options).json

    def exec(self, script, **body):
        return self.post("/exec", {"argv": ["sh", "-c", script]} | body)

    def sh(self, script):
        result = self.exec(script)
        assert result["exit_code"] == 0, result
        return result["stdout"]

    def spawn(self, script, **body):
        return "/processes/" + self.post("/processes", {"argv": ["sh", "-c", script]} | body)["id"]

    def prompt(self, text):
        return "/turns/" + self.post("/prompts", {"text": text})["id"]

    def events(self, kind=None):
        return self.get("/events?limit=1000" + (f"&type={kind}" if kind else ""))["items"]

    def states(self):
        return [event["data"]["state"] for event in self.events("state")]

    def reaches(self, state):
        return eventually(lambda: (run := self.get())["state"] == state and run)
