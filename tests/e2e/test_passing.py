"""Calls that one replica passes to another."""

import os

import pytest
from support import MiB, Run
from test_forward import ECHO, HANDSHAKE, echoes, forward, serve_inside


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_transfers_streams_and_websockets_pass_through_a_peer(sandmoat, host):
    sandmoat.env["SANDMOAT_PEER_ADDRESS"] = f"{host}:0"
    first, second = sandmoat.serve(), sandmoat.serve()
    run = Run(second, first.create().created)

    for data in (b"", b"small", os.urandom(3 * MiB)):
        run.request("PUT", "/files/f", data)
        assert run.request("GET", "/files/f").body == data

    process = run.spawn("echo one; cat")
    with second.open("GET", f"{run.path}{process}/stdout?follow=true") as stream:
        assert stream.readline() == b"one\n"
        run.request("POST", process + "/stdin", b"two\n")
        assert stream.readline() == b"two\n"

    run.request("GET", "/ports/7000", headers=HANDSHAKE, status=409)
    serve_inside(run, "-c", ECHO)
    _, address = forward(sandmoat, run.id, env={"SANDMOAT_URL": second.url, "SANDMOAT_API_KEY": second.key})
    assert echoes(address, 0) and echoes(address, 5 * MiB)
