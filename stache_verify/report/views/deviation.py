"""A deviation in words and as a table. A found end is rounded down and a proved end up, so both stay true."""

from stache_verify.report.document import Block, Fact, Table
from stache_verify.results.deviation import Deviation, MoveBracket
from stache_verify.results.readable import number, to_digits

_DIGITS = 3


def found_text(value: float) -> str:
    return number(to_digits(value, _DIGITS, up=False), _DIGITS)


def proved_text(value: float | None) -> str:
    if value is None:
        return "no limit"
    return number(to_digits(value, _DIGITS, up=True), _DIGITS)


def bracket_text(move: MoveBracket) -> str:
    """Such as "0.513 to 1.3", or "at least 0.513" if no limit is proved."""
    found = found_text(move.at_least)
    return f"at least {found}" if move.at_most is None else f"{found} to {proved_text(move.at_most)}"


def deviation_fact(deviation: Deviation) -> Fact:
    what = "any control" if deviation.by_control else "the difference of two scores"
    ends = "found; no limit is proved" if deviation.at_most is None else "found, and proved"
    return Fact("Deviation", bracket_text(deviation), f" in {what} ({ends})")


def deviation_table(deviation: Deviation) -> Block:
    """A row for each control, in the domain's order. Nothing for a policy with scores."""

    def cells(name: str) -> list[str]:
        move = deviation.by_control[name]
        return [name, found_text(move.at_least), proved_text(move.at_most)]

    names = list(deviation.by_control)
    return Table(("control", "found", "proved at most"), names, cells, summary_rows=32) if names else None
