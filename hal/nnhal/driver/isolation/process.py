"""Starts a worker process, waits for its answers, and kills it. It cannot outlive the host."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue

from nnhal.driver.isolation.channel import Channel, Parts
from nnhal.errors import DriverError

# The longest single wait. Limits count such waits, so time in which the host is suspended is free.
TICK_SECONDS = 0.02
_EXIT_SECONDS = 1.0
# The first call is prctl(PR_SET_PDEATHSIG, SIGKILL), which works even if a driver hangs with the
# GIL held. The check after it is for a host that died sooner.
_BOOTSTRAP = """\
import ctypes, importlib, os, sys
module, host, control = sys.argv[1], *map(int, sys.argv[2:4])
if ctypes.CDLL(None).prctl(1, ctypes.c_ulong(9)) or os.getppid() != host:
    sys.exit(1)
os.closerange(3, control)
os.closerange(control + 1, min(os.sysconf("SC_OPEN_MAX"), 1 << 16))
sys.path[:], sys.argv[1:] = sys.argv[4:], []
from nnhal.driver import Channel
importlib.import_module(module).main(Channel(control, blocking=True))
"""


@dataclass(eq=False)
class WorkerLost(Exception):
    """The worker ended before it answered.

    The call is `blameless` if the worker never read it, or was killed for another call.
    `from_outside` marks a SIGKILL that the host did not send, and `hung` one for silence.
    """

    message: str
    blameless: bool = False
    from_outside: bool = False
    hung: bool = False


class WorkerProcess:
    """A fresh interpreter that calls `main` of `module` with the other end of `channel`.

    It imports from `path`, and prints to the descriptor `output` if that is given. `option` names
    what sets the time limit, for messages. Its process group is its own, so Ctrl-C does not reach
    it, and is killed as a whole.
    """

    def __init__(
        self,
        module: str,
        path: Sequence[str],
        option: str,
        environment: Mapping[str, str] = os.environ,
        output: int | None = None,
    ) -> None:
        self._option, self._host = option, os.getpid()
        self._ended, self._lock = threading.Event(), threading.RLock()
        self._gone = self._dismissed = False
        self._pid = 0
        # As `subprocess` has it: negative for a signal. None where the application reaps children.
        self._status: int | None = None
        self.channel, theirs = Channel.pair()
        control = 4 if theirs.fileno() == 3 else 3
        actions = [
            *((os.POSIX_SPAWN_DUP2, output, stream) for stream in (1, 2) if output is not None),
            (os.POSIX_SPAWN_DUP2, theirs.fileno(), control),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        ]
        command = [
            sys.executable or "",
            "-P",
            "-c",
            _BOOTSTRAP,
            module,
            str(self._host),
            str(control),
        ]
        spawn = partial(
            os.posix_spawn, command[0], [*command, *path], environment, file_actions=actions
        )
        started: SimpleQueue[str] = SimpleQueue()
        threading.Thread(
            target=self._keep, args=(spawn, started), name="nnhal-worker", daemon=True
        ).start()
        with closing(theirs):
            if problem := started.get():
                raise DriverError(f"cannot start a worker with '{sys.executable}': {problem}")

    def _keep(self, spawn: Callable[..., int], started: SimpleQueue[str]) -> None:
        """The kernel kills the worker when the thread that started it ends, so this one stays."""
        try:
            # A terminal may stop a background group that prints, unless it blocks SIGTTOU.
            self._pid = pid = spawn(setpgroup=0, setsigmask=[signal.SIGTTOU])
        except (OSError, ValueError) as error:
            started.put(str(error))
            return
        started.put("")
        with suppress(ChildProcessError):
            # Until it is reaped, no other process can get its number.
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            with self._lock:
                self._kill()
                self._pid = 0
            self._status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self._pid = 0
        self._ended.set()

    @property
    def alive(self) -> bool:
        return not (self._gone or self._ended.is_set())

    def send(self, channel: Channel, parts: Parts = (), descriptor: int | None = None) -> None:
        try:
            channel.send(parts, descriptor)
        except ConnectionError:
            raise self._lost(channel, unread=True) from None

    def receive(self, channel: Channel, seconds: float) -> list[memoryview] | None:
        """The reply, or None if there is none yet."""
        ended = self._ended.is_set()
        try:
            message = channel.receive(seconds)
        except (EOFError, ConnectionError) as error:
            raise self._lost(channel, unread=isinstance(error, ConnectionError)) from None
        except ValueError:
            raise WorkerLost(self._dismiss(channel, "sent a malformed reply")) from None
        if message is None:
            if ended:
                raise self._lost(channel, unread=False)
            return None
        if message.descriptor is not None:
            os.close(message.descriptor)
        return message.parts

    def wait(self, channel: Channel, exhausted: Callable[[float], bool]) -> list[memoryview]:
        """The reply. `exhausted` tells from the seconds waited whether the worker has hung."""
        waited = 0.0
        while (reply := self.receive(channel, TICK_SECONDS)) is None:
            waited += TICK_SECONDS
            if exhausted(waited):
                raise self.hung(channel, waited)
        return reply

    def hung(self, channel: Channel, waited: float) -> WorkerLost:
        """Kills the worker, and gives the error to raise."""
        offence = f"gave no answer for {waited:.3g} s (see `{self._option}`)"
        return WorkerLost(self._dismiss(channel, offence), hung=True)

    def _dismiss(self, culprit: Channel, offence: str) -> str:
        self._dismissed = True
        self._kill()
        return f"the worker {offence}{_during(culprit)}, and was killed"

    def _lost(self, channel: Channel, unread: bool) -> WorkerLost:
        self._gone = True
        if self._dismissed:
            return WorkerLost("the worker was ended for another call", blameless=True)
        # Its sockets close a moment before its status is known.
        self._ended.wait(_EXIT_SECONDS)
        status = self._status
        self._kill()
        end = "ended" if status is None else f"exited with status {status}"
        if status and status < 0:
            end = f"died of signal {-status} ({signal.strsignal(-status)})"
        message = f"the worker {end}" + _during(channel) * (not unread)
        return WorkerLost(message, unread, from_outside=status in (-signal.SIGKILL, None))

    def _kill(self) -> None:
        self._gone = True
        with self._lock, suppress(ProcessLookupError):
            if self._pid:
                os.killpg(self._pid, signal.SIGKILL)

    def stop(self, at_once: bool = False) -> None:
        """Unless `at_once`, the worker gets a moment to release what it holds."""
        if os.getpid() != self._host:
            return
        self._gone = self._dismissed = True
        with suppress(OSError):
            self.channel.hang_up()
        if at_once or not self._ended.wait(_EXIT_SECONDS):
            self._kill()
            self._ended.wait(_EXIT_SECONDS)


def _during(channel: Channel) -> str:
    return f" in {channel.call}" if channel.call else ""
