"""What quantizing has made of a model, as text and as a web page."""

import html
import os
from collections import Counter
from collections.abc import Sequence
from string import Template

from pydantic import BaseModel, ConfigDict

from nnhal import files
from nnhal.compiler.report import table
from nnhal.errors import printable

_WORST = 10
_PAGE = Template("""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Quantization</title>
<style>
body { font: 14px system-ui, sans-serif; margin: 1.5em }
th, td { padding: .15em .8em; text-align: left; overflow-wrap: anywhere }
tr:nth-child(even) { background: #f2f2f2 }
div { background: #0072b2; height: .8em }
</style>
<h1>Quantization</h1><pre>$summary</pre>
<table>$rows</table></html>
""")


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class LayerEntry(_Entry):
    """`name` is that in `model.ops`. Errors are relative, with only this layer quantized."""

    name: str
    source: str
    type: str
    precision: str
    # Of its own result.
    error: float | None = None
    # Of the model's outputs, before the layer was raised. Only a search for `max_error` has it.
    output_error: float | None = None


class QuantizationReport(_Entry):
    """Times and errors need `calibration`."""

    scheme: str
    # Of the constants.
    float_bytes: int
    bytes: int
    layers: list[LayerEntry]
    samples: int = 0
    # That of the worst output, on so many samples. Only `max_error` holds them apart.
    error: float | None = None
    measured_samples: int = 0
    max_error: float | None = None
    # Of one run: the float model's on cpu, and this one's on `device`.
    float_milliseconds: float | None = None
    milliseconds: float | None = None
    device: str = "cpu"
    # The device of each, where a device was asked for.
    partitions: list[str] = []
    notes: list[str] = []

    def __str__(self) -> str:
        lines = self._summary()
        if self.error is not None and self.layers:
            worst = sorted(self.layers, key=lambda layer: -(layer.error or 0))[:_WORST]
            header, *rows = self._rows(worst)
            lines += ["", *table(header, rows)]
            lines += [f"and {len(self.layers) - _WORST} with less"] * (len(self.layers) > _WORST)
        return printable("\n".join(lines))

    def html(self) -> str:
        """A page with every layer, in the model's order."""
        header, *rows = self._rows(self.layers)
        errors = [min(layer.error or 0, 1) for layer in self.layers]
        lines = ["<tr>" + "".join(f"<th>{cell}" for cell in header)]
        for row, error in zip(rows, errors, strict=True):
            cells = "".join(f"<td>{html.escape(printable(cell))}" for cell in row)
            width = 200 * error / (max(errors) or 1)
            lines.append(f'<tr>{cells}<td><div style="width:{width:.0f}px"></div>')
        summary = html.escape(printable("\n".join(self._summary())))
        return _PAGE.substitute(summary=summary, rows="\n".join(lines))

    def save_html(self, path: str | os.PathLike[str]) -> None:
        files.write(path, self.html())

    def _summary(self) -> list[str]:
        counts = Counter(layer.precision for layer in self.layers).items()
        lines = [
            f"scheme: {self.scheme}",
            f"layers: {', '.join(f'{count} with {kind}' for kind, count in counts) or 'none'}",
            f"size: {self.float_bytes / 1e6:.3g} MB -> {self.bytes / 1e6:.3g} MB",
        ]
        if self.error is not None:
            held = f", held apart; at most {self.max_error:.2%}" if self.max_error else ""
            lines += [
                f"time: {self.float_milliseconds:.3g} ms on cpu -> "
                f"{self.milliseconds:.3g} ms on {self.device}",
                f"error: {self.error:.2%} on {self.measured_samples} of "
                f"{self.samples} samples{held}",
            ]
        if self.partitions:
            counts = Counter(self.partitions).items()
            lines.append(f"partitions: {', '.join(f'{count} on {name}' for name, count in counts)}")
        return lines + self.notes

    def _rows(self, layers: Sequence[LayerEntry]) -> list[list[str]]:
        searched = any(layer.output_error is not None for layer in self.layers)
        rows = [["layer", "operator", "precision", "own error", "at the outputs, unraised"]]
        for layer in layers:
            errors = ("" if e is None else f"{e:.2%}" for e in (layer.error, layer.output_error))
            rows.append([layer.source or layer.name, layer.name, layer.precision, *errors])
        return [row[: 4 + searched] for row in rows]
