"""The brackets and words of a VNN-LIB file."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError

# A word may be text in quotes, and may end in indices or a shape, as in X[0, 1].
_TOKEN = re.compile(r"""(?P<gap>(?:\s++|;[^\n]*+)++)|"(?:[^"\\\n]|\\.)*+"|[^\s();[]++(?:\s*+\[[^][();]*+\])?|\S""")
_INDEXED = re.compile(r"([A-Za-z]\w*+)(?:\s*\[\s*(\d{1,9}(?:\s*,\s*\d{1,9})*)?\s*\])?", re.ASCII)


class SExpression(NamedTuple):
    """A word, or a list in brackets."""

    line: int
    word: str | None = None
    parts: Sequence["SExpression"] = ()

    @property
    def head(self) -> str | None:
        return self.parts[0].word if self.parts else None


def refuse(line: int, problem: str) -> NoReturn:
    raise InputError(f"line {line}: {problem}")


def commands(text: str) -> Iterator[SExpression]:
    line, words, inside = 1, 0, list[tuple[int, list[SExpression]]]()  # each open bracket's line and parts
    for found in _TOKEN.finditer(text):
        token = found[0]
        if found["gap"]:
            pass
        elif token != ")" and (words := words + 1) > limits.VNNLIB_WORDS:
            refuse(line, f"it passes the limit of {limits.VNNLIB_WORDS:,} words and brackets. Split the file.")
        elif token == "(":
            if len(inside) >= limits.VNNLIB_NESTING:
                refuse(line, f"it nests past the limit of {limits.VNNLIB_NESTING} brackets. Write it flatter.")
            inside.append((line, []))
        elif not inside:
            refuse(line, f"{token[:40]!r} stands outside any command. Check the brackets; a comment starts with ;.")
        elif token != ")":
            inside[-1][1].append(SExpression(line, token))
        else:
            start, parts = inside.pop()
            if inside:
                inside[-1][1].append(SExpression(start, None, parts))
            else:
                yield SExpression(start, None, parts)
        line += token.count("\n")
    if inside:
        refuse(inside[0][0], "this command's bracket is never closed. Close it, or download the file again.")


def indexed(word: str | None) -> tuple[str, tuple[int, ...]] | None:
    """A name and the numbers in its square brackets, if the word has that form."""
    found = _INDEXED.fullmatch(word or "")
    return (found[1], tuple(map(int, found[2].split(","))) if found[2] else ()) if found else None
