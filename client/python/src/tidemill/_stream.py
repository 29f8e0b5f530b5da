"""Sends samples without waiting for their results, and sends again what a broken connection left unanswered."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import grpc

from ._api import Message
from ._connection import Connection, Outage
from ._encoder import Encoder
from ._errors import RequestError, UnavailableError, from_grpc
from ._results import Outcome, Result, read_results
from ._rows import Reading, Table

# The service knows a repeat among at least its last 300,000 samples.
MAX_PENDING = 100_000
# While this many are unanswered, samples gather into a larger one. So a slow sender never waits for a batch to fill.
_MAX_REQUESTS = 8
# These matter only for sequences. One sample may pass either.
_REQUEST_BYTES = 2**22
_MAX_PENDING_BYTES = 2**28


class Stream:
    """Made by `Client.stream`. Thread-safe. Close it, or use `with`, so that its last samples are answered.

    A sample moves from `_unsent` to `_in_flight`, and back if the connection breaks. It is pending until its result has
    been handed over.
    """

    def __init__(
        self, connection: Connection, encoder: Encoder, on_result: Callable[[Result], object] | None, max_pending: int
    ) -> None:
        if not 1 <= max_pending <= MAX_PENDING:
            raise ValueError(f"max_pending must be from 1 to {MAX_PENDING}")
        self._connection = connection
        self._encoder = encoder
        self._on_result = on_result
        self._max_pending = max_pending
        self._stopped = threading.Event()

        lock = threading.RLock()
        self._work = threading.Condition(lock)  # there may be something to send
        self._progress = threading.Condition(lock)  # fewer are pending, or the stream has stopped
        self._unsent: deque[bytes] = deque()
        self._in_flight: deque[list[bytes]] = deque()
        self._pending = 0
        self._pending_bytes = 0
        self._counts: Counter[Outcome] = Counter()
        self._attempt = 0  # counts calls, so that a broken one takes no more samples
        self._call: Any = None
        self._closing = False
        self._closed = False
        self._failure: BaseException | None = None

        self._thread = threading.Thread(target=self._run, name="tidemill-stream", daemon=True)
        self._thread.start()

    @property
    def pending(self) -> int:
        """Samples that were taken and have no result yet. They are always the last that were taken."""
        return self._pending

    @property
    def counts(self) -> Counter[Outcome]:
        """The results so far, by outcome."""
        with self._progress:
            return self._counts.copy()

    @property
    def closed(self) -> bool:
        """True after `close` or `cancel`. A stream that has failed is not closed until then."""
        return self._closed

    def send(
        self,
        reading: Reading,
        *,
        device: str | int | None = None,
        time: Any = None,
        id: str | int | None = None,
        label: Any = None,
        columns: Sequence[str] | None = None,
    ) -> None:
        """As `Client.send`, but it waits only while `max_pending` samples have no result."""
        self._put([self._encoder.sample(reading, columns, device=device, time=time, id=id, label=label)])

    def send_many(
        self,
        table: Table,
        *,
        device: Any = None,
        time: Any = None,
        id: Any = None,
        label: Any = None,
        columns: Sequence[str] | None = None,
    ) -> None:
        """As `Client.send_many`, but it waits only while `max_pending` samples have no result."""
        self._put(self._encoder.samples(table, columns, device=device, time=time, id=id, label=label))

    def flush(self, timeout: float | None = None) -> None:
        """Waits until no sample is pending. After a TimeoutError the stream goes on."""
        self._check_caller()
        with self._progress:
            done = self._progress.wait_for(lambda: not self._pending or self._stopped.is_set(), timeout)
            if self._failure:
                raise self._failure
            if not done:
                raise TimeoutError(f"{self._pending} samples have no result yet")

    def close(self) -> None:
        """Waits until no sample is pending, and ends the stream."""
        self._check_caller()
        with self._progress:
            self._closing = True
        try:
            self.flush()
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Ends the stream at once. Pending samples may or may not be learnt."""
        self._closed = True
        self._stop()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stop(self) -> None:
        with self._progress:
            self._stopped.set()
            if self._call:
                self._call.cancel()
            self._work.notify_all()
            self._progress.notify_all()

    def _check_caller(self) -> None:
        if threading.current_thread() is self._thread:
            raise RuntimeError("on_result cannot wait for its own stream; it may cancel it")

    def _put(self, samples: list[bytes]) -> None:
        own = threading.current_thread() is self._thread  # only it makes room, so it must not wait for any
        taken = 0
        with self._progress:
            while taken < len(samples):
                if self._failure:
                    raise self._failure
                if self._stopped.is_set() or (self._closing and not own):
                    raise ValueError("the stream is closed")
                room = len(samples) if own else self._max_pending - self._pending
                if room <= 0 or (self._pending_bytes > _MAX_PENDING_BYTES and not own):
                    self._progress.wait()
                    continue
                part = samples[taken : taken + room]
                taken += len(part)
                self._pending += len(part)
                self._pending_bytes += sum(map(len, part))
                self._unsent.extend(part)
                self._work.notify_all()

    def _run(self) -> None:
        outage = Outage(self._connection, self._stopped)
        try:
            while (call := self._open()) is not None:
                try:
                    for response in call:
                        outage.end()
                        self._deliver(response)
                    if not self._stopped.is_set():
                        raise UnavailableError("the service ended the stream without a cause")
                except grpc.RpcError as error:
                    if self._take_back():
                        outage.wait_or_raise(from_grpc(error, self._connection.server))
        except BaseException as failure:  # the sender's next call raises it
            with self._progress:
                self._failure = failure
                self._stop()

    def _open(self) -> Any:
        """A call, once there is something to send; or None if the stream has stopped."""
        with self._work:
            self._work.wait_for(lambda: self._unsent or self._stopped.is_set())
            if self._stopped.is_set():
                return None
            self._call = self._connection.start("IngestStream", self._requests(self._attempt))
            return self._call

    def _requests(self, attempt: int) -> Iterator[bytes]:
        """gRPC reads this on a thread of its own, which may outlive the call."""
        while True:
            with self._work:
                while True:
                    if attempt != self._attempt or self._stopped.is_set():
                        return
                    if self._unsent and len(self._in_flight) < _MAX_REQUESTS:
                        break
                    self._work.wait()
                samples: list[bytes] = []
                size, most_bytes = 0, min(_REQUEST_BYTES, self._encoder.most_bytes // 2)
                while self._unsent and len(samples) < self._encoder.batch_size and size < most_bytes:
                    samples.append(self._unsent.popleft())
                    size += len(samples[-1])
                self._in_flight.append(samples)
            yield self._encoder.batch_request(samples)

    def _deliver(self, response: Message) -> None:
        if response.error:  # every request has the same heading, so the next would fare no better
            raise RequestError(response.error, "INVALID_ARGUMENT")
        with self._work:
            self._pending_bytes -= sum(map(len, self._in_flight.popleft()))
            self._work.notify_all()
        outcomes: list[Outcome] = []
        try:
            for result in read_results(response.batch):
                if self._stopped.is_set():
                    break
                if self._on_result:
                    self._on_result(result)
                outcomes.append(result.outcome)
        except grpc.RpcError as error:  # of a call that on_result made; it must not pass for this stream's
            raise RuntimeError("on_result failed") from error
        finally:
            with self._progress:
                self._counts.update(outcomes)
                self._pending -= len(outcomes)
                self._progress.notify_all()

    def _take_back(self) -> bool:
        """Puts unanswered samples first in line again. False if the break does not matter."""
        with self._work:
            self._attempt += 1
            while self._in_flight:
                self._unsent.extendleft(reversed(self._in_flight.pop()))
            self._work.notify_all()
            return bool(self._unsent) and not self._stopped.is_set()
