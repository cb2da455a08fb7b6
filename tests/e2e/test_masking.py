"""A server repeats the secret that it was sent, and the sandbox does not get it."""

import base64
import gzip
import hashlib
import html
import json
import random
import re
import struct
import time
import zlib
from urllib.parse import quote, quote_plus

import pytest
from outside import SECRET, credential, curl, decisions
from support import MiB
from test_models import call, models

STARS = "*" * len(SECRET)
ECHO = f"before {SECRET} after"
MASKED = f"before {STARS} after"
URL = "https://a.test"


def start(outside, more='prefix = "Bearer "', **options):
    return outside.serve(credential("a.test", more=more), **options).create(credentials=["token"])


def answer(outside, *arguments, path="/", **headers):
    outside.routes[path] = lambda handler, request: handler.reply(*arguments, **headers)


def send(outside, *pieces):
    """The server writes these bytes, each piece by itself, and closes."""

    def route(handler, request):
        for piece in pieces:
            handler.wfile.write(piece)
            time.sleep(0.005)
        handler.close_connection = True

    outside.routes["/"] = route


def test_an_echo_is_masked_in_its_basic_form_too(outside):
    def echo(handler, request):
        header = request.headers["Authorization"]
        handler.reply(f"{header} is {base64.b64decode(header.split()[1]).decode()}.")

    outside.routes["/"] = echo
    run = start(outside, 'username = "me"\nplain_http = true')
    basic = "*" * len(base64.b64encode(f"me:{SECRET}".encode()))
    for url in (URL, "http://a.test", "--http1.0 http://a.test"):
        assert curl(run, url) == (200, f"Basic {basic} is me:{STARS}.")


def test_an_echo_is_masked_wherever_it_is_cut(outside):
    run = start(outside)
    bytewise = [bytes([byte]) for byte in ECHO.encode()]
    for head, pieces in [
        (b"Content-Length: %d\r\n" % len(ECHO), bytewise),
        (b"Transfer-Encoding: chunked\r\n", [*(b"1\r\n%s\r\n" % piece for piece in bytewise), b"0\r\n\r\n"]),
        (b"Connection: close\r\n", bytewise),
    ]:
        send(outside, b"HTTP/1.1 200 OK\r\n%s\r\n" % head, *pieces)
        assert curl(run, URL) == (200, MASKED)

    # What only began like the secret arrives at the end. If the answer breaks off, the rest might have followed.
    answer(outside, "ends in " + SECRET[:-1])
    assert curl(run, URL) == (200, "ends in " + SECRET[:-1])
    send(outside, b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nends in " + SECRET[:-1].encode())
    assert curl(run, URL) == (200, "ends in ")


@pytest.mark.parametrize("secret", ['pa/ss+w"o&rd=\\ é<1>', "+/%41&\\-0123"])
def test_an_escaped_echo_is_masked(outside, secret):
    outside.sandmoat.env["TOKEN"] = secret
    in_json = json.dumps(secret)[1:-1]
    forms = [
        secret,
        quote(secret),
        quote_plus(secret),
        re.sub("%..", lambda escape: escape[0].lower(), quote(secret, safe="")),
        quote(quote(secret, safe="")),
        in_json,
        in_json.replace("/", "\\/").replace("+", "\\u002B"),
        json.dumps(in_json)[1:-1],
        html.escape(secret).replace("/", "&#x2F;").replace("+", "&#43;"),
    ]
    answer(outside, "\n".join(forms))
    assert curl(start(outside), URL)[1].split("\n") == ["*" * len(form.encode()) for form in forms]


def test_no_part_of_a_head_and_no_trailer_shows_a_secret(outside):
    outside.sandmoat.env["TOKEN"] = secret = "s3cret+7f3a9c1e5b"
    hints = f"HTTP/1.1 103 Early\r\nLink: {secret}\r\n\r\n"
    head = f"HTTP/1.1 302 {quote(secret)}\r\nLocation: /?key={quote(secret)}\r\nX-{secret}: 1\r\nX-Kept: 1\r\n"
    body = f"Transfer-Encoding: chunked\r\n\r\n2;a={secret}\r\nok\r\n0\r\nX-Trailer: {secret}\r\n\r\n"
    send(outside, (hints + head + body).encode())
    seen = curl(start(outside), f"--raw -i {URL}")[1]
    assert ("7f3a9c1e5b" in seen, "X-Kept: 1" in seen, "\r\nok\r\n" in seen) == (False, True, True)


def test_a_secret_is_masked_on_a_path_that_it_was_not_sent_to(outside):
    answer(outside, ECHO)
    server = outside.serve(credential('{ host = "a.test", paths = ["/api/**"] }'))
    run = server.create(allow=["a.test"], credentials=["token"])
    assert [curl(run, f"{scheme}://a.test/log")[1] for scheme in ("http", "https")] == [MASKED] * 2


def test_a_short_secret_is_masked_where_it_cannot_be_chance(outside):
    outside.sandmoat.env["TOKEN"] = "otter"
    run = start(outside)
    answer(outside, "an otter sent Bearer otter")
    assert curl(run, URL)[1] == "an otter sent ************"
    answer(outside, "otter is wrong", 401)
    assert curl(run, URL)[1] == "***** is wrong"


def test_the_proxys_password_is_masked(outside):
    outside.sandmoat.env["LOGIN"] = "me:pass word"
    outside.routes["http://"] = lambda handler, request: handler.reply(request.headers["Proxy-Authorization"], 503)
    egress = (
        f'proxy = "http://127.0.0.1:{outside.port}"\nproxy_credentials = {{ env = "LOGIN" }}\nproxy_resolves = true'
    )
    assert curl(outside.serve(egress=egress).create(allow=["a.test"]), "http://a.test") == (503, "Basic " + "*" * 16)


def test_a_sandbox_cannot_have_the_echo_compressed(outside):
    def negotiate(handler, request):
        if "gzip" in request.headers["Accept-Encoding"]:
            handler.reply(gzip.compress(ECHO.encode()), content_encoding="gzip")
        else:
            handler.reply(ECHO.encode(request.headers["Accept-Charset"] or "ascii"))

    outside.routes["/"] = negotiate
    run = start(outside)
    assert curl(run, f"--compressed -H 'Accept-Charset: utf-16' {URL}") == (200, MASKED)

    # Some servers compress whatever they are asked for.
    for coding, body in [
        ("gzip", gzip.compress(ECHO.encode())),
        ("gzip", gzip.compress(ECHO[:12].encode()) + gzip.compress(ECHO[12:].encode())),
        ("Deflate", zlib.compress(ECHO.encode())),
        ("gzip, gzip", gzip.compress(gzip.compress(ECHO.encode()))),
        ("gzip", ECHO),
        ("br", "anything"),
    ]:
        answer(outside, body, content_encoding=coding)
        status, problem = curl(run, f"--compressed {URL}")
        assert (status, json.loads(problem)["code"]) == (502, "unmaskable"), coding
    assert [one["reason"] for one in decisions(run, "denied")] == ["unmaskable"] * 6

    packer = zlib.compressobj(wbits=31)
    pieces = [packer.compress(bytes([byte])) + packer.flush(zlib.Z_SYNC_FLUSH) for byte in ECHO.encode()]
    send(outside, b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 999\r\n\r\n", *pieces)
    status, seen = curl(run, f"--compressed {URL}")
    assert "before ".startswith(seen) or status == 502


def serve_ranges(outside, data, most=None):
    """It honours one range, and sends `most` bytes of it at most."""

    def route(handler, request):
        asked = request.headers["X-Ms-Range"] or request.headers["Range"] or ""
        if not (found := re.search(r"(\d*)-(\d*)", asked)):
            return handler.reply(data)
        first, last = found.groups()
        begin = int(first) if first else max(0, len(data) - int(last))
        part = data[begin : int(last) + 1 if first and last else None][:most]
        if not part:
            return handler.reply("", 416, content_range=f"bytes */{len(data)}")
        return handler.reply(part, 206, content_range=f"bytes {begin}-{begin + len(part) - 1}/{len(data)}")

    outside.routes["/"] = route


def test_an_echo_cannot_be_fetched_in_ranges(outside):
    run = start(outside)
    serve_ranges(outside, ("." * 1000 + ECHO).encode())
    pieces = [f"{at}-{at + 3}" for at in range(1000, 1000 + len(ECHO), 4)]
    for header in ("Range", "x-ms-range"):
        assert run.sh("; ".join(f"curl -sS -H '{header}: bytes={piece}' {URL}" for piece in pieces)) == MASKED
    assert curl(run, f"-r -10 {URL}") == curl(run, f"-r {990 + len(ECHO)}- {URL}") == (206, "**** after")
    assert curl(run, f"-r 1007-1010,1011-1014 {URL}") == (200, "." * 1000 + MASKED)
    for lenient in ("-H 'Range: 1007-1010'", "-X POST -H 'Range: bytes=1007-1010'"):
        assert curl(run, f"{lenient} {URL}")[0] == 502


def test_a_download_with_no_secret_arrives_exactly_and_can_be_resumed(outside):
    dice = random.Random(1)
    data = b"".join(dice.randbytes(dice.randrange(4000)) + SECRET[: dice.randrange(12)].encode() for _ in range(1000))
    run = start(outside)

    def digest(script):
        return run.sh(f"({script}) | sha256sum").split()[0]

    serve_ranges(outside, data)
    resume = f"curl -fsS -C - -o file {URL}"
    assert digest(f"curl -sS -r 0-999999 -o file {URL} && {resume} && cat file") == hashlib.sha256(data).hexdigest()
    status, seen = curl(run, f"-i -r {len(data)}- {URL}")
    assert (status, f"Content-Range: bytes */{len(data)}\r\n" in seen) == (416, True)
    serve_ranges(outside, data, most=MiB)
    assert digest(f"rm file; {resume}; truncate -s 9 file; {resume}; {resume}; cat file") == digest(f"curl -sS {URL}")

    packed = gzip.compress(data + bytes(20 * MiB), 1)
    answer(outside, packed, content_encoding="gzip")
    assert digest(f"curl -sS {URL}") == hashlib.sha256(packed).hexdigest()


def test_an_event_that_ends_like_the_start_of_the_secret_is_not_held_back(outside):
    first = f"data: {SECRET[:-1]}"

    def pieces():
        yield first + "\n\n"
        outside.signals.get(timeout=30)
        yield "data: " + SECRET[:9]
        time.sleep(0.3)
        yield SECRET[9:] + "\n\n"

    outside.routes["/events"] = lambda handler, request: handler.stream(pieces())
    outside.routes["/confirm"] = lambda handler, request: (outside.signals.put(True), handler.reply(""))
    script = f"curl -sN {URL}/events | {{ read -r line; read -r empty; curl -s {URL}/confirm; echo $line; cat; }}"
    assert start(outside).sh(script) == f"{first}\ndata: {STARS}\n\n"


WEBSOCKET = r"""
import os, socket
gateway = socket.create_connection(os.environ["SANDMOAT_GATEWAY"].removeprefix("http://").split(":"), 30)
gateway.sendall(b"GET https://a.test/ HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
                b"Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n")
answer = gateway.makefile("rb")
while answer.readline() != b"\r\n":
    pass
print(answer.read(11).hex(), end="")
gateway.sendall(b"go on")
print(answer.read().hex())
"""


def frame(first, text):
    size = bytes([len(text)]) if len(text) < 126 else struct.pack(">BQ", 127, len(text))
    return bytes([first]) + (struct.pack(">BH", 126, len(text)) if 126 <= len(text) < 65536 else size) + text.encode()


def test_a_websockets_messages_are_masked(outside):
    def conversation(secret):
        fragments = [frame(0x01, secret[:5]), frame(0x89, secret), frame(0x00, ""), frame(0x80, secret[5:])]
        long_ones = [frame(0x82, "." * size + secret) for size in (200, 70_000)]
        return b"".join([*fragments, *long_ones, frame(0x88, "\x03h" + secret)])

    opening = frame(0x81, SECRET[:9])  # A whole message waits for nothing.

    def route(handler, request):
        handler.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n" + opening)
        assert handler.rfile.read(5) == b"go on"
        handler.wfile.write(outside.signals.get())
        handler.close_connection = True

    outside.routes["/"] = route
    run = start(outside)
    for sent, seen in {conversation(SECRET): conversation(STARS), frame(0xC1, "compressed"): b""}.items():
        outside.signals.put(sent)
        assert bytes.fromhex(run.post("/exec", {"argv": ["python3", "-c", WEBSOCKET]})["stdout"]) == opening + seen
    assert "Sec-WebSocket-Extensions" not in outside.requests[0].headers


def test_a_models_key_is_masked_in_every_part_of_an_answer(outside):
    outside.sandmoat.env["TOKEN"] = key = "sk-7f3a/9c1e+5b"
    run = outside.serve(models(outside)).create(model="default")
    answer(outside, f"bad key {quote(key)} " + key.replace("/", "\\/"), 401, x_request_id=key)
    status, seen = curl(run, "-i " + call())
    assert (status, "7f3a" in seen, seen.endswith("bad key *** ***")) == (401, False, True)
    pieces = ['data: {"error": "bad key ' + key[:6], key[6:] + '"}\n\n']
    outside.routes["/"] = lambda handler, request: handler.stream(time.sleep(0.05) or piece for piece in pieces)
    assert curl(run, call(stream=True)) == (200, f'data: {{"error": "bad key {"*" * len(key)}"}}\n\n')


def test_a_services_secret_is_masked(outside):
    outside.sandmoat.env["TOKEN"] = key = "sk-7f3a/9c1e+5b"
    server = outside.serve(f"""
[plugins]
services = ["mcp-connectors", "web-search"]
[plugin.web-search]
provider = "brave"
url = "{URL}"
key = {{ env = "TOKEN" }}
[connectors.tracker]
url = "{URL}/mcp"
value = {{ env = "TOKEN" }}
""")
    run = server.create(connectors=["tracker"], search=True)
    ping = """-i -d '{"id": 1, "method": "ping"}' $SANDMOAT_GATEWAY/connectors/tracker"""
    error = {"code": 1, "message": f"bad key {quote(key)}", "data": json.dumps(key).replace("/", "\\/")}
    answer(outside, {"id": 1, "error": error}, 400, path="/mcp")
    status, seen = curl(run, ping)
    assert (status, "bad key ***" in seen, "7f3a" in seen) == (400, True, False)
    answer(outside, {"id": 1, "result": {}}, path="/mcp", mcp_session_id=key)
    assert curl(run, ping)[0] == 503

    answer(outside, {"web": {"results": [{"url": "https://b.test/", "title": quote(key)}]}}, path="/res")
    assert json.loads(curl(run, "$SANDMOAT_GATEWAY/search?q=a")[1])["items"][0]["title"] == ""
    answer(outside, f"bad key {key}", 422, path="/res")
    assert "7f3a" not in curl(run, "$SANDMOAT_GATEWAY/search?q=a")[1] + server.log
