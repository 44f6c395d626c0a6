"""The text of an expression as a syntax tree, for step 3 and for plants. Nothing is run as code."""

import ast
import warnings
from fractions import Fraction

from .reading import Rejected, require


class Text:
    def __init__(self, text: str) -> None:
        require(isinstance(text, str), "an expression is not text")
        source = "[" + text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ") + "\n]"
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError):
            raise Rejected(f"{text[:80]!r} is not an expression") from None
        if not isinstance(tree, ast.List) or len(tree.elts) != 1:
            raise Rejected(f"{text[:80]!r} is not one expression")
        self.tree, self.lines = tree.elts[0], source.encode().split(b"\n")

    def spelling(self, tree: ast.expr) -> str:
        """Python would round a decimal, and normalise a name."""
        return self.lines[tree.lineno - 1][tree.col_offset : tree.end_col_offset].decode()

    def decimal(self, tree: ast.expr) -> Fraction:
        return Fraction(self.spelling(tree).replace("_", ""))
