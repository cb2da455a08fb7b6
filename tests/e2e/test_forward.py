"""`sandmoat forward`, and the WebSocket beneath it."""

import os
import signal
import socket
import struct
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from outside import make_api_certificate
from support import IS_ROOT, MiB, eventually

# Sends back what it gets, and after the end of that its length.
ECHO = """
import socketserver
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        total = 0
        while piece := self.request.recv(65536):
            total += len(piece)
            self.request.sendall(piece)
        self.request.sendall(b"%d" % total)
socketserver.ThreadingTCPServer.request_queue_size = 128
server = socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Echo)
print(flush=True)
server.serve_forever()
"""
HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",  # The example of RFC 6455.
}


def serve_inside(run, *argv):
    process = run.post("/processes", {"argv": ["python3", "-u", *argv], "overflow": "drop"})["id"]
    eventually(lambda: run.get(f"/processes/{process}")["stdout_bytes"])


def forward(sandmoat, run, port=7000, **options):
    process = sandmoat.start("forward", run, f"0:{port}", **options)
    host, _, local = process.stdout.readline().decode().partition(":")
    assert host == "127.0.0.1", process.stderr.read()
    return process, (host, int(local))


def echoes(address, size):
    data = os.urandom(size)
    with socket.create_connection(address, 60) as connection, ThreadPoolExecutor(1) as threads:
        sending = threads.submit(lambda: (connection.sendall(data), connection.shutdown(socket.SHUT_WR)))
        answer = connection.makefile("rb").read()
        sending.result()
    return answer == data + b"%d" % size


def open_websocket(run, key=None):
    connection = run.server.connect()
    headers = HANDSHAKE | {"Authorization": f"Bearer {key or run.server.key}"}
    connection.request("GET", run.path + "/ports/7000", headers=headers)
    stream = connection.sock.makefile("rwb")
    head = b"".join(iter(stream.readline, b"\r\n"))
    assert head.startswith(b"HTTP/1.1 101") and b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in head
    return stream


def exchange(stream, first, payload, masked=True):
    """Sends a short frame, and returns the first byte and the payload of the next to arrive."""
    stream.write(bytes([first, len(payload) | 0x80 * masked]) + b"\0\0\0\0" * masked + payload)
    stream.flush()
    first, size = stream.read(2)
    return first, stream.read(size)


def test_a_page_that_the_run_serves_is_seen_until_the_run_ends(sandmoat, run):
    page = os.urandom(3 * MiB)
    run.request("PUT", "/files/index.html", page)
    serve_inside(run, "-m", "http.server", "-b", "127.0.0.1", "8000")
    process, (host, port) = forward(sandmoat, run.id, 8000)
    assert urllib.request.urlopen(f"http://{host}:{port}/").read() == page
    assert [event["data"] for event in run.events("port.connected")] == [{"port": 8000}]
    assert "0:8000 takes a free port" in sandmoat.fails("forward", run.id, f"{port}:8000")
    with socket.create_connection((host, port), 60) as waiting:
        eventually(lambda: len(run.events("port.connected")) == 2)
        run.request("DELETE")
        with pytest.raises(ConnectionResetError):
            waiting.recv(1)
    assert process.wait(60) == 125 and b"the run ended" in process.stderr.read()


def test_bytes_cross_both_ways_at_once_and_each_side_may_finish_first(sandmoat, run):
    process, address = forward(sandmoat, run.id)
    with pytest.raises(ConnectionResetError), socket.create_connection(address, 60) as early:
        early.recv(1)
    serve_inside(run, "-c", ECHO)
    with ThreadPoolExecutor(12) as threads:
        assert all(threads.map(echoes, [address] * 12, [0, 1, 125, 126, 16_000, 16_001, 20 * MiB, *[MiB] * 5]))
    with socket.create_connection(address, 60):
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143
    assert b"cannot reach 127.0.0.1:7000: Connection refused" in process.stderr.read()


@pytest.mark.skipif(not IS_ROOT, reason="only root can be a second user")
def test_only_the_user_who_forwards_a_port_can_connect(sandmoat, run):
    serve_inside(run, "-c", ECHO)
    process, (host, port) = forward(sandmoat, run.id)
    hosts = [host]
    with suppress(OSError), socket.socket(socket.AF_INET6):
        hosts.append(f"::ffff:{host}")

    def as_nobody(code):
        command = ["/usr/bin/python3", "-c", f"import socket\n{code}"]
        return subprocess.run(command, user=65534, cwd="/", env={}, capture_output=True, text=True, timeout=60).stderr

    for one in hosts:
        assert "ConnectionResetError" in as_nobody(f"socket.create_connection(({one!r}, {port}), 10).recv(1)")
    # The kernel gives root, who forwards here, as the owner of a socket that was closed before it was looked at.
    process.send_signal(signal.SIGSTOP)
    closed_early = as_nobody(f"for _ in range(20): socket.create_connection(({host!r}, {port})).sendall(b'x')")
    process.send_signal(signal.SIGCONT)
    assert closed_early == "" and all(echoes((one, port), 10) for one in hosts)
    assert len(run.events("port.connected")) == len(hosts)
    process.terminate()
    assert b"refused a connection: it is from the user 65534" in process.stderr.read()


def test_a_port_that_has_finished_sending_still_receives(sandmoat, run):
    code = """import socket
server = socket.create_server(("127.0.0.1", 7000))
print()
connection = server.accept()[0]
connection.shutdown(socket.SHUT_WR)
open("got", "w").write(str(len(connection.makefile("rb").read())))"""
    serve_inside(run, "-c", code)
    with socket.create_connection(forward(sandmoat, run.id)[1], 60) as connection:
        assert connection.recv(1) == b""
        connection.sendall(bytes(5 * MiB))
    assert eventually(lambda: run.exec("cat got")["stdout"]) == str(5 * MiB)


@pytest.mark.parametrize("port", ["0", "65536", "http", "1:2:3", ":80", "80:", ""])
def test_a_wrong_port_is_named_before_any_server_is_asked(sandmoat, port):
    assert "is not PORT or LOCAL:PORT" in sandmoat.fails("forward", "some-run", port)


def test_the_route_speaks_nothing_but_a_sound_websocket(run):
    run.request("GET", "/ports/7000", headers=HANDSHAKE, status=409)
    serve_inside(run, "-c", ECHO)
    for wrong in ({"Upgrade": "h2c"}, {"Sec-WebSocket-Version": "8"}, {"Sec-WebSocket-Key": "c2hvcnQ="}):
        run.request("GET", "/ports/7000", headers=HANDSHAKE | wrong, status=400)
    run.request("GET", "/ports/65536", headers=HANDSHAKE, status=400)
    with open_websocket(run) as stream:
        assert exchange(stream, 0x02, b"one") == (0x82, b"one")
        assert exchange(stream, 0x89, b"there?") == (0x8A, b"there?")
        assert exchange(stream, 0x80, b"two") == (0x82, b"two")
        assert exchange(stream, 0x82, b"") == (0x82, b"6")
        assert stream.read(4) == b"\x88\x02" + struct.pack(">H", 1000)
    for first, masked, status in ((0x81, True, 1003), (0x80, True, 1003), (0x82, False, 1002), (0x09, True, 1002)):
        with open_websocket(run) as stream:
            kind, payload = exchange(stream, first, b"x", masked)
            assert (kind, payload[:2]) == (0x88, struct.pack(">H", status))


def test_a_connection_does_not_outlast_its_key(server, run):
    serve_inside(run, "-c", ECHO)
    key = server.post("/v1/projects/default/keys", {})
    with open_websocket(run, key["key"]) as stream:
        assert exchange(stream, 0x82, b"one") == (0x82, b"one")
        server.request("DELETE", f"/v1/projects/default/keys/{key['id']}")
        time.sleep(1.1)  # A stream's key is checked once a second.
        kind, payload = exchange(stream, 0x82, b"two")
        assert kind == 0x88 and b"does not know this key" in payload


def test_forwarding_over_tls(sandmoat):
    files = make_api_certificate(sandmoat.folder / "api")
    trusting = {"SANDMOAT_CA_FILE": f"{files}.pem"}
    sandmoat.serve(f'[server.tls]\ncertificate = "{files}.pem"\nkey = {{ file = "{files}.key" }}')
    run = sandmoat("create", env=trusting).out.strip()
    sandmoat("exec", run, "-d", "--", "python3", "-c", ECHO, env=trusting)
    listening = f"until grep -q :{7000:X} /proc/net/tcp; do sleep 0.05; done"
    sandmoat("exec", run, "--", "sh", "-c", listening, env=trusting)
    _, address = forward(sandmoat, run, env=trusting)
    assert echoes(address, 20 * MiB)


def test_a_server_on_the_ipv6_loopback_is_reached(sandmoat, run):
    run.spawn("echo six >index.html; exec python3 -m http.server 7000 --bind ::1")
    eventually(lambda: run.exec("curl -fs --noproxy '*' 'http://[::1]:7000/'")["exit_code"] == 0)
    _, (host, port) = forward(sandmoat, run.id)
    assert urllib.request.urlopen(f"http://{host}:{port}/").read() == b"six\n"
