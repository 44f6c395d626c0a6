"""The checker's verdict, with the scope that it confirmed."""

from collections import Counter
from collections.abc import Iterable

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from stache_verify.report.terminal.steps import plain
from stache_verify.results.check import Check

_STYLES = {"accepted": "bold green", "rejected": "bold red", "unknown": "bold yellow"}


def render(result: Check) -> list[RenderableType]:
    if result.certificates:
        return _folder(result)
    lines = [*map(plain, result.scope), *(plain(f"Assumed: {text}", "dim") for text in result.assumptions)]
    return [Text.assemble((result.status.upper(), _STYLES[result.status]), _remark(result)), *_indented(lines)]


def _remark(result: Check) -> Text:
    return plain("" if result.proved and not result.retrained else f": {result.outcome[1]}")


def _indented(lines: Iterable[Text]) -> list[RenderableType]:
    return [Padding(line, (0, 0, 0, 2), expand=False) for line in lines]


def _folder(result: Check) -> list[RenderableType]:
    parts: list[RenderableType] = []
    for entry in result.certificates:
        word = (f"{entry.status.upper():<10}", _STYLES[entry.status])
        parts += [Text.assemble(word, plain(entry.file, "bold"), _remark(entry)), *_indented(map(plain, entry.scope))]
    counts = Counter(entry.status.value for entry in result.certificates)
    parts.append(plain(", ".join(f"{counts[word]:,} {word}" for word in _STYLES if counts[word]) + ".", "bold"))
    return parts + [plain(f"Assumed: {text}", "dim") for text in result.assumptions]
