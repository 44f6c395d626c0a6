"""A line of a report, and the styles of its parts. A plain string is always shown as text, and needs no escaping."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from stache_verify.results.readable import reading
from stache_verify.runtime.errors import printable

# The symbol of each verdict, and its tone, which picks its colour. Any other word has no symbol and is "plain".
VERDICTS = {
    **dict.fromkeys(("proved", "accepted", "same", "passed"), ("✓", "good")),
    **dict.fromkeys(("violated", "rejected", "failed", "mismatch"), ("✗", "bad")),
    "changed": ("≠", "bad"),
    "unknown": ("?", "open"),
    "vacuous": ("!", "open"),
}


@dataclass(frozen=True)
class Styled:
    text: Inline
    style: Literal["strong", "note", "warning", "code", "marked", "verdict"]


Inline = str | Styled | tuple["Inline", ...]  # the parts of a tuple follow each other on one line


def clip(value: object, most: int) -> str:
    """The value as printable text on one line, cut to at most `most` characters."""
    text = printable(reading(value)[: most + 1].replace("\n", " "))
    return text if len(text) <= most else f"{text[: most - 1]}…"


def tone(verdict: str) -> str:
    return VERDICTS.get(verdict, ("", "plain"))[1]


def strong(*text: Inline) -> Styled:
    return Styled(text, "strong")


def note(*text: Inline) -> Styled:
    return Styled(text, "note")


def warning(*text: Inline) -> Styled:
    return Styled(text, "warning")


def code(text: str) -> Styled:
    return Styled(text, "code")


def marked(text: str) -> Styled:
    return Styled(text, "marked")


def badge(verdict: str) -> Styled:
    return Styled(verdict, "verdict")
