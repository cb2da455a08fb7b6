"""Calls and streams that outlast a broken connection."""

import json
import uuid
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import IO, Any

import httpx

from .._connection import settings
from .._errors import ApiError, SandmoatError, error_in
from .._patience import Patience
from .._records import Event
from .io import Transport, sleep

PIECE = 256 * 1024
# The server writes to a quiet stream every 15 s.
EVENT_TIMEOUT = httpx.Timeout(45, connect=10)


async def pieces_of(file: IO[bytes]) -> AsyncGenerator[bytes, None]:
    file.seek(0)
    while piece := file.read(PIECE):
        yield piece


class AsyncApi:
    def __init__(self, url: str | None, key: str | None, ca_file: str | None, retry_for: float) -> None:
        client, transport = settings(url, key, ca_file)
        self.http = httpx.AsyncClient(**client, transport=Transport(**transport))
        self.retry_for = retry_for

    @asynccontextmanager
    async def open(self, method: str, target: str, **options: Any) -> AsyncGenerator[httpx.Response, None]:
        """One try."""
        async with self.http.stream(method, target, **options) as response:
            if response.status_code >= 300:
                await response.aread()
                raise error_in(response)
            yield response

    async def call(
        self,
        method: str,
        target: str,
        body: object = None,
        *,
        key: str | None = None,
        content: bytes | IO[bytes] | None = None,
        params: dict[str, Any] | None = None,
    ) -> Any:
        """Every try of a POST has the same idempotency key, so the server acts on it once."""
        if key and not (key.isascii() and key.isprintable() and key == key.strip()):
            raise ValueError("an idempotency key must be printable ASCII, with no space at either end")
        headers = {"Idempotency-Key": key or str(uuid.uuid4())} if method == "POST" else {}
        patience, repeated = Patience(self.retry_for), False
        while True:
            sent = content if content is None or isinstance(content, bytes) else pieces_of(content)
            try:
                async with self.open(method, target, json=body, content=sent, params=params, headers=headers) as answer:
                    text = await answer.aread()
                return json.loads(text) if text else None
            except json.JSONDecodeError:
                raise SandmoatError("the answer is not JSON; is this a sandmoat server?") from None
            except (httpx.TransportError, ApiError) as error:
                if repeated and method == "DELETE" and isinstance(error, ApiError) and error.code == "not_found":
                    return None
                await sleep(patience.pause_after(error))
                repeated = True

    async def save(self, target: str, into: IO[bytes], limit: int | None) -> None:
        patience = Patience(self.retry_for)
        while True:
            into.seek(0)
            into.truncate()
            try:
                async with self.open("GET", target) as response:
                    async for piece in response.aiter_bytes():
                        if limit is not None and into.tell() + len(piece) > limit:
                            raise SandmoatError(f"it is larger than `max_bytes`, which is {limit}")
                        into.write(piece)
                return
            except (httpx.TransportError, ApiError) as error:
                await sleep(patience.pause_after(error))

    async def items(self, target: str, params: dict[str, Any]) -> AsyncGenerator[dict[str, Any], None]:
        while True:
            page = await self.call("GET", target, params=params)
            for item in page["items"]:
                yield item
            if page["next"] is None:
                return
            params = params | {"cursor": page["next"]}

    async def output(self, target: str, offset: int) -> AsyncGenerator[bytes, None]:
        patience = Patience(self.retry_for)
        while True:
            try:
                async with self.open("GET", target, params={"follow": True, "offset": offset}) as response:
                    patience.progress()
                    async for piece in response.aiter_bytes():
                        offset += len(piece)
                        yield piece
                return
            except (httpx.TransportError, ApiError) as error:
                await sleep(patience.pause_after(error))

    async def events(
        self, target: str, params: dict[str, Any], after: int, follow: bool
    ) -> AsyncGenerator[Event, None]:
        params = {name: value for name, value in params.items() if value}
        if not follow:
            async for item in self.items(target, params | {"cursor": after, "limit": 1000}):
                yield Event.from_json(item)
            return
        patience = Patience(self.retry_for)
        while True:
            headers = {"Accept": "text/event-stream", "Last-Event-ID": str(after)}
            try:
                async with self.open("GET", target, params=params, headers=headers, timeout=EVENT_TIMEOUT) as response:
                    # httpx's own lines also end at U+2028 and its like, which a sandbox can print.
                    rest = b""
                    async for piece in response.aiter_bytes():
                        patience.progress()
                        *lines, rest = (rest + piece).split(b"\n")
                        for data in (line[6:] for line in lines if line.startswith(b"data: ")):
                            event = Event.from_json(json.loads(data))
                            after = event.seq
                            yield event
                return
            except (httpx.TransportError, ApiError) as error:
                await sleep(patience.pause_after(error))
