"""The channel to a service, its credentials, and when a call is made again."""

import logging
import os
import random
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import grpc

from ._api import METHODS, Message, message_class
from ._errors import TRANSIENT, ServiceError, from_grpc

FilePath: TypeAlias = str | os.PathLike[str]

log = logging.getLogger("tidemill")

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # the service bounds its responses, but above the default of 4 MiB
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new client would inherit another's failed connection
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.keepalive_time_ms", 310_000),  # the service hangs up on a client that pings within five minutes
    ("grpc.http2.max_pings_without_data", 0),  # or a watch, which sends nothing, would ping only twice
]


def open_channel(
    server: str, tls: bool, ca: FilePath | None, certificate: FilePath | None, key: FilePath | None
) -> Any:
    if (certificate is None) != (key is None):
        raise ValueError("certificate and key must be given together")
    if not tls and ca is None and certificate is None:
        return grpc.insecure_channel(server, _OPTIONS)

    def pem(path: FilePath | None) -> bytes | None:
        if path is None:
            return None
        text = Path(path).read_bytes()
        if b"-----BEGIN " not in text:
            raise ValueError(f"{path} is not a PEM file")
        return text

    return grpc.secure_channel(server, grpc.ssl_channel_credentials(pem(ca), pem(key), pem(certificate)), _OPTIONS)


def authorization(token: str | None) -> list[tuple[str, str]]:
    token = (os.environ.get("TIDEMILL_TOKEN", "") if token is None else token).strip()
    if not re.fullmatch("[!-~]*", token):
        raise ValueError("a token must be ASCII characters with no space")
    return [("authorization", f"Bearer {token}")] if token else []


def _serialize(request: Message | bytes) -> bytes:
    return request if isinstance(request, bytes) else request.SerializeToString()


class Connection:
    """Thread-safe."""

    def __init__(
        self, server: str, channel: Any, metadata: list[tuple[str, str]], timeout: float, retry_for: float
    ) -> None:
        self.server = server
        self.retry_for = retry_for
        self.closed = threading.Event()
        # Until the service has answered once, a failure is more likely a wrong address or certificate than an outage.
        self.reached = False
        self._channel = channel
        self._metadata = metadata
        self._timeout = timeout
        self._methods: dict[str, tuple[Any, Any]] = {}
        for path, method in METHODS.items():
            request, response = message_class(method.input_type), message_class(method.output_type)
            kind = "_".join(
                "stream" if each else "unary" for each in (method.client_streaming, method.server_streaming)
            )
            stub = getattr(channel, kind)(path, _serialize, response.FromString)
            self._methods[method.name] = stub, request

    def start(self, method: str, request: Message | Iterator[Message], timeout: float | None = None) -> Any:
        """Returns and raises what gRPC does."""
        if self.closed.is_set():
            raise ValueError("the client is closed")
        return self._methods[method][0](request, timeout=timeout, metadata=self._metadata)

    def call(self, method: str, **fields: Any) -> Message:
        """For a call that does no harm if it is applied twice."""
        return self.call_with(method, self._methods[method][1](**fields))

    def call_with(self, method: str, request: Message | bytes) -> Message:
        outage = Outage(self, self.closed)
        while True:
            try:
                return self.attempt(method, request, self._timeout)
            except ServiceError as error:
                outage.wait_or_raise(error)

    def call_once(self, method: str, request: Message | Iterator[Message], *, patient: bool = False) -> Message:
        """Waits out an outage that has already begun, then makes one attempt. A patient one has no time limit."""
        self.call("GetStatus")
        return self.attempt(method, request, None if patient else self._timeout)

    def attempt(self, method: str, request: Message | Iterator[Message], timeout: float | None) -> Message:
        try:
            response = self.start(method, request, timeout)
        except grpc.RpcError as error:
            raise from_grpc(error, self.server) from None
        self.reached = True
        return response

    def close(self) -> None:
        self.closed.set()
        self._channel.close()


class Outage:
    """Paces the attempts of one call or stream. Setting `stop` cuts a pause short."""

    def __init__(self, connection: Connection, stop: threading.Event) -> None:
        self._connection = connection
        self._stop = stop
        self._began: float | None = None

    def end(self) -> None:
        self._began = None

    def wait_or_raise(self, error: ServiceError) -> None:
        now = time.monotonic()
        lasted = 0.0 if self._began is None else now - self._began
        left = self._connection.retry_for - lasted
        if error.code not in TRANSIENT or not self._connection.reached or left <= 0:
            raise error from None
        if self._began is None:
            self._began = now
            log.warning("%s; trying again", error)
        self._stop.wait(min(left, min(0.05 + lasted / 4, 1) * random.uniform(0.5, 1)))
