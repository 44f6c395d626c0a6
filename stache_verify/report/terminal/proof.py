"""The verdicts of `prove` in the terminal, each with its trace as a table."""

from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stache_verify.claims.property import Property
from stache_verify.report.terminal.steps import plain, shown_steps, state_cells, step_table
from stache_verify.results.proof import Proof, Step, Verdict
from stache_verify.results.sentences import (
    disturbance,
    ending,
    finding,
    misreading,
    state_text,
    statement,
    witness_lines,
)

_STYLES = {"proved": "green", "violated": "red", "unknown": "yellow"}
_STATEMENT = 300  # a property's statement is cut off after this many characters
_BOXES = 3


def render(result: Proof) -> list[RenderableType]:
    parts: list[RenderableType] = []
    for prop, verdict in zip(result.context.spec, result.properties, strict=True):
        word = plain(f"{verdict.status.value.upper():<10}", f"bold {_STYLES[verdict.status]}")
        parts.append(word + plain(verdict.name, "bold"))
        parts += [*(Padding(part, (0, 0, 0, 2), expand=False) for part in _details(prop, verdict)), Text()]
    counts = Counter(verdict.status.value for verdict in result.properties)
    parts.append(plain(", ".join(f"{counts[word]:,} {word}" for word in _STYLES if counts[word]) + ".", "bold"))
    return parts + [plain(f"Assumed: {assumption}", "dim") for assumption in result.assumptions]


def _details(prop: Property, verdict: Verdict) -> Iterator[RenderableType]:
    text = statement(prop)
    yield plain(text if len(text) <= _STATEMENT else f"{text[:_STATEMENT]}…", "dim")
    yield plain(f"{finding(prop, verdict)} {verdict.scope}".strip(), "yellow" if verdict.vacuous else "")
    for condition in verdict.violating_share.holds_where if verdict.violating_share else ():
        yield plain(f"It holds where {condition}")
    for box in verdict.undecided[:_BOXES]:
        yield plain(f"Undecided: {state_text(box)}")
    if (witness := verdict.witness) is not None and witness.trace is None:
        yield from map(plain, witness_lines(witness))
    elif witness is not None and witness.trace is not None:
        yield _trace(witness.trace)
        if last := ending(witness):
            yield plain(last)


def _trace(trace: tuple[Step, ...]) -> Table:
    noisy, disturbed = any(step.seen for step in trace), any(map(disturbance, trace))
    headings = [*(["seen as"] if noisy else []), "action", *(["disturbance"] if disturbed else [])]
    table = step_table(trace[0].state, *headings)
    for number in shown_steps(len(trace)):
        if number is None:
            table.add_row("…")
            continue
        step = trace[number]
        seen, action = plain(misreading(step), "yellow"), plain("" if step.action is None else step.action)
        pushed = [plain(disturbance(step), "yellow")] if disturbed else []
        table.add_row(str(number), *state_cells(step.state), *([seen] if noisy else []), action, *pushed)
    return table
