"""Records some conformance cases, replays them on each processor, and judges the outputs."""

import math
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import nnhal
from nnhal.driver import Deviation, OpenDevice, Settings
from nnhal_conformance.verification.comparison import Fault, compare
from nnhal_conformance.verification.expectation import expect
from tests.arm import toolchain

_EXECUTION = re.compile(r"^call \d+, execute: (.*)$", re.MULTILINE)


@dataclass
class Verdict:
    """`problem` is empty if the case passed."""

    case: str
    processor: str
    problem: str


def record(specs, seed, folder):
    """The cases that the host's build of the driver claims, in the order of their executions."""
    saver = OpenDevice("saver", Settings(options={"output_dir": folder}))
    recorded = []
    for spec in specs:
        case, _ = spec.draw(seed)
        settings = Settings(case.settings.precision, case.settings.threads)
        if any(OpenDevice("cpu", settings).support(case.graph)):
            continue
        if not recorded:
            saver.traits()
        context = saver.context(replace(settings, options=saver.settings.options))
        context.prepare(case.graph).run([np.asarray(x, order="C") for x in case.inputs])
        recorded.append((spec, case))
    return recorded


def examine(specs, seed, library, processors):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not (cases := record(specs, seed, folder)):
            return []
        program, expectations, verdicts = toolchain.build_replay(folder), {}, []
        for processor in processors:
            finished = processor.run(program, library, "--outputs", folder / "outputs.bin")
            traits = re.search(r"fingerprint: (.*)\n +deviations: (\d+)", finished.stdout)
            if not traits or traits[1].split()[1:2] != [processor.isa]:
                printed = traits[0] if traits else finished.stdout + finished.stderr
                raise RuntimeError(f"{processor.name} did not run {processor.isa}: {printed}")
            statuses, deviations = _EXECUTION.findall(finished.stdout), Deviation(int(traits[2]))
            if finished.returncode not in (0, 1):
                # The last line names the call that the program died in.
                last = finished.stdout.splitlines()[-1]
                spec, _ = cases[max(0, finished.stdout.count(", create_context: ") - 1)]
                problem = f"status {finished.returncode} in {last} {finished.stderr.strip()}"
                verdicts.append(Verdict(str(spec), processor.label, problem))
                continue
            with (folder / "outputs.bin").open("rb") as outputs:
                for (spec, case), status in zip(cases, statuses, strict=True):
                    if (spec, deviations) not in expectations:
                        expectations[spec, deviations] = _expected(case, deviations)
                    problem = _judge(case, expectations[spec, deviations], status, outputs)
                    verdicts.append(Verdict(str(spec), processor.label, problem))
                assert not outputs.read(1)
        return verdicts


def _expected(case, deviations):
    """None where the driver must reject the data."""
    try:
        return expect(case, deviations)
    except nnhal.InvalidArgumentError:
        return None


def _judge(case, expected, status, outputs):
    found = []
    if status.startswith("NNHAL_OK"):
        for value in case.graph.outputs:
            data = outputs.read(math.prod(value.shape) * value.dtype.itemsize)
            found.append(np.frombuffer(data, value.dtype).reshape(value.shape))
    wanted = "NNHAL_INVALID_ARGUMENT" if expected is None else "NNHAL_OK"
    if not status.startswith(wanted):
        return f"expected {wanted}, got {status}"
    try:
        for index, (got, right) in enumerate(zip(found, expected or (), strict=True)):
            compare(got, right, f"output {index}")
    except Fault as fault:
        return f"{fault}\n{case.describe()}"
    return ""
