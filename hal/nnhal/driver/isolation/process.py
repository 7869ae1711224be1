"""A worker's process, which cannot outlive the host."""

import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

# The first call is prctl(PR_SET_PDEATHSIG, SIGKILL), which works even if a driver hangs with the
# GIL held. The check after it is for a host that died sooner.
_BOOTSTRAP = """\
import ctypes, os, sys
host, control = map(int, sys.argv[1:3])
if ctypes.CDLL(None).prctl(1, ctypes.c_ulong(9)) or os.getppid() != host:
    sys.exit(1)
os.closerange(3, control)
os.closerange(control + 1, min(os.sysconf("SC_OPEN_MAX"), 1 << 16))
sys.path[:], sys.argv[1:] = sys.argv[3:], []
from nnhal.driver.isolation.server import main
main(control)
"""


class Process:
    """A fresh interpreter with `path` for imports and a copy of the descriptor `control`.

    The kernel kills it when the thread that started it ends, so it gets a thread of its own, which
    waits for it. It leads a session, which Ctrl-C does not reach and which is killed as a whole.
    """

    def __init__(self, control: int, path: Sequence[str]) -> None:
        self.ended = threading.Event()
        # As `subprocess` has it: negative for a signal. None where the application reaps children.
        self.status: int | None = None
        self._pid = 0
        self._error: OSError | None = None
        self._lock = threading.RLock()
        started = threading.Event()
        arguments = (control, path, started)
        threading.Thread(
            target=self._keep, args=arguments, name="nnhal-worker", daemon=True
        ).start()
        started.wait()
        if self._error:
            raise self._error

    def _keep(self, control: int, path: Sequence[str], started: threading.Event) -> None:
        copy = 4 if control == 3 else 3
        try:
            self._pid = pid = os.posix_spawn(
                sys.executable or "",
                [sys.executable, "-P", "-c", _BOOTSTRAP, str(os.getpid()), str(copy), *path],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, control, copy),
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                ],
                setsid=True,
                setsigmask=(),
            )
        except OSError as error:
            self._error = error
            return
        finally:
            started.set()
        with suppress(ChildProcessError):
            # Until it is reaped, no other process can get its number.
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            with self._lock:
                self.kill()
                self._pid = 0
            self.status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self._pid = 0
        self.ended.set()

    def kill(self) -> None:
        with self._lock, suppress(ProcessLookupError):
            if self._pid:
                os.killpg(self._pid, signal.SIGKILL)

    def describe_end(self) -> str:
        if self.status is None:
            return "ended"
        if self.status >= 0:
            return f"exited with status {self.status}"
        return f"died of signal {-self.status} ({signal.strsignal(-self.status)})"
