"""An attribution: a signed bar for each factor or group."""

from collections.abc import Iterator, Sequence

from stache_verify.report.document import ALL, Block, Document, Fact, Figure, PageOnly, Section, Table
from stache_verify.report.figures.charts import Bar, bars
from stache_verify.report.text import note, strong, warning
from stache_verify.results.attribution import Attribution
from stache_verify.results.readable import reading, sentence

_BARS_ALONE, _BARS_ATTACHED = 40, 12


def view(result: Attribution) -> Document:
    content = [*_values(result, _BARS_ALONE, 420), *map(note, (result.method, *result.notes))]
    return Document(
        "Attribution",
        "not certified" if result.reason is None else "unknown",
        result.question,
        result.assumptions,
        Fact("State", result.state),
        Section("Counterfactual Shapley values", content, certified=False),
        opening=(strong(result.question), note("  not certified")),
    )


def attached_section(result: Attribution | None, already_assumed: Sequence[str]) -> Section | None:
    """The attribution as a section of another result, without repeating that result's `already_assumed`."""
    if result is None:
        return None
    notes = [result.method, *result.notes]
    notes += [f"Assumed for the values: {text}" for text in result.assumptions if text not in already_assumed]
    content = [*_values(result, _BARS_ATTACHED, 200), PageOnly(lambda: map(note, notes))]
    return Section(result.question, content, certified=False, under="Attribution")


def _values(result: Attribution, most: int, length: float) -> Iterator[Block]:
    """The bar chart, largest value first. Past `most` players, the rest are summed in one bar."""
    if result.full_value is None or result.empty_value is None:
        yield warning(f"No values were computed. {sentence(str(result.reason))}")
        return
    ranked = sorted(result.values, key=lambda player: -abs(result.values[player]))
    rows = [player_bar(result, player) for player in (ranked if len(ranked) <= most else ranked[: most - 1])]
    if rest := ranked[len(rows) :]:
        total = sum(result.values[player] for player in rest)
        rows.append(Bar(f"{len(rest):,} others", total, _number(result, total), "wall", hollow=True))
    errors = " ± is one standard error." if result.standard_errors else ""
    caption = (
        f"A bar to the right: seeing that factor {result.effect}. The values sum to "
        f"{result.full_value - result.empty_value:.4g}: {result.full_value:.4g} with every factor seen, "
        f"less {result.empty_value:.4g} with none.{errors} Not certified."
    )
    yield Figure("attribution", caption, bars(rows, length), rows)
    others = [(bar.label, bar.note) for bar in (player_bar(result, player) for player in rest)]
    yield Table(("player", "value"), others, page_rows=ALL, folded_under=f"The {len(rest):,} others")


def player_bar(result: Attribution, player: str) -> Bar:
    value, error = result.values[player], (result.standard_errors or {}).get(player)
    text = _number(result, value) + ("" if error is None else f" ± {_number(result, error)[1:]}")
    if (factors := result.groups.get(player)) is None:
        label = f"{player} = {reading(result.state[player])}"
    else:
        label = f"{player} ({', '.join(factors) if len(factors) <= 3 else f'{len(factors)} factors'})"
    return Bar(label, value, text, "blue" if value >= 0 else "orange", error=error or 0)


def _number(result: Attribution, value: float) -> str:
    largest = max(map(abs, result.values.values()))
    return format(value, "+z.2e" if largest and not 1e-2 <= largest < 1e6 else "+z.3f" if largest < 100 else "+z.1f")
