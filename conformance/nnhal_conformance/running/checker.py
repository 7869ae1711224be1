"""Puts cases to a device in this process."""

from __future__ import annotations

import pkgutil
import time
from dataclasses import replace

import nnhal
from nnhal import ops
from nnhal.driver import (
    AgentLost,
    Deviation,
    Driver,
    Graph,
    NativeDriver,
    Node,
    OpenDevice,
    QueuedRemoteDriver,
    Settings,
    code_digest,
    decompose,
    element_type,
    register,
)
from nnhal_conformance.cases.case import Case, Precision, Preference
from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.cases.device_checks import DEVICE_CHECKS, MEMORY_CHECKS
from nnhal_conformance.cases.narrowing import narrowed
from nnhal_conformance.cases.recipes import Drawn
from nnhal_conformance.cases.search import Search
from nnhal_conformance.running import device_memory
from nnhal_conformance.running.contract import CHECKS
from nnhal_conformance.running.memory import Arena
from nnhal_conformance.running.results import Cell, Facts, Result, Target
from nnhal_conformance.running.trial import Tainted, Trial
from nnhal_conformance.verification.comparison import Fault

_PRECISIONS: tuple[Precision, ...] = ("exact", "relaxed")


def _load(source: str) -> Driver:
    try:
        driver = pkgutil.resolve_name(source)() if ":" in source else NativeDriver(source)
    except nnhal.Error:
        raise
    except Exception as error:
        raise nnhal.DeviceUnavailableError(
            f"cannot load the driver {source}: {type(error).__name__}: {error}"
        ) from None
    if not isinstance(driver, Driver):
        raise nnhal.InvalidArgumentError(f"{source} gave a {type(driver).__name__}, not a Driver")
    return driver


class Checker:
    """`tainted` is set once a driver has left the process unfit for more cases."""

    def __init__(self, target: Target) -> None:
        if target.driver:
            register(_load(target.driver))
        self._remote = target.remote and QueuedRemoteDriver(*target.remote)
        if self._remote:
            self._remote.device_named(target.device)
            register(self._remote)
        self.target, self._name = target, target.device
        self._options = OpenDevice(target.device).driver.checked_options(target.options, {})
        self._devices: dict[tuple[Precision, int, Preference], OpenDevice] = {}
        self.search = Search(self.claims, target.seed)
        self.tainted = False
        device = self._device("exact", 1)
        traits = {precision: self._device(precision, 1).traits() for precision in _PRECISIONS}
        unchecked = {c: needed for c, needed in DEVICE_CHECKS.items() if not device.offers(needed)}
        digest = code_digest(device.driver)
        self.facts = Facts(device.info, digest, self._options, traits, unchecked)

    def _device(
        self, precision: Precision, threads: int, preference: Preference = "latency"
    ) -> OpenDevice:
        if (key := (precision, threads, preference)) not in self._devices:
            settings = Settings(precision, threads, self._options, preference=preference)
            self._devices[key] = OpenDevice(self._name, settings)
        return self._devices[key]

    def claims(self, case: Case) -> bool:
        """Whether the device takes the case's one node, or two of which one reads the other."""
        try:
            reasons = _support(self._device(case.settings.precision, 1), case.graph)
        except AgentLost:
            raise
        except nnhal.Error:
            # The case will report it.
            return True
        nodes = [node for node, reason in zip(case.graph.nodes, reasons, strict=True) if not reason]
        made = {value for node in nodes for value in node.outputs}
        return not any(reasons) or any(value in made for node in nodes for value in node.inputs)

    def draw(self, spec: Spec) -> Drawn | None:
        """None for a searched case that was not found."""
        return self.search.draw(spec) if spec.searched else spec.drawn(self.target.seed)

    def check(self, case: Case) -> Result:
        start = time.perf_counter()
        result = Result("passed", digest=case.digest(), usual=case.usual, types=case.types)
        try:
            self._examine(case, result)
        except Fault as fault:
            result.outcome, result.message, result.ratio = "failed", str(fault), fault.ratio or 0
            self.tainted |= isinstance(fault, Tainted)
        except nnhal.Error as error:
            result.outcome, result.message = "failed", f"{type(error).__name__}: {error}"
        if self._remote:
            # It raises if the agent is lost, even where a check has taken that for a refusal.
            self._remote.settle()
        result.breach &= result.faulty
        result.seconds = time.perf_counter() - start
        return result

    def _examine(self, case: Case, result: Result) -> None:
        settings = case.settings
        device = self._device(settings.precision, settings.threads, settings.preference)
        if lacking := self.facts.unchecked.get(settings.check or ""):
            result.outcome, result.message = "refused", f"the driver has no {lacking}"
            return
        if settings.check in MEMORY_CHECKS:
            result.breach = True
            with Arena(settings.shifted, device.host_buffers) as arena:
                device_memory.CHECKS[settings.check](device, arena)
            return
        deviations = self.facts.traits[settings.precision].deviations
        if settings.precision == "exact":
            deviations &= ~Deviation.HALF_FLOATS
        whole = case = narrowed(case, deviations)
        # Of a graph, the device runs the part that it claims.
        while any(reasons := _support(device, case.graph)):
            claimed = [n for n, reason in zip(case.graph.nodes, reasons, strict=True) if not reason]
            if len(claimed) < 2:
                result.outcome, result.message = "refused", next(filter(None, reasons))
                if len(whole.graph.nodes) == 1 and whole.usual and not settings.check:
                    result.decomposition = _decomposition(device, whole.graph.nodes[0])
                return
            case = narrowed(case.only(claimed), deviations)
        with Arena(settings.shifted, device.host_buffers) as arena:
            trial = Trial(device, deviations, case, arena)
            result.ratio = trial.run()
            if settings.check and trial.outputs:
                result.breach = True
                CHECKS[settings.check](trial)


def _support(device: OpenDevice, graph: Graph) -> list[str | None]:
    return [None if a is None else a or "no reason given" for a in device.support(graph)]


def _decomposition(device: OpenDevice, node: Node) -> frozenset[Cell] | None:
    """What the host would give the device for a node that it refuses, unless it refuses a part."""
    # Float arithmetic between conversions does not count as a quantized kernel.
    if not isinstance(node.op, ops.Composite) or node.quantized:
        return None
    found: set[Cell] = set()
    for part in decompose(node).walk():
        if isinstance(part.op, ops.HostOperator):
            continue
        inputs = tuple(dict.fromkeys(value for value in part.inputs if value.data is None))
        if not any(_support(device, Graph(inputs, (replace(part, origins=()),), part.outputs))):
            found.add((part.op.name, element_type(part)))
        elif (inner := _decomposition(device, part)) is None:
            return None
        else:
            found |= inner
    return frozenset(found)
