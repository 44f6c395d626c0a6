"""The checker's verdict, with the scope that it confirmed."""

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from stache_verify.report.terminal.steps import plain
from stache_verify.results.check import Check


def render(result: Check) -> list[RenderableType]:
    if result.status != "accepted":
        style = "bold red" if result.status == "rejected" else "bold yellow"
        return [Text.assemble((result.status.upper(), style), plain(f": {result.reason}"))]
    caveat = "" if result.proved else ": the certificate is truthful, but it does not prove everything asked"
    lines = [*map(plain, result.scope), *(plain(f"Assumed: {text}", "dim") for text in result.assumptions)]
    return [
        Text.assemble(("ACCEPTED", "bold green"), caveat),
        *(Padding(line, (0, 0, 0, 2), expand=False) for line in lines),
    ]
