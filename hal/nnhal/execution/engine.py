"""All of a compiled model that its instances share."""

import os
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress

from nnhal.compilation.options import Options
from nnhal.compilation.placement import Host, Placement
from nnhal.compilation.report import PartitionEntry, Refusal, Report, Timing
from nnhal.compilation.selection import Selection
from nnhal.errors import InvalidArgumentError
from nnhal.execution.binding import Binder
from nnhal.execution.plan import Plan
from nnhal.execution.steps import DeviceStep, Workspace
from nnhal.graph.dims import Sizes
from nnhal.graph.nodes import Node
from nnhal.graph.types import Array
from nnhal.model.model import Model, program_of
from nnhal.passes.pipeline import simplify

_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class Engine:
    def __init__(self, model: Model, options: Options) -> None:
        self.program = program = program_of(model)
        self._options = options
        self._selection = selection = Selection(options, model.ops)
        placement = Placement(program, simplify(program.graph, selection.pins), selection, {})
        self._refusals = placement.refusals
        self._workspace = workspace = Workspace(program, options.profile)
        # Steps and their workspace refer to each other, and weights must not wait for a collection.
        weakref.finalize(self, workspace.close).atexit = False
        self._plan = Plan(workspace, placement.graph, placement.places)
        self._shared = self._plan.shared_outputs()
        self._host = [n for n in placement.graph.walk() if placement.places[n] is Host.DATA]
        self._runs = 0
        self.binder = Binder(program)
        _engines.add(self)
        for step in workspace.steps:
            if isinstance(step, DeviceStep):
                step.prepare({})
        examples = {s.name: s.example for s in program.graph.symbols if s.example is not None}
        # Packs the weights now rather than in the first call. The examples need not be valid.
        with suppress(InvalidArgumentError):
            self.prepare(examples)

    def prepare(self, sizes: Sizes) -> None:
        for step in self._plan.steps:
            step.prepare(sizes)

    def run(self, inputs: Sequence[Array], sizes: dict[str, int]) -> list[Array]:
        """The graph's outputs, each in memory of its own."""
        outputs = self._plan.run(inputs, sizes)
        for index in self._shared:
            outputs[index] = outputs[index].copy()
        self._runs += 1
        return outputs

    def report(self) -> Report:
        order = {name: index for index, name in enumerate(self.program.sources)}

        def names(nodes: Iterable[Node]) -> list[str]:
            return sorted({name for node in nodes for name in node.origins}, key=order.__getitem__)

        steps = [step for step in self._workspace.steps if isinstance(step, DeviceStep)]
        running = set(names([*self._host, *(node for s in steps for node in s.graph.nodes)]))
        traits = {s.device.info.name: self._selection.traits[s.device.info.name] for s in steps}
        asked = self._options.model_dump(exclude_defaults=True)
        capped = (
            {"threads"} if asked.get("threads", 0) > self._selection.settings.threads else set()
        )
        return Report(
            partitions=[
                PartitionEntry(device=s.device.info.name, ops=names(s.graph.nodes)) for s in steps
            ],
            folded=[name for name in order if name not in running],
            host=names(self._host),
            refusals=[
                Refusal(op=op, device=device, reason=reason)
                for (op, device), reason in self._refusals.items()
            ],
            skipped_devices=self._selection.skipped,
            ignored_options={
                device: sorted(ignored)
                for device, own in traits.items()
                if (ignored := capped | (asked.keys() & own.ignored_settings))
            },
            deviations={
                device: [str(deviation.name).lower() for deviation in own.deviations]
                for device, own in traits.items()
                if own.deviations
            },
            profile=[
                Timing(
                    ops=names([node]),
                    type=node.op.name,
                    device=step.device.info.name,
                    milliseconds=total / self._runs / 1e6,
                )
                for step in steps
                if step.nanoseconds is not None and self._runs
                for node, total in zip(step.graph.nodes, step.nanoseconds.tolist(), strict=True)
            ],
        )

    def forget(self) -> None:
        self._workspace.forget()


def _after_fork() -> None:
    for engine in _engines:
        engine.forget()


os.register_at_fork(after_in_child=_after_fork)
