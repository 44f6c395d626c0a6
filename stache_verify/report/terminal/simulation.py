"""A simulation in the terminal: the return, each property's failures, and what each sensor fault costs."""

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stache_verify.report.terminal.steps import plain
from stache_verify.report.wording import simulation_phrases as phrases
from stache_verify.results.sentences import statement
from stache_verify.results.simulation import LABEL, Fault, Simulation

_STYLES = {"passed": "green", "failed": "red", "unknown": "yellow"}
_FAULTS = 16
_STATEMENT = 300


def render(result: Simulation) -> list[RenderableType]:
    parts: list[RenderableType] = [plain(f"{LABEL.upper()}  ", "bold cyan") + plain(phrases.headline(result), "bold")]
    if result.reason is not None:
        parts.append(plain(phrases.unfinished_text(result), "bold yellow"))
    if result.episodes:
        parts.append(plain(phrases.return_text(result)))
    for prop, test in zip(result.context.spec, result.properties, strict=True):
        word = plain(f"{test.status.upper():<9}", f"bold {_STYLES[test.status]}")
        lines = [plain(statement(prop)[:_STATEMENT], "dim"), plain(phrases.finding(prop, test))]
        if test.failures:
            lines.append(plain(phrases.failure_text(prop, test)))
        parts += [
            Text(),
            word + plain(test.name, "bold"),
            *(Padding(line, (0, 0, 0, 2), expand=False) for line in lines),
        ]
    parts += fault_parts(result.faults, _FAULTS)
    return [*parts, Text(), *(plain(f"Assumed: {assumption}", "dim") for assumption in result.assumptions)]


def fault_parts(faults: tuple[Fault, ...], most: int) -> list[RenderableType]:
    if not faults:
        return []
    table = Table(box=None, pad_edge=False, header_style="dim")
    for column, heading in enumerate(phrases.FAULT_HEADINGS):
        table.add_column(heading, overflow="fold", justify="left" if column < 2 else "right")
    for fault in faults[:most]:
        table.add_row(*map(plain, phrases.fault_cells(fault)), style="bold" if fault.costly else None)
    rest = f" --json has {len(faults) - most:,} more." if len(faults) > most else ""
    remark = plain(phrases.faults_note(faults) + rest, "dim")
    return [Text(), plain(phrases.worst_fault_text(faults), "bold"), table, remark]
