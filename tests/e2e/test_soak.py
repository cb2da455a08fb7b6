"""Many runs while things die. `--full` makes it 10,000 runs and 20 kills of the host."""

import http.client
import json
import os
import random
import re
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from support import SANITIZED, MiB, eventually, proc, processes_of
from test_identity import full, query, switches


class Soak:
    def __init__(self, sandmoat):
        self.sandmoat = sandmoat
        self.server = sandmoat.serve(switches(True, True, size=4))
        self.restarting = threading.Lock()
        self.made, self.ran, self.ended = set(), set(), set()  # As acknowledged.
        self.killed, self.ending = set(), set()

    def kill_host(self):
        with self.restarting:
            self.server.process.kill()
            assert self.server.process.wait() == -signal.SIGKILL, self.server.log
            self.server = self.sandmoat.serve()

    def attempt(self, number, kills_host):
        if kills_host:
            self.kill_host()
        with self.restarting:
            server = self.server
        try:
            self.live(server, number)
        except (OSError, http.client.HTTPException, Refused):
            with self.restarting:
                if self.server is server:
                    raise

    def live(self, server, number):
        def call(method, target, body=None, allowed=(), **options):
            with server.open(method, target, body, **options) as response:
                answer = json.loads(response.read())
            if response.status >= 300 and response.status not in allowed:
                raise Refused(answer)
            return answer

        def drop(method, target, body=None, headers=None):
            connection = server.connect()
            connection.request(method, target, body, {"Authorization": f"Bearer {server.key}"} | (headers or {}))
            connection.close()

        chance, once = random.Random(number), {"Idempotency-Key": str(number)}
        fate = chance.choice(["create dropped", "exec dropped", "killed", *["plain"] * 5])
        if fate == "create dropped":
            drop("POST", "/v1/runs", headers=once)
        run = call("POST", "/v1/runs", headers=once)
        self.made.add(run["id"])
        path = "/v1/runs/" + run["id"]
        if fate == "exec dropped":
            drop("POST", path + "/exec", '{"argv": ["sleep", "600"]}')
            drop("GET", path + "/events", headers={"Accept": "text/event-stream"})
        if fate == "killed":
            self.killed.add(run["id"])
            with suppress(ProcessLookupError, IndexError):
                os.kill(chance.choice(processes_of(run["sandbox"]["name"])), signal.SIGKILL)
            # Half of them are ended at once, which races the server's noticing. The rest give it the time.
            if number % 2 == 0:
                eventually(lambda: call("GET", path)["end_reason"])
        done = call("POST", path + "/exec", {"argv": ["sandmoat-cli", "whoami"]}, (409, 502) * (fate == "killed"))
        if fate != "killed" and run["id"] not in done["stdout"]:
            raise Refused(done)
        if "stdout" in done:
            self.ran.add(run["id"])
        # A slow store does not hold this answer back. Its state says whether the end is on record yet.
        stored = call("DELETE", path)["state"] in ("revoked", "deleted")
        (self.ended if stored else self.ending).add(run["id"])

    def work(self, numbers, kills=0):
        fatal = random.Random(1).sample(numbers[32:], kills)
        with ThreadPoolExecutor(32) as threads:
            list(threads.map(lambda number: self.attempt(number, number in fatal), numbers))

    def at_rest(self):
        """The host's resident memory and descriptors, once all that it can clear is gone."""
        eventually(lambda: not query(self.sandmoat, "SELECT id FROM runs WHERE state <> 'deleted'"), 120)
        full(self.server)
        pid = self.server.process.pid
        return int(re.search(r"VmRSS:\s+(\d+)", proc(pid, "status"))[1]) * 1024, len(os.listdir(f"/proc/{pid}/fd"))

    def leftovers(self):
        """How many there are of the host's children, of holders, of sandboxes with a cgroup, and in the ledger.

        A sandbox's mounts and other processes are in its holder's namespaces, and go with that.
        """
        pids = [pid for pid in os.listdir("/proc") if pid.isdigit()]
        children = [pid for pid in pids if f"PPid:\t{self.server.process.pid}\n" in proc(pid, "status")]
        holders = [pid for pid in pids if str(self.sandmoat.state) in proc(pid, "cmdline")]
        named = "SELECT id FROM runs UNION SELECT data ->> 'sandbox' FROM events WHERE type = 'pool.state'"
        ours = {f"sandmoat-{name}" for (name,) in query(self.sandmoat, named)}
        cgroups = {name for _, folders, _ in os.walk("/sys/fs/cgroup") for name in folders}
        return len(children), len(holders), len(cgroups & ours), len(list(self.sandmoat.state.glob("sandboxes/*")))


class Refused(Exception):
    pass


def test_runs_under_fire_leak_nothing_and_lose_no_record(sandmoat, request):
    quarter, kills = (2500, 20) if request.config.getoption("full", default=False) else (64, 3)
    soak = Soak(sandmoat)
    # The kills come first, so that one host lives long enough to show a leak.
    soak.work(range(2 * quarter), kills)
    soak.work(range(2 * quarter, 3 * quarter))
    memory, descriptors = soak.at_rest()
    soak.work(range(3 * quarter, 4 * quarter))
    eventually(lambda: soak.at_rest()[1] <= descriptors + 4)  # Some are opened on first use.
    later = soak.at_rest()
    eventually(lambda: soak.leftovers() == (4, 4, 4, 4))  # The pool's.
    assert query(sandmoat, "SELECT run FROM epochs WHERE state <> 'revoked'") == []
    soak.server.stop()

    reasons = dict(query(sandmoat, "SELECT id, document ->> '$.ending.reason' FROM runs"))
    print(f"{len(soak.made)} runs acknowledged; {Counter(reasons.values())}; {(memory, descriptors)} became {later}")
    assert len(soak.made) >= 4 * quarter - 32 * kills and soak.made <= set(reasons)
    assert soak.ran <= {run for (run,) in query(sandmoat, "SELECT run FROM events WHERE type = 'command.finished'")}
    assert {reasons[run] for run in soak.ended - soak.killed} == {"requested"}
    assert {reasons[run] for run in soak.ending - soak.killed} <= {"requested", "host_lost"}
    assert "sandbox_lost" in {reasons[run] for run in soak.killed}
    assert query(sandmoat, "PRAGMA integrity_check") == [("ok",)]
    assert soak.leftovers() == (0, 0, 0, 0)
    assert SANITIZED or later[0] < memory + 8 * MiB
