"""Reads a report off an engine."""

from collections.abc import Iterable
from typing import Literal

from nnhal.compiler.options import TuningMode
from nnhal.compiler.placement import Host
from nnhal.compiler.report import PartitionEntry, Refusal, Report, Timing
from nnhal.driver.access import OpenDevice
from nnhal.graph.nodes import Node
from nnhal.runtime.engine import Engine


def report_of(engine: Engine) -> Report:
    current, selection = engine.current, engine.selection
    order = {name: index for index, name in enumerate(current.network.sources)}

    def names(nodes: Iterable[Node]) -> list[str]:
        return sorted({name for node in nodes for name in node.origins}, key=order.__getitem__)

    def mean(nanoseconds: int) -> float:
        return nanoseconds / current.runs / 1e6

    steps, placement = current.workspace.device_steps, current.placement
    timed = selection.options.profile and current.runs > 0
    host = [node for node in placement.graph.walk() if placement.places[node] is Host.DATA]
    running = set(names([*host, *(node for step in steps for node in step.graph.nodes)]))
    used = {step.device.info.name: step.device for step in steps}
    folders = [folder for folder in (engine.tuning_cache, engine.cache) if folder]
    notes = [*(note for folder in folders for note in folder.notes), *engine.partitions.notes]
    notes += filter(None, (selection.traits[name].note for name in used))
    return Report(
        partitions=[
            PartitionEntry(
                device=step.device.info.name,
                ops=names(step.graph.nodes),
                milliseconds=mean(step.total_ns) if timed else None,
            )
            for step in steps
        ],
        folded=[name for name in order if name not in running],
        host=names(host),
        refusals=[
            Refusal(op=op, device=device, reason=reason)
            for (op, device), reason in placement.refusals.items()
        ],
        skipped_devices=selection.skipped,
        ignored_options={n: unmet for n, d in used.items() if (unmet := _ignored(engine, d))},
        deviations={
            name: [str(deviation.name).lower() for deviation in deviations]
            for name in used
            if (deviations := selection.traits[name].deviations)
        },
        cache=_cache(engine),
        tuning=engine.tuning_source,
        measured_ms=engine.tuning.milliseconds,
        notes=list(dict.fromkeys([*engine.tuning.notes, *notes])),
        profile=[
            Timing(
                ops=names([node]),
                type=node.op.name,
                device=step.device.info.name,
                partition=index,
                milliseconds=mean(total),
            )
            for index, step in enumerate(steps)
            if timed and step.node_ns is not None
            for node, total in zip(step.graph.nodes, step.node_ns.tolist(), strict=True)
        ],
    )


def _cache(engine: Engine) -> Literal["hit", "miss", "off"]:
    partitions = engine.partitions
    if not partitions.active:
        return "off"
    found = engine.placement_found if engine.cache else partitions.found
    return "hit" if found and not partitions.missed else "miss"


def _ignored(engine: Engine, device: OpenDevice) -> list[str]:
    options = engine.selection.options
    asked = options.model_dump(exclude_defaults=True)
    ignored = asked.keys() & engine.selection.traits[device.info.name].ignored_settings
    unmet = {
        "threads": (options.threads or 0) > engine.selection.threads,
        "tuning_mode": options.tuning_mode is TuningMode.AUTO and not device.tunes,
        "cache_dir": options.cache_dir is not None and not device.exports,
    }
    return sorted(ignored | {name for name, applies in unmet.items() if applies})
