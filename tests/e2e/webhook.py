"""A server on loopback for the webhook plugins."""

import base64
import hmac
import threading
from http.server import ThreadingHTTPServer

from outside import Handler


class Webhook:
    """`answer` is given each request's JSON, and returns the reply, or the reply and its status."""

    def __init__(self):
        self.requests = []
        self.answer = lambda asked: {"allow": True}
        self.routes = {"/": self.serve}
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.outside = self
        self.server.handle_error = lambda connection, address: None  # sandmoat hangs up on a slow answer.
        self.url = f"http://127.0.0.1:{self.server.server_port}/hook/"
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def serve(self, handler, request):
        reply = self.answer(request.json)
        handler.reply(*reply if isinstance(reply, tuple) else [reply])

    def close(self):
        self.server.shutdown()
        self.server.server_close()


def is_signed(request, key):
    signed = f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}.".encode() + request.body
    return request.headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
