"""Runs one case that a device has claimed, and checks all that any run must do."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

import nnhal
from nnhal.driver import (
    AgentLost,
    Array,
    Context,
    Deviation,
    Execution,
    OpenDevice,
    Partition,
    Value,
    is_float,
)
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.neighbours import decoy, neighbours, predecessors
from nnhal_conformance.running.memory import Arena, Buffer
from nnhal_conformance.verification.comparison import Fault, compare
from nnhal_conformance.verification.expectation import Expected, expect

# What outputs hold before a run. The first is NaN in every float type.
_FILLS = 0xFF, 0x5A
_PLAIN = Execution()


def same(a: Array, b: Array) -> bool:
    """Bit for bit, but any NaN equals any other."""
    if a.tobytes() == b.tobytes():
        return True
    return is_float(a.dtype) and all(
        np.array_equal(x, y, equal_nan=True) for x, y in ((a, b), (_signs(a), _signs(b)))
    )


def require_same(got: Sequence[Array], wanted: Sequence[Array], when: str) -> None:
    if not all(map(same, got, wanted)):
        raise Fault(f"the results differ {when}")


@contextmanager
def switching_often() -> Iterator[None]:
    """A driver in Python would otherwise finish each run within one turn on the interpreter."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


@contextmanager
def _unjudged() -> Iterator[None]:
    """What goes wrong with a neighbour is for its own cases to find."""
    try:
        yield
    except nnhal.Error as error:
        if isinstance(error, AgentLost):
            raise


def _signs(data: Array) -> Array:
    return np.asarray(np.signbit(data) & (data == 0))


class Trial:
    """A case on a device, with its constants in guarded memory."""

    def __init__(self, device: OpenDevice, deviations: Deviation, case: Case, arena: Arena) -> None:
        self.device, self.deviations, self.arena = device, deviations, arena
        self._constants: list[tuple[Buffer, Array]] = []
        self.case = case.mapped(self._guard)
        self._neighbours: list[tuple[Partition, Case]] = []
        self.outputs: list[Array] = []

    def _guard(self, value: Value, data: Array) -> Array:
        if value.data is None:
            return data
        self._constants.append((self.arena.copy(data, constant=True), data))
        return self._constants[-1][0].array

    def run(self) -> float:
        """The greatest share of a bound that the results use."""
        kind = self.case.settings.neighbours
        others = list(neighbours(self.case)) if kind != "none" else []
        # One lookalike may fill a cache rightly, and so hide that another would fill it wrongly.
        together, apart = (others[:1], others[1:]) if kind == "each" else (others, [])
        context = self.device.context()
        for other in together:
            self._prepare_neighbour(context, other)
        ratio = self.verify(context, self.case)
        for other in apart if self.outputs else ():
            context, self._neighbours = self.device.context(), []
            self._prepare_neighbour(context, other)
            self._run_neighbours()
            outputs = self.execute(context.prepare(self.case.graph), self.case.inputs)
            require_same(outputs, self.outputs, "after a similar partition in the same context")
        self._neighbours = []
        return ratio

    def _prepare_neighbour(self, context: Context, other: Case) -> None:
        with _unjudged():
            device, settings = self.device, self.device.settings
            if other.settings.precision != settings.precision:
                device = copy.copy(device)
                device.settings = replace(settings, precision=other.settings.precision)
                context = device.context()
            if not any(device.support(other.graph)):
                self._neighbours.append((context.prepare(other.graph), other))

    def _run_neighbours(self) -> None:
        for partition, other in self._neighbours:
            with _unjudged():
                partition.run([np.array(data, order="C") for data in other.inputs])

    def verify(self, context: Context, case: Case) -> float:
        try:
            expected = expect(case, self.deviations)
        except nnhal.InvalidArgumentError as error:
            return self._verify_refusal(context, case, str(error))
        return self.verify_partition(context.prepare(case.graph), case, expected)

    def verify_partition(self, partition: Partition, case: Case, expected: list[Expected]) -> float:
        # All three runs have the same input buffers, so that nothing can be cached by address.
        buffers = [self.arena.copy(data) for data in case.inputs]
        if case.settings.decoy_first:
            self._decoy(partition, case, buffers)
        self._run_neighbours()
        first = self.execute(partition, case.inputs, buffers)
        if not case.settings.decoy_first:
            self._decoy(partition, case, buffers)
        kept = [output.copy() for output in first]
        self._neighbours.reverse()
        self._run_neighbours()
        second = self.execute(partition, case.inputs, buffers, again=True)
        ratio = 0.0
        for index, (one, other, wanted) in enumerate(zip(first, second, expected, strict=True)):
            name = f"output {index}" if len(first) > 1 else "the output"
            if not same(one, kept[index]):
                raise Fault(f"{name} of an earlier run changed during a later one")
            repeats = same(one, other)
            if not repeats:
                _require_written(one, other, name)
            ratio = max(ratio, compare(one, wanted, name))
            if not repeats:
                raise Fault(f"{name} differs on a second run with the same inputs")
        self.outputs = kept
        if case.settings.decoy == "sequence":
            self._verify_sequence(partition, case, buffers)
        if Deviation.INT64_AS_INT32 in self.deviations:
            self._verify_wide_input(partition, case)
        return ratio

    def _verify_sequence(self, partition: Partition, case: Case, buffers: Sequence[Buffer]) -> None:
        for inputs in predecessors(case):
            # The decoy comes between, so that nothing of the real run is left to be reused.
            self._decoy(partition, case, buffers)
            with suppress(nnhal.InvalidArgumentError):
                self.execute(partition, inputs, buffers)
            outputs = self.execute(partition, case.inputs, buffers)
            require_same(outputs, self.outputs, "after a run on nearly the same inputs")

    def _verify_wide_input(self, partition: Partition, case: Case) -> None:
        """A driver with 32 bits for 64 must not take an input for its lower half."""
        for place, data in enumerate(case.inputs):
            if data.dtype != np.int64 or not data.size:
                continue
            inputs = [*case.inputs[:place], np.array(data), *case.inputs[place + 1 :]]
            inputs[place].flat[-1] += 2**32
            try:
                outputs = self.execute(partition, inputs)
            except nnhal.InvalidArgumentError:
                continue
            try:
                others = self.deviations & ~Deviation.INT64_AS_INT32
                expected = expect(replace(case, inputs=tuple(inputs)), others)
            except nnhal.InvalidArgumentError as error:
                raise Fault(f"no InvalidArgumentError came, although {error}") from None
            for output, wanted in zip(outputs, expected, strict=True):
                compare(output, wanted, "with an input beyond 32 bits, an output")

    def _decoy(self, partition: Partition, case: Case, buffers: Sequence[Buffer]) -> None:
        # Its indices may be out of range, and its divisors 0.
        with suppress(nnhal.InvalidArgumentError):
            self.execute(partition, decoy(case), buffers)

    def execute(
        self,
        partition: Partition,
        inputs: Sequence[Array],
        buffers: Sequence[Buffer] | None = None,
        again: bool = False,
        execution: Execution = _PLAIN,
    ) -> list[Array]:
        """One run. A write past an output meets guard bytes, and `again` the fence."""
        buffers = buffers or [self.arena.copy(data) for data in inputs]
        given = []
        for buffer, data in zip(buffers, inputs, strict=True):
            buffer.array[...] = data
            given.append(buffer.array.view())
            given[-1].flags.writeable = not self.case.settings.shifted
        gap = 0 if again else 256
        outputs = [self.arena.buffer(t.static_shape, t.dtype, gap) for t in partition.output_types]
        for output in outputs:
            output.array.reshape(-1).view(np.uint8)[:] = _FILLS[again]
        try:
            partition.execute(given, [output.array for output in outputs], execution)
        finally:
            _require_plain_arithmetic()
            self._require_intact(list(zip(buffers, inputs, strict=True)), outputs)
        return [output.array for output in outputs]

    def _require_intact(self, inputs: list[tuple[Buffer, Array]], outputs: list[Buffer]) -> None:
        for role, pairs in (("an input", inputs), ("a constant", self._constants)):
            for buffer, data in pairs:
                if buffer.array.tobytes() != data.tobytes():
                    raise Fault(f"the driver changed {role}")
                if where := buffer.breach():
                    raise Fault(f"the driver wrote {where} of {role}")
        for buffer in outputs:
            if where := buffer.breach():
                raise Fault(f"the driver wrote {where} of an output")

    def _verify_refusal(self, context: Context, case: Case, cause: str) -> float:
        """Bad data must be reported as such, and must not spoil the next run."""
        partition = None
        try:
            partition = context.prepare(case.graph)
            self.execute(partition, case.inputs)
        except nnhal.InvalidArgumentError:
            pass
        else:
            raise Fault(f"no InvalidArgumentError came, although {cause}")
        for fill in (1, 0) * (partition is not None):
            data = (np.full_like(x, fill) if x.dtype.kind in "iu" else x for x in case.inputs)
            repaired = replace(case, inputs=tuple(data))
            try:
                expected = expect(repaired, self.deviations)
            except nnhal.InvalidArgumentError:
                continue
            assert partition is not None
            self.verify_partition(partition, repaired, expected)
            break
        self.outputs = []
        return 0.0


def _require_written(first: Array, second: Array, name: str) -> None:
    untouched = np.ones(first.size, np.bool_)
    for output, fill in zip((first, second), _FILLS, strict=True):
        untouched &= (output.reshape(-1, 1).view(np.uint8) == fill).all(axis=1)
    if untouched.any():
        place = [int(index) for index in np.unravel_index(untouched.argmax(), first.shape)]
        raise Fault(f"{name}{place} was not written, nor were {untouched.sum() - 1} more elements")


class Tainted(Fault):
    """A fault after which this process cannot judge another case."""


def _require_plain_arithmetic() -> None:
    tiny, epsilon = sys.float_info.min, sys.float_info.epsilon
    if tiny / 4 * 4 != tiny:
        raise Tainted("the driver left the calling thread flushing denormals")
    if 1 + epsilon * 0.75 == 1 or 1 + epsilon * 0.25 != 1:
        raise Tainted("the driver left the calling thread with another rounding mode")
