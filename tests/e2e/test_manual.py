"""The manual's commands and settings, as they are written, and its links. manual.py says how a page is read.

A new guide needs a test here, marked with `@follows`. If a block cannot run here, NOT_RUN must say why.
"""

import base64
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import threading
import urllib.request

import provider
import pytest
import scripted_model
from manual import PAGES, Reader, blocks_of, headings_in, looks_like, prose_of, secrets_named_in
from outside import CLIENTS, PUBLIC, SECRET, make_api_certificate
from peers import free_ports
from sign_on import confirm_device
from support import BUILD, FIXTURES, ROOT, eventually
from test_acp_agents import AGENTS
from test_images import copy_image, make_layout
from test_package import call
from test_proxying import copy
from test_tools import BASIC, make_wheel, serve_git
from vault import ROOT_TOKEN

# The pages that other tiers cover, or that no test can follow.
PAGES_NOT_RUN = {
    "docs/guides/install.md": "It changes the machine. test_vm.py runs it.",
    "docs/guides/run-in-a-container.md": "It needs podman on a machine of its own. test_vm.py runs it.",
    "docs/guides/deploy-on-kubernetes.md": "It needs Helm and a cluster. test_k8s_chart.py installs the chart.",
    "docs/guides/use-python.md": "It needs pip and httpx. clients/test_python.py runs this page's example.",
    "docs/guides/use-temporal.md": "It needs a Temporal server. clients/test_temporal.py runs the worker.",
    "docs/reference/machines.md": "It describes machines other than this one.",
    "docs/contributing.md": "Its commands build and run these tests.",
}
# Single blocks, by their page and a part of their text.
NOT_RUN = {
    ("docs/guides/add-a-plugin-to-the-image.md", "scripts/images"): "It pulls a base image. Its test makes one.",
    ("README.md", "scripts/test"): "It runs these tests.",
    ("docs/guides/choose-an-agent.md", "--tty"): "It needs a terminal. test_acp_agents.py gives each agent one.",
    ("docs/guides/choose-an-agent.md", "pip install"): "It needs PyPI. Its test copies the installed library.",
    ("docs/guides/use-an-image.md", "--image python"): "It needs a public registry. test_images.py has one of its own.",
    (
        "docs/guides/prepare-an-environment.md",
        "jq --version",
    ): "It needs a public registry. test_containerfiles.py does not.",
    ("docs/guides/write-a-runtime.md", "cmake"): "It compiles. test_package_runtime.py follows the whole page.",
    ("docs/guides/write-a-plugin.md", "cmake"): "It compiles. test_package.py builds a new plugin of each kind.",
    ("docs/guides/write-a-plugin.md", "greeter.toml"): "It needs that build. test_package.py loads such a plugin.",
}
# The outside hosts that pages name. The fake network leads them all to one scripted server on loopback.
HOSTS = ["pypi.org", "files.pythonhosted.org", "github.com", *(agent.host for agent in AGENTS)]
HOSTS += [f"{name}.example.com" for name in ("api", "proxy", "search", "tracker")]

FOLLOWED = set()


def follows(page, section=None):
    """Gives a test a `reader` of one section of a page, or of all the sections that no other test names."""
    FOLLOWED.add((page, section))
    return pytest.mark.parametrize("reader", [(page, section)], indirect=True, ids=[page.rsplit("/")[-1]])


def is_excused(block):
    return any(block.page == page and part in block.text for page, part in NOT_RUN)


@pytest.fixture
def reader(request, sandmoat):
    page, section = request.param
    blocks = [
        block
        for block in blocks_of(page)
        if block.language in ("sh", "toml") and not is_excused(block)
        if section == (block.heading if (page, block.heading) in FOLLOWED else None)
    ]
    assert blocks or section is None, f"{page} has no commands under the heading {section}"
    failures_before = request.session.testsfailed
    made = Reader(sandmoat, blocks)
    yield made
    made.close()
    assert made.remaining == [] or request.session.testsfailed > failures_before, "the test left some blocks out"


@pytest.fixture
def internet(sandmoat, outside, certificates):
    """`outside`, answering for the manual's HOSTS with a certificate that sandmoat trusts."""
    certificate, key = sandmoat.home / "hosts.pem", sandmoat.home / "hosts.key"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hosts"
    make += " -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName="
    make += ",".join(f"DNS:{host}" for host in HOSTS)
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], cwd=certificates, check=True)
    outside.tls.load_cert_chain(certificate, key)
    for host in HOSTS:
        outside.resolve(host, PUBLIC)
    sandmoat.env["SSL_CERT_FILE"] = str(certificates / "ca.pem")
    return outside


def answer(outside, path, body, **headers):
    outside.routes[path] = lambda handler, request: handler.reply(body, **headers)


def use_a_free_port(reader, written):
    [port] = free_ports("127.0.0.1", 1)
    reader.replacements[written] = str(port)
    return port


def fetch(port):
    """A page from this loopback port, or None while nothing answers there."""
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/", timeout=30) as page:
            return page.read().decode()
    except OSError:
        return None


def script_an_agent(reader, internet):
    """The task of the README and of the guide makes the file `fixed` in ./repo."""
    scripted_model.provide(internet)
    scripted_model.worded("make the tests pass", {"tool": "write", "filePath": "repo/fixed", "content": "yes\n"})
    (reader.folder / "repo").mkdir()
    reader.sandmoat.env["ANTHROPIC_API_KEY"] = SECRET


# The README and the tutorial.


@follows("README.md")
def test_the_readme(reader, internet):
    link = '<a href="https://files.pythonhosted.org/six-99-py3-none-any.whl">six</a>'
    answer(internet, "/simple/six/", link, content_type="text/html")
    answer(internet, "/six-99", make_wheel("six", 99))
    reader.configure('templates.default.env.PIP_IGNORE_INSTALLED = "1"')  # The machine may have six already.
    assert "Successfully installed six-99" in reader.follow()


@pytest.mark.agent
@follows("README.md", "Give a task to an agent")
def test_the_readmes_agent(reader, internet):
    script_an_agent(reader, internet)
    reader.follow()
    assert "+yes" in (reader.folder / "fix.patch").read_text()


@follows("docs/tutorial.md")
def test_the_tutorial(reader):
    port = use_a_free_port(reader, "8000")
    reader.follow(until="http.server", failing={"touch": 1, "--deadline": 124, "--memory": 137})
    reader.leave_running()
    eventually(lambda: fetch(port))
    reader.follow(failing={"--in fetch.py -- ": 1})
    assert {path.name for path in reader.folder.iterdir()} == {"home", "scripts"}, "it must clean up after itself"


# The guides.


@follows("docs/guides/copy-files-in-and-out.md")
def test_copying_files(reader):
    reader.follow()


@follows("docs/guides/set-limits.md")
def test_setting_limits(reader):
    reader.follow(failing={"--disk 1MiB": 1})


@follows("docs/guides/use-an-image.md")
def test_using_an_image(reader, sandmoat):
    copy_image(sandmoat, make_layout(sandmoat.home / "layout"), f"docker-archive:{reader.folder}/image.tar")
    reader.follow()


@follows("docs/guides/prepare-an-environment.md")
def test_preparing_an_environment(reader, internet):
    link = '<a href="https://files.pythonhosted.org/pandas-99-py3-none-any.whl">pandas</a>'
    answer(internet, "/simple/pandas/", link, content_type="text/html")
    answer(internet, "/pandas-99", make_wheel("pandas", 99))
    reader.configure('templates.data.env.PIP_IGNORE_INSTALLED = "1"')  # The machine may have pandas already.
    reader.follow()
    assert sum("/pandas-99" in request.target for request in internet.requests) == 2


@follows("docs/guides/read-a-runs-results.md")
def test_reading_a_runs_results(reader):
    reader.follow(failing={"exit 1": 1})


@follows("docs/guides/mount-a-folder.md")
def test_mounting_a_folder(reader):
    reader.follow()


@follows("docs/guides/keep-a-sandbox.md")
def test_keeping_a_sandbox(reader):
    port = use_a_free_port(reader, "8000")
    reader.follow(until="sandmoat forward")
    reader.leave_running()
    assert eventually(lambda: fetch(port)) == "hello\n"
    reader.follow()


@follows("docs/guides/carry-on-tomorrow.md")
def test_carrying_on_tomorrow(reader):
    reader.follow()


@follows("docs/guides/keep-files-between-runs.md")
def test_keeping_files(reader):
    reader.follow()


@pytest.mark.services
@follows("docs/guides/keep-files-between-runs.md", "Copy whole folders")
def test_keeping_folders_with_rclone(reader):
    reader.follow()


@follows("docs/guides/allow-a-host.md")
def test_allowing_a_host(reader, internet):
    answer(internet, "/status", "ok\n")
    printed = reader.follow(failing={"run -- curl -sS": 56, "-X DELETE": 22})
    assert [request.method for request in internet.requests] == ["GET"]
    assert (printed.count("egress.allowed"), printed.count("egress.denied")) == (1, 2)


@follows("docs/guides/reach-a-database.md")
def test_reaching_a_database(reader, redis):
    reader.replacements["6379"] = redis.port
    reader.follow()


@follows("docs/guides/use-a-credential.md")
def test_using_a_credential(reader, internet):
    answer(internet, "/me", {"user": "ada"})
    (organisation := reader.sandmoat.home / "git").mkdir()
    git = serve_git(internet, organisation, BASIC)
    git("init", "--bare", "my-org/private")
    internet.routes["/my-org/private"] = internet.routes["/repo.git"]
    reader.follow()
    assert {request.headers["Authorization"] for request in internet.requests} == {f"Bearer {SECRET}", BASIC}


@follows("docs/guides/call-a-model.md")
def test_calling_a_model(reader, internet):
    provider.provide(internet)
    reader.follow()
    [call] = internet.requests
    assert (call.headers["X-Api-Key"], call.json["model"]) == (SECRET, "claude-sonnet-5-5")


@follows("docs/guides/use-a-corporate-proxy.md")
def test_using_a_corporate_proxy(reader, internet, certificates):
    def tunnel(handler, request):
        with socket.create_connection(("127.0.0.1", internet.port)) as server:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=[server, handler.connection], daemon=True).start()
            copy(handler.connection, server)
        handler.close_connection = True

    internet.stand_in(3128, internet.port)
    internet.routes[PUBLIC] = tunnel
    answer(internet, "/status", "ok\n")
    reader.sandmoat.env["PROXY_LOGIN"] = "me:word"
    shutil.copy(certificates / "ca.pem", reader.sandmoat.configure("").with_name("corporate-ca.pem"))
    reader.follow()
    assert internet.requests[0].headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"me:word").decode()


@pytest.mark.agent
@follows("docs/guides/run-an-agent.md")
def test_running_an_agent(reader, internet):
    script_an_agent(reader, internet)
    reader.replacements["11434"] = str(internet.port)
    reader.follow()
    assert (reader.folder / "repo/fixed").read_text() == "yes\n"


@pytest.mark.agent
@follows("docs/guides/choose-an-agent.md")
def test_choosing_an_agent(reader, internet):
    script_an_agent(reader, internet)
    reader.sandmoat.env |= {agent.key: SECRET for agent in AGENTS}
    for agent, next_block in zip(AGENTS, ["codex.patch", "gemini.patch", "--tool"], strict=True):
        scripted_model.worded("make the tests pass", agent.shell(f"echo {agent.name} >repo/fixed"))
        reader.follow(until=next_block)
        assert f"+{agent.name}\n" in (reader.folder / f"{agent.name}.patch").read_text()
    reader.follow(failing={"--tool": 125})


@follows("docs/guides/choose-an-agent.md", "Bring your own agent")
def test_bringing_your_own_agent(reader):
    shutil.copytree(CLIENTS, reader.folder / "shouter", ignore=shutil.ignore_patterns("anthropic*", "openai*"))
    reader.follow()
    refusal = reader.sandmoat.fails("agent", "--harness", "shouter", "--tool", "bash=deny", "hello")
    assert "the agent cannot be made to ask before it uses `bash`" in refusal


@follows("docs/guides/search-the-web.md")
def test_searching_the_web(reader, internet):
    text = "A moat is a deep, broad ditch around a castle."
    answer(
        internet, "/search", {"results": [{"title": "Moat", "url": "https://wiki.example.com/moat", "content": text}]}
    )
    reader.follow()


@follows("docs/guides/connect-an-mcp-server.md")
def test_connecting_an_mcp_server(reader, internet):
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "t"}},
        "tools/call": {"content": [{"type": "text", "text": "The drawbridge sticks"}]},
    }

    def tracker(handler, request):
        if "id" not in request.json:
            return handler.reply("", 202)
        handler.reply({"jsonrpc": "2.0", "id": request.json["id"], "result": results[request.json["method"]]})

    internet.routes["/mcp"] = tracker
    reader.follow(failing={"call tracker create_issue": 1})
    assert {request.headers["Authorization"] for request in internet.requests} == {f"Bearer {SECRET}"}


@follows("docs/guides/give-an-agent-a-sandbox.md")
def test_giving_an_agent_a_sandbox(reader):
    [settings] = blocks_of("docs/guides/give-an-agent-a-sandbox.md")
    server = json.loads(settings.text)["mcpServers"]["sandmoat"]
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    code = {"name": "run_code", "arguments": {"language": "python", "code": "print('the answer is', 6 * 7)"}}
    calls = [{"id": 1, "method": "initialize", "params": hello}, {"id": 2, "method": "tools/call", "params": code}]
    lines = "".join(json.dumps({"jsonrpc": "2.0"} | call) + "\n" for call in calls)
    printed, failures = reader.paste(f"{shlex.join([server['command'], *server['args']])} <<'END'\n{lines}END")
    assert "the answer is 42" in printed and not failures, printed


@follows("docs/guides/call-the-api.md")
def test_calling_the_api(reader):
    reader.follow()


@follows("docs/guides/write-a-plugin.md")
def test_starting_a_plugin(reader):
    assert "cmake -S greeter -B greeter/build -DCMAKE_PREFIX_PATH=" in reader.follow()
    assert '"greeting"' in (reader.folder / "greeter/plugin.cpp").read_text()


def follow_the_runtime_guide(reader):
    """From the point where the runtime has been built."""
    reader.follow(until="pool list")
    eventually(lambda: [pool["ready"] for pool in reader.server.get("/v1/pools")["items"]] == [1])
    reader.follow()
    [run] = reader.server.get("/v1/runs")["items"]
    assert (run["source"], run["degraded"]) == ("pool", ["no-cgroup", "shared-uid"])


@follows("docs/guides/write-a-runtime.md")
def test_writing_a_runtime(reader):
    reader.follow(until="my-runtime.toml")
    (build := reader.folder / "my-runtime/build").mkdir()
    shutil.copy(FIXTURES / "template-runtime.so", build / "my-runtime.so")
    follow_the_runtime_guide(reader)


@pytest.mark.package
@follows("docs/guides/keep-identities-in-redis.md")
def test_keeping_identities_in_redis(reader, redis):
    call("cmake", "--install", BUILD, "--prefix", prefix := reader.folder / "installed", umask=0o022)
    reader.replacements |= {"6379": redis.port, "DCMAKE_PREFIX_PATH=/usr": f"DCMAKE_PREFIX_PATH={prefix}"}
    assert "100% tests passed" in reader.follow()
    [included] = reader.folder.glob("redis-epochs/build/CMakeFiles/*.dir/*.d")
    assert f"{prefix}/include/sandmoat/epochs.hpp" in included.read_text() and str(ROOT) not in included.read_text()


# buildah with a storage of the test's own, and with what scripts/images also gives it for a root that is confined.
BUILDAH = """#!/bin/bash
verb=$1 && shift
[[ $verb != build && $verb != from ]] || set -- --pull-never --ulimit "nofile=$(ulimit -Hn)" --ulimit nproc=4096 "$@"
BUILDAH_ISOLATION=chroot exec unshare --mount /usr/bin/buildah --root ~/storage --runroot ~/run "$verb" "$@"
"""


@pytest.mark.package
@follows("docs/guides/add-a-plugin-to-the-image.md")
def test_adding_a_plugin_to_the_image(reader):
    call(ROOT / "scripts/images", "--local-base", "--only", "host sdk", env=os.environ | {"PATH": "/usr/sbin:/usr/bin"})
    (reader.folder / "build").symlink_to(BUILD)
    (reader.folder / "deploy").symlink_to(ROOT / "deploy")
    (reader.folder / "scripts/buildah").write_text(BUILDAH)
    (reader.folder / "scripts/buildah").chmod(0o755)
    assert "100% tests passed" in reader.follow()
    inside = "id -u; command -v g++; sandmoat plugins check /opt/plugins/greeter.so"
    printed, failures = reader.paste(f"buildah run $(buildah from my-sandmoat) sh -c '{inside}'")
    assert failures == [] and printed.startswith("10000\nok ") and "greeter kept all" in printed, printed


@follows("docs/guides/share-a-server.md")
def test_sharing_a_server(reader):
    make_api_certificate(reader.sandmoat.configure("").with_name("api"))
    reader.follow(failing={"--memory 16GiB": 125})
    assert [run["project"] for run in reader.server.get("/v1/runs")["items"]] == ["red"]
    assert reader.server.get("/v1/projects/blue")["quota"]["runs"] == 40


@pytest.mark.services
@follows("docs/guides/sign-in-with-your-provider.md")
def test_signing_in(reader, oidc):
    reader.replacements["https://login.example.com"] = oidc.issuer
    reader.follow(until="sandmoat login")

    def confirm():
        [link] = eventually(lambda: re.findall(r"open (http\S+) in", (reader.scratch / "output").read_text()))
        confirm_device(link, "alice")

    (reader.scratch / "output").write_text("")
    threading.Thread(target=confirm).start()
    reader.follow()
    assert [run["project"] for run in reader.server.get("/v1/runs")["items"]] == ["red"]


@pytest.mark.services
@follows("docs/guides/take-secrets-from-vault.md")
def test_taking_secrets_from_vault(reader, internet, vault):
    reader.replacements["http://127.0.0.1:8200"] = vault.url
    (reader.folder / "scripts/vault").symlink_to(BUILD / "vault/bin/vault")
    reader.paste(f"export VAULT_ADDR={vault.url} VAULT_TOKEN={ROOT_TOKEN}")
    reader.follow()
    sent = [request.headers["Authorization"] for request in internet.requests]
    assert sent == ["Bearer the-first-token", "Bearer the-second-token"]


def leave_listening(reader, command, written_port):
    port = use_a_free_port(reader, written_port)
    reader.follow(until=command)
    reader.leave_running()

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(is_listening)


@follows("docs/guides/write-a-policy.md")
def test_writing_a_policy(reader, internet):
    leave_listening(reader, "python3 policy.py", "8181")
    reader.follow(failing={"run -- echo hello": 125})
    assert [request.body for request in internet.requests] == [b"a note"]


@follows("docs/guides/send-events-elsewhere.md")
def test_sending_events_elsewhere(reader):
    leave_listening(reader, "python3 receiver.py", "8282")
    reader.follow()
    trail = reader.folder / "trail.jsonl"
    eventually(
        lambda: list(map(json.loads, trail.read_text().splitlines())) == reader.server.get("/v1/events")["items"]
    )


@follows("docs/guides/keep-sandboxes-warm.md")
def test_keeping_sandboxes_warm(reader):
    reader.follow(until="pool list")
    eventually(lambda: [pool["ready"] for pool in reader.server.get("/v1/pools")["items"]] == [3])
    reader.follow()


@follows("docs/guides/monitor-a-server.md")
def test_monitoring_a_server(reader):
    assert "state=ready" in reader.follow()
    assert all(json.loads(line) for line in reader.server.log.splitlines())


@pytest.mark.postgres
@follows("docs/guides/use-postgresql.md")
def test_using_postgresql(reader, postgres):
    reader.sandmoat.env["DATABASE_URL"] = postgres.url(postgres.new_database())
    reader.follow()


@follows("docs/guides/back-up-and-restore.md")
def test_backing_up_and_restoring(reader, sandmoat):
    server = sandmoat.serve()
    run = server.create()
    sandmoat("drive", "put", "-", "kept.txt", input=b"kept")
    reader.follow(until="chmod 700")
    server.stop()
    shutil.rmtree(sandmoat.state)
    assert run.id in reader.follow()
    restored = sandmoat.serve()
    assert restored.key == server.key
    assert eventually(lambda: restored.get(run.path)["end_reason"]) == "host_lost"
    assert sandmoat("drive", "get", "kept.txt", "-").out == "kept"


@pytest.mark.postgres
@follows("docs/guides/back-up-and-restore.md", "With PostgreSQL")
def test_backing_up_and_restoring_postgresql(reader, sandmoat, postgres):
    postgres.query("postgres", "CREATE DATABASE sandmoat OWNER sandmoat")
    sandmoat.env |= {"DATABASE_URL": postgres.url("sandmoat"), "PGUSER": "admin"}
    sandmoat.env["PATH"] = f"{postgres.programs}:{sandmoat.env['PATH']}"
    sandmoat.env |= {"PGHOST": str(postgres.folder), "PGPORT": str(postgres.port)}
    reader.configure('plugins.store = "postgres-store"\nplugin.postgres-store.url = { env = "DATABASE_URL" }')
    sandmoat.sh("true", "--task", "before the backup")
    reader.follow(until="dropdb")
    sandmoat.sh("true", "--task", "after the backup")
    assert "ERROR" not in reader.follow()
    assert [run["task"] for run in sandmoat.json("ls")["items"]] == ["before the backup"]


@follows("docs/guides/upgrade.md")
def test_upgrading(reader, run):
    reader.replacements["30m"] = "0s"
    assert run.id in reader.follow()


# The reference.


@follows("docs/reference/cli.md")
def test_the_command_lines_example(reader):
    assert "--allow" in reader.follow()


@follows("docs/reference/sandbox.md")
def test_the_examples_inside_a_sandbox(reader):
    reader.follow()


def test_the_references_settings_pass_the_check(sandmoat):
    pages = set(PAGES) - set(PAGES_NOT_RUN) - {page for page, _ in FOLLOWED}
    settings = [block for page in sorted(pages) for block in blocks_of(page) if block.language == "toml"]
    assert settings
    for block in settings:
        sandmoat.configure(block.text)
        sandmoat("config", "check", env=secrets_named_in(block.text))


# The manual as a whole.


def test_every_guide_and_every_command_has_a_test():
    for page in set(PAGES) - set(PAGES_NOT_RUN):
        blocks = [block for block in blocks_of(page) if not is_excused(block)]
        languages = {block.language for block in blocks}
        if page.startswith("docs/guides/") or "sh" in languages:
            assert (page, None) in FOLLOWED, f"no test follows {page}"
        assert languages <= {"sh", "toml", "json", "mermaid"}, f"{page} has a block that a reader would pass over"
        for block in blocks:
            if block.language == "json":
                json.loads(block.text)


def test_every_excuse_is_still_needed():
    assert [page for page in PAGES_NOT_RUN if page not in PAGES] == []
    for page, part in NOT_RUN:
        assert len([block for block in blocks_of(page) if part in block.text]) == 1, (page, part)


def test_shown_output_is_compared_line_by_line():
    assert looks_like("a ... c\n...\nrun-p3wqsnv8d08d  e\n", "a b c\nd\nd\nrun-7kd2mxq4hv9c e\n")
    assert not looks_like("a ...\n", "a b\nc\n")
    assert not looks_like("42\n", "142\n")


def test_the_index_lists_every_page():
    listed = {f"docs/{file}" for file in re.findall(r"\]\(([^)#]+)", (ROOT / "docs/README.md").read_text())}
    assert set(PAGES) - listed == {"README.md", "docs/README.md"}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of((ROOT / page).read_text())):
            target = (ROOT / page).parent / file if file else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page} links to {file}#{anchor}")
    assert not broken, "\n".join(broken)


def anchors_of(path):
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings_in(path.read_text())]


def test_every_guarantee_names_a_test_that_exists():
    sources = "".join(path.read_text() for path in ROOT.glob("tests/e2e/test_*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs/explanation/security.md").read_text())
    assert named and [name for name in named if f"def {name}(" not in sources] == []
