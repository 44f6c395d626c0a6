"""Bounds on how far outputs move, as text and tables. Lower bounds are rounded down and upper ones up, to stay true."""

from stache_verify.report.document import Fact, Table
from stache_verify.results.deviation import Deviation, MoveBracket
from stache_verify.results.readable import number, to_digits

_DIGITS = 3


def found_text(value: float) -> str:
    return number(to_digits(value, _DIGITS, up=False), _DIGITS)


def proved_text(value: float | None) -> str:
    return "no limit" if value is None else number(to_digits(value, _DIGITS, up=True), _DIGITS)


def bracket_text(move: MoveBracket) -> str:
    """The two bounds as text: "0.513 to 1.3", or "at least 0.513" if no upper bound is proved."""
    found = found_text(move.at_least)
    return f"at least {found}" if move.at_most is None else f"{found} to {proved_text(move.at_most)}"


def deviation_fact(deviation: Deviation) -> Fact:
    what = "any control" if deviation.by_control else "the difference of two scores"
    ends = "found; no limit is proved" if deviation.at_most is None else "found, and proved"
    return Fact("Deviation", bracket_text(deviation), f" in {what} ({ends})")


def deviation_table(brackets: dict[str, MoveBracket], heading: str, more: dict[str, list[str]]) -> Table:
    """A row for each bracket, with the names under `heading`. `more` has further columns, by their headings."""
    ends = [(name, found_text(move.at_least), proved_text(move.at_most)) for name, move in brackets.items()]
    rows = [[*own, *cells] for own, *cells in zip(ends, *more.values(), strict=True)]
    return Table((heading, "found", "proved at most", *more), rows, summary_rows=32)
