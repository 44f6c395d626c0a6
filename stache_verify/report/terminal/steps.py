"""A table with a row for each step, for traces and tubes."""

from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from stache_verify.results.readable import reading
from stache_verify.results.sentences import state_text
from stache_verify.space.space import State

_ROWS = 40
_COLUMNS = 7  # with more factors than this, a state takes one column


def plain(value: object, style: str = "") -> Text:
    """The user's text as text: neither markup nor control characters."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in reading(value)), style)


def step_table(state: State, *headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("step", justify="right")
    for heading in (*(state if len(state) <= _COLUMNS else ["state"]), *headings):
        table.add_column(plain(heading), overflow="fold")
    return table


def state_cells(state: State) -> list[Text]:
    return [plain(value) for value in (state.values() if len(state) <= _COLUMNS else [state_text(state)])]


def shown_steps(count: int, kept: int | None = None) -> Iterator[int | None]:
    """Of a long run, the two ends and the `kept` step, with None for each gap."""
    ends = {*range(min(count, _ROWS // 2)), *range(max(0, count - _ROWS // 2), count)}
    previous = -1
    for number in sorted(ends if kept is None else ends | {kept}):
        if number > previous + 1:
            yield None
        yield (previous := number)
