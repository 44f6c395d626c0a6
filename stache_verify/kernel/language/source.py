"""The text of an expression as Python's parser reads it. Nothing is ever evaluated as code."""

import ast
import warnings
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from typing import NoReturn

from ..reading import Rejected
from . import limits


class BadExpression(Rejected):
    """The message gives the cause and a remedy. For an unknown name, `options` is (that name, the known names)."""

    def __init__(self, what: str, problem: str, options: tuple[str, Iterable[str]] | None = None) -> None:
        super().__init__(f"In {what}: {problem}")
        self.options = options


class Source:
    """One expression's text and syntax tree. Errors call it `what`, and may add `language`: the allowed syntax."""

    def __init__(self, text: object, what: str, language: str) -> None:
        self.what, self.language = what, language
        if not isinstance(text, str) or not text.strip():
            self.refuse('there is no expression. Write one in quotes, such as "x < 3".')
        if len(text) > limits.EXPRESSION_CHARACTERS:
            self.refuse(f"it is longer than the limit of {limits.EXPRESSION_CHARACTERS:,} characters. Shorten it.")
        # Brackets around the text let it span several lines.
        bracketed = "[" + text.replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ") + "\n]"
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(bracketed, mode="eval").body
        except (RecursionError, MemoryError):
            self.too_deep()
        except (SyntaxError, ValueError) as error:
            if "too many nested" in str(error):
                self.too_deep()
            hint = "Compare with ==, not =. " if "=" in text and not set(text) & set("<>!") and "==" not in text else ""
            self.refuse(f"{text.strip()[:80]!r} cannot be read. {hint}Check its brackets and quotes. {language}")
        if not isinstance(tree, ast.List) or len(tree.elts) != 1:
            self.refuse(f"{text.strip()[:80]!r} is not one expression. Join conditions with `and`; write 0.5, not 0,5.")
        self.tree, self._lines = tree.elts[0], bracketed.encode().split(b"\n")

    def spelling(self, part: ast.expr) -> str:
        """A part as the user wrote it. Python's own tree rounds numbers, and normalises the letters of names."""
        end = part.end_col_offset if part.end_lineno == part.lineno else None
        return self._lines[part.lineno - 1][part.col_offset : end].decode()

    def decimal(self, part: ast.expr) -> Fraction:
        """A number exactly as it is written, so that 0.1 is one tenth."""
        try:
            number = Decimal(self.spelling(part))
        except ArithmeticError:
            self.not_allowed(part)
        if len(number.as_tuple().digits) > 3 * limits.NUMBER_DIGITS or abs(number.adjusted()) > limits.NUMBER_DIGITS:
            self.refuse(
                f"a number is past the limit of {limits.NUMBER_DIGITS} digits before the point or zeros after it, or "
                f"of {3 * limits.NUMBER_DIGITS} digits in all. Write a shorter number."
            )
        return Fraction(number)

    def refuse(self, problem: str, options: tuple[str, Iterable[str]] | None = None) -> NoReturn:
        raise BadExpression(self.what, problem, options)

    def not_allowed(self, part: ast.expr) -> NoReturn:
        self.refuse(f"{self.spelling(part)[:80]!r} is not allowed. {self.language}")

    def too_deep(self) -> NoReturn:
        self.refuse(f"it nests past the limit of {limits.EXPRESSION_NESTING} levels. Write it flatter.")
