"""A relay in front of a server, which does to connections what load balancers and networks do."""

import json
import random
import re
import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from select import select

REQUEST_LINE = re.compile(rb"(GET|PUT|POST|PATCH|DELETE) /\S* HTTP/1.1\r\n")


@dataclass
class Fault:
    """What happens to one request: how much of it and of its answer pass, and how the connection then ends."""

    request_bytes: float = inf
    answer_bytes: float = inf
    page: bytes = b""  # The relay's own answer.
    reset: bool = False


def error_page(status, code=None):
    """A load balancer's page or, with a `code`, a problem document like the server's own."""
    problem = {"status": status, "code": code, "detail": "the relay says no"}
    body, kind = (json.dumps(problem), "application/problem+json") if code else (f"<h1>{status}</h1>", "text/html")
    headers = f"Content-Type: {kind}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n"
    return f"HTTP/1.1 {status} Trouble\r\n{headers}\r\n{body}".encode()


class Flaky(socketserver.ThreadingTCPServer):
    """With a `seed`, each request meets a random fault with that `chance`. A connection that is quiet for `idle`
    seconds is reset. `faults` counts what the relay has done."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, server, seed=None, chance=0.3, idle=None):
        super().__init__(("127.0.0.1", 0), Relay)
        self.behind = ("127.0.0.1", server.port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.random = random.Random(seed)
        self.chance = 0 if seed is None else chance
        self.idle = idle
        self.cuts = []  # The faults that a test has named, and that have not happened yet.
        self.faults = 0
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def cut(self, request, after=0):
        """The next request that has these bytes gets only so much of its answer."""
        self.cuts.append((request, Fault(answer_bytes=after)))

    def refuse(self, request, status, code=None, times=1):
        """The next requests that have these bytes get an error page, and never reach the server."""
        self.cuts += [(request, Fault(request_bytes=0, page=error_page(status, code)))] * times

    def fault_for(self, piece):
        with self.lock:
            if cut := next((one for one in self.cuts if one[0] in piece), None):
                self.cuts.remove(cut)
                return cut[1]
            if not REQUEST_LINE.match(piece):
                return None
            if self.random.random() >= self.chance:
                return Fault()
            size, reset = int(2 ** self.random.uniform(0, 21)), self.random.random() < 0.5
            return self.random.choice(
                [
                    Fault(request_bytes=size, reset=reset),
                    Fault(answer_bytes=size, reset=reset),
                    Fault(answer_bytes=0, reset=reset),
                    Fault(answer_bytes=0, page=error_page(self.random.choice([502, 504]))),
                    Fault(request_bytes=0, page=error_page(self.random.choice([429, 503]))),
                ]
            )

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        self.fault = Fault()
        self.moved = time.monotonic()
        self.broken = False
        with suppress(OSError), socket.create_connection(self.server.behind) as behind:
            for end in (behind, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            asking = threading.Thread(target=self.ask, args=[behind], daemon=True)
            asking.start()
            with suppress(OSError):
                self.answer(behind)
            with suppress(OSError):
                behind.shutdown(socket.SHUT_RDWR)
            self.hang_up(asking)

    def ask(self, behind):
        with suppress(OSError):
            while piece := self.request.recv(65536):
                if self.broken:
                    continue
                if fault := self.server.fault_for(piece):
                    self.fault = Fault(**vars(fault))
                self.moved = time.monotonic()
                self.fault.request_bytes -= len(piece)
                room = self.fault.request_bytes
                behind.sendall(piece if room >= 0 else piece[:room])
                if room < 0:
                    self.broken = True
                    behind.shutdown(socket.SHUT_RDWR)
            behind.shutdown(socket.SHUT_RDWR)

    def answer(self, behind):
        while not self.broken:
            if self.server.idle and not select([behind], [], [], self.server.idle / 4)[0]:
                if time.monotonic() > self.moved + self.server.idle:
                    self.fault, self.broken = Fault(reset=True), True
                continue
            piece = behind.recv(65536)
            if not piece or self.broken:
                return
            self.fault.answer_bytes -= len(piece)
            room = self.fault.answer_bytes
            self.broken = room < 0
            self.request.sendall(piece if room >= 0 else piece[:room])
            self.moved = time.monotonic()

    def hang_up(self, asking):
        with self.server.lock:
            self.server.faults += self.broken
        if self.broken and self.fault.reset:
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.request.shutdown(socket.SHUT_RD)
            asking.join(1)
            self.request.close()
            return
        if self.broken:
            self.request.sendall(self.fault.page)
        self.request.shutdown(socket.SHUT_WR)
        asking.join(1)  # Closing with a request unread would reset the connection, and lose the page.
