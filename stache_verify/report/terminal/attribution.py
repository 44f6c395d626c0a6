"""An attribution in the terminal: a signed bar for each player."""

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from stache_verify.results.attribution import Attribution
from stache_verify.results.sentences import state_text

_WIDTH = 24  # of the bars on both sides of zero together
_ROWS = 12


def render(result: Attribution) -> list[RenderableType]:
    state = state_text(result.state, ", ")
    parts: list[RenderableType] = [
        Text.assemble((_printable(result.question), "bold"), ("  not certified", "dim")),
        Text(_printable(f"State: {state}")),
        Text(),
    ]
    if result.full_value is None or result.empty_value is None:
        return [*parts, Text(f"Unknown: {result.reason}.", "yellow")]
    total = (
        f"A positive value: seeing that factor {result.effect}. "
        f"They sum to {result.full_value - result.empty_value:.4g}: "
        f"{result.full_value:.4g} with every factor seen, less {result.empty_value:.4g} with none."
    )
    parts += [signed_bars(result, rows=None), Text(), Text(_printable(total)), Text(result.method)]
    parts += [Text(_printable(f"Note: {note}")) for note in result.notes]
    return parts + [Text(_printable(f"Assumed: {assumption}"), "dim") for assumption in result.assumptions]


def signed_bars(attribution: Attribution, rows: int | None = _ROWS) -> Table:
    """Largest first. Past `rows` players, the rest are summed in one row."""
    ranked = sorted(attribution.values.items(), key=lambda item: -abs(item[1]))
    shown, rest = (ranked, []) if rows is None or len(ranked) <= rows else (ranked[: rows - 1], ranked[rows - 1 :])
    below, above = (max([0.0, *(sign * value for _, value in shown)]) for sign in (-1, 1))
    scale = _WIDTH / (below + above or 1)
    largest = max(below, above)
    style = "+.2e" if largest and not 1e-2 <= largest < 1e6 else "+.3f" if largest < 100 else "+.1f"
    errors = attribution.standard_errors or {}

    table = Table.grid(padding=(0, 2), pad_edge=True)
    table.add_column(overflow="fold")
    table.add_column(justify="right", no_wrap=True)
    table.add_column(no_wrap=True)
    for name, value in shown:
        number = format(value, style) + (f" ± {errors[name]:{style[1:]}}" if errors else "")
        left, right = (round(max(sign * value, 0) * scale) for sign in (-1, 1))
        bar = Text.assemble((("█" * left).rjust(round(below * scale)), "red"), "│", ("█" * right, "blue"))
        table.add_row(Text(_printable(_label(attribution, name))), Text(number), bar)
    if rest:
        table.add_row(Text(f"{len(rest):,} others"), Text(format(sum(value for _, value in rest), style)), Text())
    return table


def _label(attribution: Attribution, player: str) -> str:
    if player not in attribution.groups:
        return f"{player} = {attribution.state[player]}"
    factors = attribution.groups[player]
    return f"{player} ({', '.join(factors) if len(factors) <= 3 else f'{len(factors)} factors'})"


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
