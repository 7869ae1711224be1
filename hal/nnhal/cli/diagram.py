"""Draws a model as a web page, with each operator in its device's colour."""

import html
from collections import defaultdict
from string import Template

from nnhal.compiler.report import Report
from nnhal.errors import printable
from nnhal.graph.nodes import Value, on_data
from nnhal.model.model import Model, network_of

_WIDTH, _HEIGHT, _COLUMN, _ROW = 170, 34, 190, 56
# Okabe and Ito's colours, lightened to carry black text.
_COLOURS = ("#9ad2f2", "#f0c566", "#66c5ab", "#e0afca", "#f6ef8e", "#e69e66", "#66aad1")
_FIXED = {"input or output": "#ffffff", "folded": "#eeeeee", "host": "#cccccc"}
_PAGE = Template("""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>$title</title>
<style>
body { font: 14px system-ui, sans-serif; margin: 1.5em }
nav { position: sticky; top: 0; background: #fff; padding: .6em 0 }
nav span { border: 1px solid #555; border-radius: 4px; margin-right: .6em; padding: .2em .6em }
pre { overflow-x: auto }
rect { stroke: #555 } path { fill: none; stroke: #888 }
text { font-size: 12px; text-anchor: middle; pointer-events: none } .small { font-size: 10px }
</style>
<h1>$title</h1><pre>$report</pre><nav>$legend</nav>
<p>Point at an operator for its source, its type and the refusals.</p>
<svg width="$width" height="$height">$shapes</svg></html>
""")


def _escape(text: str) -> str:
    return html.escape(printable(text))


def draw(title: str, model: Model, report: Report) -> str:
    network = network_of(model)
    homes = dict.fromkeys(report.host, "host")
    homes |= {name: entry.device for entry in report.partitions for name in entry.ops}
    devices = dict.fromkeys(entry.device for entry in report.partitions)
    colours = {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(devices)} | _FIXED
    refusals = defaultdict(list)
    for refusal in report.refusals:
        refusals[refusal.op].append(f"refused by {refusal.device}: {refusal.reason}")
    canvas = _Canvas()
    for name, value in zip(
        [*network.input_names, *network.states], network.graph.inputs, strict=True
    ):
        canvas.add((), (value,), name, str(value.type), colours["input or output"], [name])
    # What prepares constants would crowd the top of the page.
    for node in on_data(network.graph.nodes):
        (name,) = node.origins
        home = homes.get(name, "folded")
        details = [network.describe(node.origins), f"{node.op.name}: {home}"]
        details += [*(str(value.type) for value in node.outputs), *refusals[name]]
        canvas.add(node.inputs, node.outputs, name, home, colours[home], details)
    for name, value in zip(
        [*network.output_names, *network.states], network.graph.outputs, strict=True
    ):
        canvas.add((value,), (), name, str(value.type), colours["input or output"], [name])
    return _PAGE.substitute(
        title=_escape(title),
        report=_escape(str(report)),
        legend="".join(
            f'<span style="background:{c}">{_escape(n)}</span>' for n, c in colours.items()
        ),
        width=(max(map(max, canvas.rows.values()), default=0) + 1) * _COLUMN,
        height=(max(canvas.rows, default=0) + 1) * _ROW,
        shapes="\n".join(canvas.edges + canvas.boxes),
    )


class _Canvas:
    """Puts each box in the row below its lowest input, and keeps the path of long edges clear."""

    def __init__(self) -> None:
        self.rows: dict[int, set[int]] = defaultdict(set)
        self.edges: list[str] = []
        self.boxes: list[str] = []
        self._cells: dict[Value, tuple[int, int]] = {}

    def _claim(self, rows: range, column: int) -> int:
        while any(column in self.rows[row] for row in rows):
            column += 1
        for row in rows:
            self.rows[row].add(column)
        return column

    def add(
        self,
        inputs: tuple[Value, ...],
        outputs: tuple[Value, ...],
        name: str,
        caption: str,
        colour: str,
        details: list[str],
    ) -> None:
        sources = [self._cells[value] for value in dict.fromkeys(inputs) if value in self._cells]
        row = max((above + 1 for above, _ in sources), default=0)
        column = self._claim(range(row, row + 1), min((left for _, left in sources), default=0))
        self._cells.update(dict.fromkeys(outputs, (row, column)))
        x, y, middle = column * _COLUMN + 1, row * _ROW + 1, _WIDTH // 2
        for above, left in sources:
            path = f"M{left * _COLUMN + 1 + middle},{above * _ROW + 1 + _HEIGHT}"
            if above + 1 < row:
                lane = self._claim(range(above + 1, row), left) * _COLUMN + 1 + middle
                path += f" L{lane},{(above + 1) * _ROW} V{y - _ROW + _HEIGHT}"
            self.edges.append(f'<path d="{path} L{x + middle},{y}"/>')
        tooltip = _escape("\n".join(details))
        self.boxes.append(
            f'<rect x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="4" fill="{colour}">'
            f"<title>{tooltip}</title></rect>"
            f'<text x="{x + middle}" y="{y + 14}">{_escape(name[:26])}</text>'
            f'<text x="{x + middle}" y="{y + 28}" class="small">{_escape(caption[:32])}</text>'
        )
