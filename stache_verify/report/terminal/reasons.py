"""The reasons for a decision: one sentence, and then each set."""

from collections.abc import Iterator

from rich.console import RenderableType

from stache_verify.report.terminal.attribution import signed_bars
from stache_verify.report.terminal.explanation import summary
from stache_verify.report.terminal.steps import plain
from stache_verify.report.wording import phrases, reason_phrases
from stache_verify.results.readable import reading
from stache_verify.results.reasons import Reasons

_SETS = 10  # of each kind
_WORTH_BOUNDS = 10_000  # queries; below this nobody needs to hear that bounds were not available


def render(result: Reasons) -> list[RenderableType]:
    work = [reason_phrases.effort_text(result)]
    if result.context.only_queries and result.queries > _WORTH_BOUNDS:
        work.append(f"No bounds were used, only queries: {result.context.only_queries}.")
    return summary(result.reason, _rows(result), result.assumptions, work)


def _rows(result: Reasons) -> Iterator[tuple[str, RenderableType]]:
    yield "State", phrases.state_in_words(result.state)
    if result.reach is not None:
        yield "Reach", reason_phrases.reach_text(result.reach)
    yield "Action", plain(reason_phrases.headline(result, reading(result.action)), "bold")
    if result.best_sufficient is not None:
        yield "Sufficient", "no minimal set so far: the one above is proved enough, and a part of it may be too"
    elif any(result.sufficient):
        yield "Sufficient", f"{reason_phrases.tally(result, result.sufficient)}: holding one keeps the action"
        yield from _listed([reason_phrases.values(result, held) for held in result.sufficient])
    if result.contrastive:
        yield "Contrastive", f"{reason_phrases.tally(result, result.contrastive)}: moving one can change it, such as"
        pairs = zip(result.contrastive, result.witnesses, strict=True)
        yield from _listed(
            [f"{reason_phrases.moves(result, names, w)}: {reason_phrases.outcome(result, w)}" for names, w in pairs]
        )
    else:
        yield "Contrastive", f"none: {reason_phrases.no_contrast(result)}" if result.complete else "none so far"
    if result.necessary:
        yield "Necessary", reason_phrases.listing(result.necessary) + ("" if result.complete else ", at least")
    if result.irrelevant:
        yield "Irrelevant", reason_phrases.listing(result.irrelevant)
    if result.attribution is not None:
        yield "Attribution", f"{result.attribution.question} (not certified)"
        yield "", signed_bars(result.attribution)


def _listed(lines: list[str]) -> Iterator[tuple[str, str]]:
    for line in lines[:_SETS]:
        yield "", f"  {line}"
    if len(lines) > _SETS:
        yield "", f"  and {len(lines) - _SETS:,} more (--json lists them)"
