"""Finds the server, and sets httpx up for it."""

import os
import socket
import ssl
import struct
import sys
from pathlib import Path
from typing import Any

import httpx

from ._errors import SandmoatError


def state_folder() -> Path:
    states = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return Path(os.environ.get("SANDMOAT_STATE_DIR") or states / "sandmoat")


def announced_url() -> str | None:
    """A living server holds a lock on this file. Without that, anybody may have its port by now."""
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        with (state_folder() / "server.url").open() as file:
            holder = fcntl.fcntl(file, fcntl.F_OFD_GETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 1, 0, 0))
            return None if struct.unpack_from("h", holder)[0] == fcntl.F_UNLCK else file.read().strip()
    except OSError:
        return None


def find_server(url: str | None, key: str | None) -> tuple[str, str]:
    local = announced_url()
    url = url or os.environ.get("SANDMOAT_URL") or local
    if not url:
        raise SandmoatError(f"no server is running on {state_folder()}; start `sandmoat serve`, or set SANDMOAT_URL")
    if not url.startswith(("http://", "https://")):
        raise SandmoatError("the server's URL must look like http://127.0.0.1:7800")
    key = (key or os.environ.get("SANDMOAT_API_KEY", "")).removeprefix("\ufeff").strip()
    if not key and url.rstrip("/") == local and (generated := state_folder() / "admin.key").exists():
        key = generated.read_text("utf-8-sig", errors="replace").strip()
    if not key or not key.isascii() or not key.isprintable():
        raise SandmoatError("give the server's key, or put it in SANDMOAT_API_KEY; it is printable ASCII")
    return url, key


def settings(url: str, ca_file: str | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of the client, and those of its transport."""
    trust = ssl.create_default_context(cafile=ca_file or os.environ.get("SANDMOAT_CA_FILE") or None)
    # A call may be quiet for hours, but not because the server's machine has died.
    probes = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
    for name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL"):
        probes += [(socket.IPPROTO_TCP, getattr(socket, name), 10)] if hasattr(socket, name) else []
    client = {
        "base_url": url,
        "headers": {"Accept-Encoding": "identity"},
        "timeout": httpx.Timeout(None, connect=10),
    }
    return client, {"verify": trust, "socket_options": probes, "limits": httpx.Limits(max_keepalive_connections=16)}
