"""The rows of a spreadsheet that sum up the others, and so are not states."""

import re
from collections import Counter
from collections.abc import Iterable

from stache_verify.runtime.errors import InputError
from stache_verify.tables.column import Column
from stache_verify.tables.log_layout import Layout

_LABEL = re.compile(
    r"""^(?:
        (?P<total> (?:\w+\ ){0,2} (?:sub-?)?total[se]? | totaal | gesamt(?:ergebnis|summe)? | summe | somme | suma )
        | sum | mean | average | avg | median
        | (?P<statistic> min | max | std | count )
    ) (?:\ \(.*\))? :?$""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def summary_rows(columns: list[Column], layout: Layout) -> set[int]:
    """The rows with a label such as "Total", "Run 2 total" or "Mean", in a column that is neither state nor action.

    A row that has an action is a summary only if it is a total, since a run may be named "mean". Outside the first
    column, a label that recurs is an ordinary value. "Min", "Max", "Std" and "Count" mark a summary only if there is
    another summary row.
    """
    found: dict[int, re.Match[str]] = {}
    for place, column in enumerate(columns):
        if place in layout.state or place in layout.actions or not _LABEL.search("\n".join(set(column.cells))):
            continue
        uses = Counter(column.cells)
        for row, cell in enumerate(column.cells):
            label = _LABEL.fullmatch(cell) if place == 0 or uses[cell] == 1 else None
            if label and (label["total"] or not any(columns[i].cells[row] for i in layout.actions)):
                found[row] = label
    return set() if all(label["statistic"] for label in found.values()) else set(found)


def require_no_total(labels: Iterable[object], where: str) -> None:
    """Refuse a data frame with a summary among its row labels, as `frame.loc["Total"] = frame.sum()` adds."""
    for text in labels:
        if isinstance(text, str) and (label := _LABEL.fullmatch(text)) and not label["statistic"]:
            raise InputError(f"{where} has a row labelled {text[:40]!r}, which sums up the others. Remove that row.")
