"""Clients that are slow or never finish. tests/transport/http has the deadlines and the limits on bodies."""

import socket
from contextlib import ExitStack, suppress

from rig import PATIENCE, wait_for


def connect(service):
    host, port = service.http.split(":")
    return socket.create_connection((host, int(port)), timeout=PATIENCE)


def test_more_slow_clients_than_connections_hold_up_neither_probes_nor_a_stop(serve):
    service = serve()
    with ExitStack() as clients:
        for _ in range(600):
            clients.enter_context(connect(service)).send(b"GET /")
        assert service.get("/healthz") == (200, "ok\n")
        wait_for(lambda: service.metric("request_errors_total", cause="overloaded"), "the closed ones to be counted")
        service.stop()


def test_an_endless_header_is_cut_off(serve):
    service, sent = serve(), 0
    with connect(service) as client, suppress(ConnectionError):
        client.sendall(b"GET /healthz HTTP/1.1\r\n")
        while sent < 100_000_000:
            sent += client.send((b"X-Filler: " + b"a" * 1000 + b"\r\n") * 100)
    assert sent < 100_000_000
    with connect(service) as client:  # a browser's cookies fit
        client.sendall(b"GET /healthz HTTP/1.1\r\nCookie: " + b"a" * 16_000 + b"\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 200"
