"""An attribution: a signed bar for each player."""

from stache_verify.report.figures.charts import Bar, bars
from stache_verify.report.html.sheet import Sheet, more, note, sentence, state_chips, table, warning
from stache_verify.report.markup import Content
from stache_verify.results.attribution import Attribution

_BARS = 14


def sheet(result: Attribution) -> Sheet:
    verdict = "not certified" if result.reason is None else "unknown"
    made = Sheet("Attribution", result.context, verdict, result.question, result.assumptions)
    made.summary.append(state_chips(result.state))
    made.section("Counterfactual Shapley values", content(made, result, 420), certified=False)
    return made


def content(made: Sheet, result: Attribution, length: float) -> list[Content]:
    if result.full_value is None or result.empty_value is None:
        return [warning(f"No values were computed. {sentence(str(result.reason))}")]
    ranked = sorted(result.values, key=lambda player: -abs(result.values[player]))
    shown = ranked if len(ranked) <= _BARS else ranked[: _BARS - 1]
    rows = [_bar(result, player) for player in shown]
    if rest := ranked[len(shown) :]:
        total = sum(result.values[player] for player in rest)
        rows.append(Bar(f"{len(rest):,} others", total, _number(result, total), "wall", hollow=True))
    errors = " ± is one standard error." if result.standard_errors else ""
    caption = (
        f"A bar to the right: seeing that factor {result.effect}. The values sum to "
        f"{result.full_value - result.empty_value:.4g}: {result.full_value:.4g} with every factor seen, "
        f"less {result.empty_value:.4g} with none.{errors} Not certified."
    )
    listed = ([bar.label, bar.note] for bar in (_bar(result, player) for player in ranked))
    return [
        made.figure("attribution", bars(rows, length), caption),
        more(f"All {len(ranked):,} values", table(["player", "value"], listed)) if rest else None,
        note(result.method),
        *map(note, result.notes),
    ]


def _bar(result: Attribution, player: str) -> Bar:
    value, error = result.values[player], (result.standard_errors or {}).get(player)
    colour = "blue" if value >= 0 else "orange"
    return Bar(_label(result, player), value, value_text(result, player), colour, error=error or 0)


def value_text(result: Attribution, player: str) -> str:
    error = (result.standard_errors or {}).get(player)
    return _number(result, result.values[player]) + ("" if error is None else f" ± {_number(result, error)[1:]}")


def _number(result: Attribution, value: float) -> str:
    largest = max(map(abs, result.values.values()))
    style = "+.2e" if largest and not 1e-2 <= largest < 1e6 else "+.3f" if largest < 100 else "+.1f"
    return format(value, f"+z{style[1:]}").replace("-", "−")


def _label(result: Attribution, player: str) -> str:
    if player not in result.groups:
        return f"{player} = {result.state[player]}"
    factors = result.groups[player]
    return f"{player} ({', '.join(factors) if len(factors) <= 3 else f'{len(factors)} factors'})"
