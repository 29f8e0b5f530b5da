"""What a call raises when the service refuses it or is away. Data that cannot be read raises ValueError instead."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ._results import Results


class ServiceError(Exception):
    """`code` names gRPC's status, such as "NOT_FOUND". After `Client.send_many`, `results` has those that did come."""

    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code
        self.results = Results()


class UnavailableError(ServiceError):
    """The service cannot be reached, has no room, or did not answer in time."""


class AccessError(ServiceError):
    """The token is missing or wrong, or lacks the role."""


class NotFoundError(ServiceError):
    """There is no such model, device or checkpoint."""


class RequestError(ServiceError):
    """The request does not fit the model."""


# Depending on its version and the moment, gRPC reports a broken connection as any of the first three.
TRANSIENT = ("UNAVAILABLE", "CANCELLED", "UNKNOWN", "RESOURCE_EXHAUSTED")

_KINDS: dict[str, type[ServiceError]] = {
    "UNAUTHENTICATED": AccessError,
    "PERMISSION_DENIED": AccessError,
    "NOT_FOUND": NotFoundError,
    "INVALID_ARGUMENT": RequestError,
}


def from_grpc(error: Any, server: str) -> ServiceError:
    code = error.code().name
    if code in TRANSIENT or code == "DEADLINE_EXCEEDED":
        return UnavailableError(f"the service at {server} is unavailable: {error.details()}", code)
    return _KINDS.get(code, ServiceError)(error.details(), code)


@contextmanager
def naming_rows(rows: Sequence[int], table: str) -> Iterator[None]:
    """The service counts one request's samples from 1. `rows` has the index of each in the caller's `table`."""
    try:
        yield
    except RequestError as error:
        if found := re.match(r"sample (\d+) of the (?:batch|history)", str(error)):
            error.args = (f"row {rows[int(found[1]) - 1]} of {table}{found.string[found.end() :]}",)
        raise
