"""The command that runs the agent, and requests on its standard streams."""

import itertools
import os
import select
import shlex
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Literal, TypeAlias

from nnhal.driver.remote import wire
from nnhal.driver.remote.wire import Command, Garbled, Reader, Reply
from nnhal.errors import DriverError, InvalidArgumentError

# The first two are the driver's doing. The others may well be the connection's.
Cause: TypeAlias = Literal["crashed", "hung", "disconnected", "garbled"]

_PING = 2
_TICK_SECONDS, _POLL_SECONDS, _EXIT_SECONDS = 0.1, 0.001, 1.0
_MOST_SILENT_SECONDS = 30.0
_CHUNK, _PRINTED_TAIL = 1 << 18, 600
_ALTERED = (
    "The command must pass all bytes unchanged, as `ssh -T` and `adb shell -T` do, "
    "and nothing else may write to its output."
)


class AgentLost(DriverError):
    """The agent cannot be reached any more."""

    def __init__(self, message: str, cause: Cause = "disconnected") -> None:
        super().__init__(message)
        self.cause = cause


class RemoteObject:
    """Something that the agent holds under `number`, for as long as this object lives."""

    def __init__(self, connection: "Connection") -> None:
        self._released = connection.released
        self.number = connection.new_number()

    def release(self) -> None:
        # A finalizer may run in the middle of a request, so the next one tells the agent.
        if self.number:
            self._released.append(self.number)
        self.number = 0

    __del__ = release


class Connection:
    """Several threads may ask at once. One of them reads for all.

    An answer may take `timeout` seconds. The agent shows signs of life meanwhile, even beside a
    driver that hangs, so silence for half as long is the connection's.
    """

    def __init__(self, command: str, timeout: float) -> None:
        self.command, self._timeout = command, timeout
        self.released: deque[int] = deque()
        self._vacant: deque[int] = deque()
        self._numbers, self._tags = itertools.count(1), itertools.count(_PING + 1)
        self._parser, self._frames = wire.FrameParser(), dict[int, bytes]()
        self._writing, self._arrival = threading.Lock(), threading.Condition()
        self._thread, self._owner = threading.local(), os.getpid()
        self._reading = self._greeted = False
        self._lost: AgentLost | None = None
        self._heard = self._pinged = time.monotonic()
        self._most_silence = min(timeout / 2, _MOST_SILENT_SECONDS)
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = _start(command, self._printed)
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.set_blocking(self._input.fileno(), False)
        try:
            self._greet()
        except BaseException:
            self.close()
            raise

    def _greet(self) -> None:
        fields = Reader(self._await(wire.GREETING, None))
        if (version := fields.word()) != wire.PROTOCOL_VERSION:
            raise DriverError(
                f"the agent speaks version {version} of the protocol, and this nnhal version "
                f"{wire.PROTOCOL_VERSION}. Build it from the same release."
            )
        self._greeted = True

    def close(self) -> None:
        """The agent ends when its input does."""
        self._lost = self._lost or AgentLost("the connection to the agent is closed")
        self._input.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        self._process.wait()
        self._output.close()
        self._printed.close()

    def new_number(self) -> int:
        try:
            return self._vacant.pop()
        except IndexError:
            return next(self._numbers)

    @property
    def entered(self) -> bool:
        """Whether this thread is in a request, and so a finalizer that it runs can make none."""
        return bool(getattr(self._thread, "depth", 0))

    @contextmanager
    def _entering(self) -> Iterator[None]:
        self._thread.depth = getattr(self._thread, "depth", 0) + 1
        try:
            yield
        finally:
            self._thread.depth -= 1

    def ask(
        self, commands: Sequence[Command], meanwhile: Callable[[], None] | None = None
    ) -> list[Reply]:
        """The agent does each command in order, even after one has failed."""
        if os.getpid() != self._owner:
            raise DriverError("the child of a fork cannot use its parent's remote device")
        released: list[int] = []
        with suppress(IndexError):
            while self.released:
                released.append(self.released.popleft())
        first: list[Command] = [("release", len(released), *released)] if released else []
        with self._entering():
            self._send(tag := next(self._tags), wire.request([*first, *commands]))
            body = self._await(tag, meanwhile)
        self._vacant += released
        return wire.replies(body, len(first) + len(commands))[len(first) :]

    def _send(self, tag: int, body: bytes) -> None:
        rest = memoryview(wire.frame(tag, body))
        # After a broken pipe, reading tells why.
        with self._writing, suppress(BrokenPipeError):
            while rest and not self._lost:
                rest = rest[self._input.write(rest) or 0 :]
                if rest and not _ready(self._input, select.POLLOUT, self._most_silence):
                    self._lose(f"took no input for {self._most_silence:.3g} s")
                if tag != _PING:
                    self._heard = time.monotonic()

    def _await(self, tag: int, meanwhile: Callable[[], None] | None) -> bytes:
        start = time.monotonic()
        while (body := self._take(tag, _POLL_SECONDS if meanwhile else _TICK_SECONDS)) is None:
            now = time.monotonic()
            if now - start > self._timeout:
                limit = f"for {self._timeout:.3g} s (see `--timeout`)"
                if self._greeted:
                    self._lose_for(f"the driver gave no answer {limit}", "hung")
                self._lose(f"started no nnhal-agent {limit}")
            elif self._greeted and now - self._heard > self._most_silence:
                self._lose(f"was silent for {self._most_silence:.3g} s")
            elif self._greeted and now - max(self._heard, self._pinged) > self._most_silence / 4:
                self._pinged = now
                self._send(_PING, b"")
            elif meanwhile:
                meanwhile()
        return body

    def _take(self, tag: int, seconds: float) -> bytes | None:
        with self._arrival:
            if self._reading and tag not in self._frames:
                self._arrival.wait(seconds)
            if tag in self._frames or self._reading:
                return self._frames.pop(tag, None)
            if self._lost:
                raise AgentLost(str(self._lost), self._lost.cause)
            self._reading = True
        try:
            self._receive(seconds)
        except Garbled as error:
            self._lose(f"changes what the agent sends: {error}. {_ALTERED}", "garbled")
        finally:
            with self._arrival:
                self._reading = False
                self._arrival.notify_all()
        return self._frames.pop(tag, None)

    def _receive(self, seconds: float) -> None:
        if not _ready(self._output, select.POLLIN, seconds):
            return
        if not (data := self._output.read(_CHUNK)):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            status = self._process.returncode
            end = "closed its output" if status is None else f"ended with status {status}"
            self._lose(end + " before nnhal-agent had started" * (not self._greeted))
        frames = list(self._parser.feed(data))
        if frames or self._parser.within_frame:
            self._heard = time.monotonic()
        for tag, body in frames:
            if tag == wire.OBITUARY:
                self._read_obituary(Reader(body))
            elif tag != _PING:
                self._frames[tag] = body

    def _read_obituary(self, fields: Reader) -> None:
        garbled, end, printed = fields.word(), fields.text(), _text(bytes(fields.data()))
        if garbled:
            self._lose(f"changes what the host sends. {_ALTERED}", "garbled")
        self._lose_for(f"the driver's process {end}\n{printed}", "crashed")

    def _lose(self, what: str, cause: Cause = "disconnected") -> None:
        size = os.fstat(self._printed.fileno()).st_size
        errors = os.pread(self._printed.fileno(), _PRINTED_TAIL, max(0, size - _PRINTED_TAIL))
        printed = _text(self._parser.noise * (not self._greeted) + errors)
        self._lose_for(f"the command `{self.command}` {what}\n{printed}", cause)

    def _lose_for(self, message: str, cause: Cause) -> None:
        """The first cause counts."""
        self._lost = self._lost or AgentLost(message.strip(), cause)


def _start(command: str, printed: IO[bytes]) -> "subprocess.Popen[bytes]":
    try:
        if not (words := shlex.split(command)):
            raise ValueError("it is empty")
        pipe = subprocess.PIPE
        return subprocess.Popen(words, bufsize=0, stdin=pipe, stdout=pipe, stderr=printed)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InvalidArgumentError(f"cannot run the command `{command}`: {reason}") from None


def _ready(stream: IO[bytes], event: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(stream, event)
    return bool(poller.poll(seconds * 1e3))


def _text(printed: bytes) -> str:
    return printed.decode(errors="replace").replace("\r\n", "\n").strip()
