"""An explanation, to be read in five seconds."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stache_verify.report.terminal.attribution import signed_bars
from stache_verify.report.terminal.steps import plain
from stache_verify.report.wording import actions, phrases
from stache_verify.results.explanation import Explanation, Region
from stache_verify.results.readable import large
from stache_verify.results.sentences import counted

_COUNTERFACTUALS = 10
_FACTORS = 12
_WORTH_BOUNDS = 1_000  # queries; below this nobody needs to hear that bounds were not available


def render(result: Explanation) -> list[RenderableType]:
    work = [phrases.effort_text(result)]
    if result.context.only_queries and result.queries > _WORTH_BOUNDS:
        work.append(f"No bounds were used, only queries: {result.context.only_queries}.")
    return summary(result.reason, _rows(result), result.assumptions, work)


def summary(
    reason: str | None, rows: Iterable[tuple[str, RenderableType]], assumptions: Sequence[str], work: Sequence[str] = ()
) -> list[RenderableType]:
    """The verdict, which is unknown if there is a `reason`, above a table of labelled rows."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, content in rows:
        table.add_row(label, plain(content) if isinstance(content, str) else content)
    for label, lines in (("Assumed", assumptions), ("Work", work)):
        for index, line in enumerate(lines):
            table.add_row(label * (index == 0), plain(line, "dim"))
    if reason is None:
        return [Text("PROVED", "bold green"), table]
    return [Text.assemble(("UNKNOWN", "bold yellow"), plain(f": {reason}. What is known so far:")), table]


def _bracket_rows(result: Explanation, region: Region) -> Iterator[tuple[str, RenderableType]]:
    if not (extents := phrases.extents(region)):
        return
    ranges = [f"{name} {reached}" for name, reached, _ in extents[:_FACTORS]]
    lines = [f"reaches {', '.join(ranges)}{', …' if len(extents) > _FACTORS else ''}"]
    lines += [
        f"holds all of {box.text(result.context.domain.space)} ({large(box.size)})" for box in region.members.boxes
    ]
    for line in lines:
        yield "", Padding(plain(line), (0, 0, 0, 2), expand=False)


def _rows(result: Explanation) -> Iterator[tuple[str, RenderableType]]:
    yield "State", phrases.state_in_words(result.state)
    if result.freeze:
        yield "Frozen", ", ".join(result.freeze)
    yield "Action", plain(result.action, "bold")
    yield "Radius", phrases.radius_text(result)
    if (best := result.best_counterfactual) is not None:
        yield "Nearest found", f"{phrases.counterfactual_text(result, best)}: {actions.outcome(result, best)}"
    if count := result.counterfactual_count:
        yield "Counterfactuals", f"{count:,} minimal"
        for counterfactual in result.counterfactuals[:_COUNTERFACTUALS]:
            moves = phrases.counterfactual_text(result, counterfactual)
            yield "", f"  {moves}: {actions.outcome(result, counterfactual)}"
        if count > _COUNTERFACTUALS:
            yield "", f"  and {count - _COUNTERFACTUALS:,} more (--json lists them)"
    if (region := result.region) is not None:
        yield "Region", phrases.region_text(region)
        yield from _bracket_rows(result, region)
        boxes = region.members.boxes[:4] if region.complete else ()
        for box in boxes:
            yield "", f"  {box.text(result.context.domain.space)} ({box.size:,})"
        if boxes and (more := region.members.box_count - len(boxes)):
            rest = phrases.counted(region.size - sum(box.size for box in boxes), "state")
            yield "", f"  and {rest} in {counted(more, 'smaller box', 'smaller boxes')}"
    if result.attribution is not None:
        yield "Attribution", f"{result.attribution.question} (not certified)"
        yield "", signed_bars(result.attribution)
