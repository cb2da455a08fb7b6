"""A model server that answers "Hello." at once, in whichever format it is asked."""

import json
from http.server import BaseHTTPRequestHandler
from typing import Any

USAGE = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
MESSAGE = {"id": "m", "type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello."}]}
EVENTS: dict[str, list[dict[str, Any]]] = {
    "/chat/completions": [
        {
            "id": "c",
            "choices": [{"index": 0, "delta": {"content": "Hello."}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1},
        }
    ],
    "/responses": [
        {"type": "response.output_item.added", "item": MESSAGE | {"content": []}},
        {"type": "response.output_text.delta", "item_id": "m", "delta": "Hello."},
        {"type": "response.output_item.done", "item": MESSAGE},
        {"type": "response.completed", "response": {"id": "r", "usage": USAGE}},
    ],
    "/messages": [
        {"type": "message_start", "message": {"id": "m", "role": "assistant", "content": [], "usage": USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE},
        {"type": "message_stop"},
    ],
    ":streamGenerateContent": [
        {
            "candidates": [{"content": {"role": "model", "parts": [{"text": "Hello."}]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1},
        }
    ],
}


class Model(BaseHTTPRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        events = next(events for route, events in EVENTS.items() if route in self.path)
        lines = [
            (f"event: {one['type']}\n" if "type" in one else "") + f"data: {json.dumps(one)}\n\n" for one in events
        ]
        end = "data: [DONE]\n\n" if "/chat/" in self.path else ""
        self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n{''.join(lines)}{end}".encode())
