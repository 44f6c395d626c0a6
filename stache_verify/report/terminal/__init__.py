"""Results in the terminal. Each kind has a module whose `render` gives what to print; users' text is never markup."""

from importlib import import_module
from typing import Any

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table

from stache_verify.results.display import module_name


def show(result: Any) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    with console.capture() as captured:
        for part in import_module(f"{__name__}.{module_name(result)}").render(result):
            _drop_empty_columns(part)
            console.print(part)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def _drop_empty_columns(part: RenderableType) -> None:
    if isinstance(part, Padding):
        _drop_empty_columns(part.renderable)
    elif isinstance(part, Table) and part.row_count:
        part.columns = [column for column in part.columns if any(map(str, column.cells))]
