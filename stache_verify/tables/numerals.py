"""Numbers as people and spreadsheets write them, with either decimal mark."""

import re
from dataclasses import dataclass

from stache_verify.runtime.errors import InputError

_SPELLINGS = str.maketrans({"\u2212": "-", "\u2013": "-"} | dict.fromkeys("'\u2019\u00a0\u202f\u2009\u200b\ufeff"))
_SPELLINGS |= {code: chr(code - 0xFEE0) for code in range(0xFF0B, 0xFF1A)}  # full-width digits and signs
NUMBER = re.compile(r"[-+]?(([0-9]+([., ][0-9]+)*[.,]?|[.,][0-9]+)(e[-+]?[0-9]+)?|inf(inity)?|nan)", re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+") for mark in ",. "}


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(respell(cell)) is not None


def respell(cell: str) -> str:
    """The cell without what spreadsheets add: typographic signs, thin spaces, and marks that keep a number as text."""
    text = cell.replace("'", "") if cell.isascii() else cell.translate(_SPELLINGS)
    if text.startswith("(") and text.endswith(")"):  # a negative number in accounting style
        return f"-{text[1:-1]}"
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text


def decimal_mark(number: str) -> str | None:
    """The decimal mark that this number alone shows the file to use, if it does."""
    marks = [character for character in number if character in ",."]
    if len(set(marks)) == 2:
        return marks[-1]
    if not marks:
        return None
    grouped = _GROUPED[marks[0]].fullmatch(number)
    if len(marks) > 1:
        return {",": ".", ".": ","}[marks[0]] if grouped else None
    return None if grouped else marks[0]


@dataclass(frozen=True)
class NumberStyle:
    """How one text file writes its numbers."""

    marks: set[str]  # the decimal marks that its numbers clearly use
    semicolons: bool  # whether semicolons separate the cells, which suggests decimal commas

    def plain(self, cell: str) -> str | None:
        """The cell as Python writes numbers, with every digit kept; None if it is not a number."""
        text = respell(cell)
        if not NUMBER.fullmatch(text):
            return None
        mark = decimal_mark(text)
        if mark is None and text.count(",") + text.count(".") > 1:  # such as a date
            return None
        if mark is None and ("," in text or "." in text):  # such as 1,234 or 1.234: the rest of the file must tell
            if len(self.marks) == 1:
                (mark,) = self.marks
            elif not self.marks and ("." in text or self.semicolons):
                mark = "." if "." in text else ","
            else:
                raise InputError(
                    f"{cell!r} may have a decimal mark or a thousands separator. "
                    "Save the numbers with decimal points and without separators."
                )
        whole, point, fraction = text.partition(mark or ".")
        groups = set(whole) & set(",. ")
        if set(fraction) & set(",. ") or len(groups) > 1 or any(not _GROUPED[g].fullmatch(whole) for g in groups):
            return None
        return re.sub("[,. ]", "", whole) + ("." if point else "") + fraction
