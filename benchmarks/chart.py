"""Draws the ratios of benchmark runs, from the files that `--json` wrote."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.figure import Figure

_MEAN = "geometric mean"


def _draw(axes: Any, title: str, rows: list[dict[str, Any]]) -> None:
    column = next(name for name in rows[0] if name.startswith("nnhal /"))
    names, ratios = [row["model"] for row in rows], [row[column] for row in rows]
    colours = ["#1f4e79" if name == _MEAN else "#7fb0d8" for name in names]
    axes.bar_label(axes.barh(names, ratios, color=colours), fmt="%.2f", label_type="center")
    axes.texts[-1].set_color("white" if names[-1] == _MEAN else "black")
    axes.axvline(1, color="#b03030", linewidth=1)
    axes.set(title=f"{title}\n{column}", xlim=(0, max(1.2, *ratios)), ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("--output", type=Path, default=Path("docs/performance.svg"))
    args = parser.parse_args()
    tables = {
        title: rows
        for run in args.runs
        for title, rows in json.loads(run.read_text()).items()
        if title.startswith(("float32", "relaxed", "int8"))
    }
    if not tables:
        parser.error("these runs have no table of float32, relaxed or int8 models")
    rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "nnhal"})
    lines = -(-len(tables) // 3)
    figure = Figure((11, 3.2 * lines), layout="constrained")
    for index, (title, rows) in enumerate(tables.items()):
        _draw(figure.add_subplot(lines, 3, index + 1), title, rows)
    figure.supxlabel("nnhal's time over the peer's: left of the line is faster", fontsize=10)
    figure.savefig(args.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
