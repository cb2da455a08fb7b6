"""A relay in front of a server, which breaks the answers that a test names."""

import socket
import socketserver
import threading
from contextlib import suppress


class Flaky(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), Relay)
        self.behind = ("127.0.0.1", server.port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.cuts = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def cut(self, request, after=0):
        """The next request that has these bytes gets only so much of its answer."""
        self.cuts.append((request, after))

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        self.room = float("inf")
        with socket.create_connection(self.server.behind) as behind, suppress(OSError):
            threading.Thread(target=self.ask, args=[behind], daemon=True).start()
            while piece := behind.recv(65536):
                self.room -= len(piece)
                room = self.room
                self.request.sendall(piece if room >= 0 else piece[:room])
                if room < 0:
                    break
            self.request.shutdown(socket.SHUT_RDWR)

    def ask(self, behind):
        with suppress(OSError):
            while piece := self.request.recv(65536):
                if cut := next((one for one in self.server.cuts if one[0] in piece), None):
                    self.server.cuts.remove(cut)
                    self.room = cut[1]
                behind.sendall(piece)
            behind.shutdown(socket.SHUT_RDWR)
