"""Progress and a summary on the terminal."""

from collections.abc import Iterable, Iterator
from textwrap import indent

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.reports.profiles import PROFILES
from nnhal_conformance.reports.report import Report, printable
from nnhal_conformance.running.results import Result

_MOST_FAULTS, _MOST_NAMES = 20, 12
_COLOURS = {"passed": "green", "limited": "yellow", "failed": "red"}


def with_progress(
    results: Iterable[tuple[Spec, Result]], total: int, device: str
) -> Iterator[tuple[Spec, Result]]:
    console = Console(stderr=True)
    label = TextColumn("{task.description}", markup=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), label
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task, faults = bar.add_task(device, total=total), 0
        for spec, result in results:
            faults += result.faulty
            bar.update(task, advance=1, description=f"{device}, {faults} faults: {spec.subject}")
            yield spec, result


def show(report: Report) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

    def say(text: str, style: str = "") -> None:
        console.print(printable(text), style=style)

    facts, summary = report.facts, report.summary
    say(f"{facts.device.name} {facts.device.version}, seed {report.target.seed}", "bold")
    for precision, traits in facts.traits.items():
        deviations = ", ".join(facts.deviations(precision)) or "none"
        say(f"  {precision}: {traits.fingerprint}; deviations: {deviations}")
    if facts.unchecked:
        functions = ", ".join(dict.fromkeys(facts.unchecked.values()))
        say(f"  skipped checks: {', '.join(facts.unchecked)}; the driver has no {functions}")
    firsts = list({spec.group: (spec, r) for spec, r in reversed(summary.faults)}.values())[::-1]
    for spec, result in firsts[:_MOST_FAULTS]:
        say(f"\n{result.outcome.upper()} {spec}: {result.message}", "red")
        say(indent(f"{result.graph}\n{result.command}", "    "))
    if more := len(summary.faults) - min(len(firsts), _MOST_FAULTS):
        say(f"\n... and {more} more, which --json, --junit and --html list")
    say("")
    for name in report.demanded if summary.narrowing else PROFILES:
        statuses, met = summary.profile(name), summary.meets(name)
        counts = ", ".join(f"{len(cells)} {status}" for status, cells in statuses.items())
        counts += ", but the contract is broken" * bool(summary.breaches)
        counts += ", but the run is narrowed" * bool(summary.narrowing)
        say(f"profile {name}: {'met' if met else 'unmet'} ({counts})", "green" if met else "yellow")
        for status, cells in statuses.items():
            if name in report.demanded and status != "passed":
                more_cells = " ..." * (len(cells) > _MOST_NAMES)
                say(f"  {status}: {' '.join(cells[:_MOST_NAMES])}{more_cells}")
    outcomes = ("passed", "failed", "crashed", "refused", "skipped")
    counts = ", ".join(f"{summary.counts[outcome]:,} {outcome}" for outcome in outcomes)
    say(f"{counts} in {report.seconds:.0f} s ({summary.counts['distinct']:,} distinct cases)")
    if repeated := summary.counts["repeated"]:
        say(f"the connection was lost in {repeated:,} of the cases, which ran again", "yellow")
    say(report.conclusion, f"bold {_COLOURS[report.verdict[0]]}")
