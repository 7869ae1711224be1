"""Guesses how long a call will take, to choose the thread that it runs on."""

import threading
import time

from nnhal.compiler.workload import operations
from nnhal.graph.dims import Sizes
from nnhal.graph.nodes import Graph
from nnhal.graph.sizing import typical_sizes
from nnhal.ops.dynamic import Selection
from nnhal.scheduling.request import Request

# Slow on purpose: a guess that is too long costs only a change of threads.
_OPERATIONS_A_SECOND = 1e8
# A run this short would gain nothing from a turn: it is over before another could yield.
BRIEF_SECONDS = 0.001
# How long a caller may be kept from noticing a deadline, and Ctrl-C.
_LATE_SECONDS, _DEAF_SECONDS = 0.005, 0.2


class Pace:
    """Remembers the latest run."""

    def __init__(self, graph: Graph) -> None:
        self._seconds = operations(graph) / _OPERATIONS_A_SECOND
        self._sizes: Sizes = typical_sizes(graph.symbols)
        self._measured = False
        # The host cannot interrupt its own operators, and these take as long as their data needs.
        self._steady = not any(isinstance(node.op, Selection) for node in graph.walk())

    def record(self, sizes: Sizes, start: float) -> bool:
        """Whether the run was brief, and at the sizes of the one before."""
        repeated = self._measured and sizes == self._sizes
        self._seconds, self._sizes, self._measured = time.monotonic() - start, sizes, True
        return repeated and self._seconds < BRIEF_SECONDS

    def needs_watching(self, request: Request, sizes: Sizes, interruptible: bool) -> bool:
        """Whether the caller must stay out of the driver, to raise an error in time."""
        seconds, last = self._seconds, self._sizes
        if request.execution.deadline_ns and not (
            interruptible
            and self._steady
            and self._measured
            and sizes == last
            and seconds < max(_LATE_SECONDS, request.seconds_left / 2)
        ):
            return True
        for name, size in sizes.items():
            # A size may be all three sides of a product.
            seconds *= max((size + 1) / (last.get(name, size) + 1), 1) ** 3
        if seconds < _DEAF_SECONDS:
            return False
        # Python raises KeyboardInterrupt only in the main thread, and only outside C.
        main = threading.main_thread()
        return threading.current_thread() is main and main.is_alive()
