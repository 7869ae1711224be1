"""Reads a report off a compiled model."""

from typing import Literal

import _nnhal
from nnhal.compiler.compilation import Compilation
from nnhal.compiler.options import TuningMode
from nnhal.compiler.report import AppliedCertificate, PartitionEntry, Refusal, Report, Timing
from nnhal.compiler.selection import Selection
from nnhal.driver.access import OpenDevice
from nnhal.graph.operator import snake_case
from nnhal.runtime.host import Loaded


def report_of(model: _nnhal.Model) -> Report:
    compilation: Compilation = model.host
    loaded: Loaded = model.current()
    program, selection = loaded.program, compilation.selection
    used: dict[str, OpenDevice] = {}
    partitions: list[PartitionEntry] = []
    profile: list[Timing] = []
    for index, ops in enumerate(program.notes.partitions):
        if program.is_for_host(index):
            continue
        name, milliseconds = loaded.device_of(index).info.name, None
        used[name] = loaded.device_of(index)
        if total_ns := model.mean_ns(loaded, index, 0):
            graph, milliseconds = program.stored_graphs[index], total_ns / 1e6
            times = [
                model.mean_ns(loaded, index, 1 + i) / 1e6 for i in range(len(graph.operations))
            ]
            order = {op: position for position, op in enumerate(ops)}
            for row, time in zip(graph.operations, times, strict=True):
                names = sorted(set(graph.names(row.origins)), key=lambda op: order.get(op, 0))
                kind = ".".join(filter(None, map(graph.string, (row.domain, row.name))))
                leading = [op for op in names if op.rpartition("_")[0] == snake_case(kind)]
                profile.append(
                    Timing(
                        ops=names,
                        type=kind,
                        device=name,
                        partition=len(partitions),
                        milliseconds=time,
                        layers=compilation.layers_of([*leading, *names]),
                    )
                )
        partitions.append(PartitionEntry(device=name, ops=ops, milliseconds=milliseconds))
    notes = compilation.tuning.notes + compilation.notes
    notes += filter(None, (selection.traits[name].note for name in used))
    notes += (remark for _, remark in selection.certificates.remarks())
    return Report(
        partitions=partitions,
        folded=program.notes.folded,
        host=program.notes.host,
        refusals=[
            Refusal(op=op, device=device, reason=reason)
            for op, device, reason in program.notes.refusals
        ],
        skipped_devices=selection.skipped,
        ignored_options={n: unmet for n, d in used.items() if (unmet := _ignored(compilation, d))},
        deviations={
            name: [str(deviation.name).lower() for deviation in deviations]
            for name in used
            if (deviations := selection.traits[name].deviations)
        },
        trials=compilation.trials,
        certificates=_certificates(selection),
        cache=_cache(compilation),
        tuning=compilation.tuning_source,
        measured_ms=compilation.tuning.milliseconds,
        notes=list(dict.fromkeys(notes)),
        transfers=model.transfers(),
        profile=profile,
    )


def _certificates(selection: Selection) -> dict[str, list[AppliedCertificate]]:
    return {
        device: [
            AppliedCertificate(
                path=str(path),
                signer=found.signature.key
                if found.signature and selection.options.certifiers
                else None,
                **found.model_dump(include={"date", "verdict", "suite_version", "profiles"}),
            )
            for path, found in applied.items()
        ]
        for device, applied in selection.certificates.applied.items()
        if device in selection.devices
    }


def _cache(compilation: Compilation) -> Literal["hit", "miss", "off"]:
    partitions = compilation.partitions
    if not compilation.stores:
        return "off"
    found = compilation.found or (partitions.found and not compilation.cache)
    return "hit" if found and not partitions.missed else "miss"


def _ignored(compilation: Compilation, device: OpenDevice) -> list[str]:
    options = compilation.selection.options
    asked = options.model_dump(exclude_defaults=True)
    ignored = asked.keys() & compilation.selection.traits[device.info.name].ignored_settings
    unmet = {
        "threads": (options.threads or 0) > compilation.selection.threads,
        "tuning_mode": options.tuning_mode is TuningMode.AUTO and not device.tunes,
        "cache_dir": options.cache_dir is not None and not device.exports,
    }
    return sorted(ignored | {name for name, applies in unmet.items() if applies})
