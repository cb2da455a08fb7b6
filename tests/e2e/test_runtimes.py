"""What every runtime is held to: the launch protocol, the capability "identity" and the suite. And the template."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import BUILD, FIXTURES, IS_ROOT, eventually, proc

TEMPLATE, WRAPPER = FIXTURES / "template-runtime.so", FIXTURES / "runtime-wrapper.so"
ACCEPT = 'accept = ["no-cgroup", "shared-uid"]\n'
ON_TEMPLATE = f'{ACCEPT}plugins.runtime = "{TEMPLATE}"\n'

ON_DEMAND = "an on-demand sandbox is attested, by secrets that its agent cannot read or guess"
REFUSED = "an on-demand sandbox that the broker refuses does not start"
POOLED = "a pooled sandbox is attested when it is claimed"
GUEST_LOST = "a sandbox whose guest dies is reported as lost, once, and no other is"
SIDECAR_LOST = "a sandbox whose sidecar exits is reported as lost"


def descendants_of(parent):
    tasks = os.listdir(f"/proc/{parent}/task")
    children = [int(pid) for task in tasks for pid in proc(parent, f"task/{task}/children").split()]
    return children + [pid for child in children for pid in descendants_of(child)]


@pytest.mark.parametrize(
    ("words", "used"),
    [
        ("supervise/2 3", "version 2"),
        ("supervise 3", "no version"),
        ("open-exit/0 15001 3 supervise/1 3", "version 0"),
        ("sidecar/10 name / 127.0.0.1:15002 3 4", "version 10"),
        ("pod-install /files /folder /volume", "no version"),
    ],
)
def test_a_guest_refuses_another_version_of_the_launch_protocol(words, used):
    done = subprocess.run([BUILD / "lib/sandmoat/sandmoat-guest", *words.split()], capture_output=True, text=True)
    assert done.returncode == 1
    assert f"the runtime uses {used} of the launch protocol, but this guest has version 1" in done.stderr


def test_a_run_says_that_its_runtime_and_guest_disagree(sandmoat):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        (later := Path(folder, "bwrap")).write_text(
            '#!/bin/bash\nexec /usr/bin/bwrap "${@/#supervise\\/1/supervise/2}"\n'
        )
        later.chmod(0o755)
        sandmoat.configure(f'plugin.local-runtime.bubblewrap = "{later}"')
        assert "the runtime uses version 2 of the launch protocol" in sandmoat.fails("run", "--", "true")


def test_identity_needs_a_runtime_with_that_capability(sandmoat):
    without = f'plugin.bare = {{ use = "{FIXTURES}/runtime-durable.so", socket = "unused" }}\n'
    without += f'plugin.outer = {{ use = "{WRAPPER}", wraps = "bare" }}\n'
    for name in ("bare", "outer"):
        sandmoat.configure(f'{without}plugins.runtime = "{name}"')
        sandmoat("config", "check")
        sandmoat.configure(f'{without}plugins.runtime = "{name}"\nidentity.enabled = true')
        for command in (["config", "check"], ["run", "--", "true"], ["serve"]):
            assert f"`identity.enabled` is not supported by the runtime {name}" in sandmoat.fails(*command)
    sandmoat.configure(f'plugins.runtime = "{WRAPPER}"\nidentity.enabled = true')
    assert sandmoat.sh("echo ${SANDMOAT_RUN_KEY-no key}").out == "no key\n"


@pytest.mark.parametrize(
    ("fakes", "broken"),
    [
        ("sidecar", {ON_DEMAND, REFUSED, POOLED, SIDECAR_LOST}),
        ("review", {ON_DEMAND, POOLED}),
        ("losses", {GUEST_LOST, SIDECAR_LOST}),
    ],
)
def test_a_runtime_that_fakes_a_duty_fails_its_suite(sandmoat, fakes, broken):
    sandmoat.configure(
        f'{ACCEPT}plugin.faker = {{ use = "{FIXTURES}/runtime-faker.so", wraps = "{TEMPLATE}", fakes = "{fakes}" }}'
    )
    report = json.loads(sandmoat("plugins", "check", "faker", "--json", status=1).out)
    assert {item["promise"] for item in report["items"] if not item["kept"]} == broken, report


@pytest.mark.parametrize(("given", "missing"), [("no-cgroup", "shared-uid"), ("shared-uid", "no-cgroup")])
def test_the_template_starts_nothing_until_each_weaker_mode_is_accepted(sandmoat, given, missing):
    sandmoat.configure(f'plugins.runtime = "{TEMPLATE}"')
    assert f"needs `--accept {missing}`" in sandmoat.fails("run", "--accept", given, "--", "true")


def test_the_templates_sandbox_is_known_at_the_gateway_and_is_not_roots(sandmoat):
    server = sandmoat.serve(ON_TEMPLATE + "identity.enabled = true")
    run = server.create(drive="write")
    assert (
        run.sh("curl -fsS -X PUT -d kept $SANDMOAT_GATEWAY/drive/a >/dev/null; curl -fsS $SANDMOAT_GATEWAY/drive/a")
        == "kept"
    )
    guests = [pid for pid in descendants_of(server.process.pid) if proc(pid, "comm") == "guest\n"]
    uid = 65534 if IS_ROOT else os.geteuid()
    assert [f"Uid:\t{uid}\t" in proc(pid, "status") for pid in guests] == [True, True]


def test_the_templates_sandboxes_die_with_their_host_and_the_next_clears_up(sandmoat):
    server = sandmoat.serve(ON_TEMPLATE + "identity.enabled = true")
    run = server.create()
    run.spawn("exec sleep 600")
    processes = descendants_of(server.process.pid)
    assert len(processes) >= 5
    server.process.kill()
    eventually(lambda: not any(proc(pid, "cmdline") for pid in processes))
    records = sandmoat.state / "my-plugin-sandboxes"
    assert [path.name for path in records.iterdir()] == [run.id]
    sandmoat.serve(ON_TEMPLATE)
    eventually(lambda: not any(records.iterdir()))
