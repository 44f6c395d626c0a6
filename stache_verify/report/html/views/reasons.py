"""The reasons for a decision: the minimal sets, beside the Counterfactual Shapley values."""

from collections import Counter

from stache_verify.report.figures.reason_grid import reason_grid
from stache_verify.report.html.sheet import (
    Sheet,
    beside,
    facts,
    heading,
    long_table,
    note,
    sentence,
    state_chips,
    undecided,
    warning,
)
from stache_verify.report.html.views.attribution import value_text
from stache_verify.report.html.views.explanation import action_text
from stache_verify.report.markup import Content, clip, tag
from stache_verify.report.wording import reason_phrases
from stache_verify.results.readable import reading
from stache_verify.results.reasons import Reasons

_DRAWN_SETS, _DRAWN_FACTORS, _LISTED_SETS = 12, 32, 200


def sheet(result: Reasons) -> Sheet:
    headline = sentence(f"the policy takes {reason_phrases.headline(result, action_text(result.action))}")
    made = Sheet("Reasons", result.context, result.status.value, _unbroken(headline), result.assumptions)
    made.summary += [undecided(result.reason), state_chips(result.state), _facts(result)]
    if result.reach is not None:
        made.summary.append(note(sentence(reason_phrases.reach_text(result.reach))))
    made.section("Which factors matter", _grid(made, result), _about_attribution(result))
    made.sections.append(tag("section", beside(_sufficient(result), _contrastive(result))))
    made.section("How it was found", note(sentence(reason_phrases.effort_text(result))))
    return made


def _unbroken(text: str) -> str:
    """A line does not end between a factor and its value."""
    return clip(text, 400).replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}")


def _facts(result: Reasons) -> Content:
    least, unknown = ("", "none") if result.complete else ("≥ ", "not known")
    return facts(
        ("Sufficient sets", f"{least}{len(result.sufficient):,}", "holding one keeps the action"),
        ("Contrastive sets", f"{least}{len(result.contrastive):,}", "moving one can change it"),
        ("Necessary", clip(", ".join(result.necessary), 60) or unknown, "in every sufficient set"),
        ("Irrelevant", clip(", ".join(result.irrelevant), 60) or unknown, "in no minimal set"),
    )


def _grid(made: Sheet, result: Reasons) -> Content:
    sufficient, contrastive = result.sufficient[:_DRAWN_SETS], result.contrastive[:_DRAWN_SETS]
    uses = Counter(name for names in (*sufficient, *contrastive) for name in names)
    drawn = sorted(result.state, key=lambda name: -uses[name])[:_DRAWN_FACTORS]
    labels = {name: f"{name} = {reading(value)}" for name, value in result.state.items() if name in drawn}
    caption, values = "Each column is a minimal set, with a dot on each of its factors.", {}
    if max(len(result.sufficient), len(result.contrastive)) > _DRAWN_SETS:
        caption += f" Of each kind, the {_DRAWN_SETS} smallest are drawn."
    if len(labels) < len(result.state):
        caption += f" The {len(result.state) - len(labels):,} factors that are in the fewest are left out."
    if (attached := result.attribution) is not None and attached.values.keys() == result.state.keys():
        values = {name: (value, value_text(attached, name)) for name, value in attached.values.items()}
        caption += f" A bar to the right: seeing that factor {attached.effect}. The bars are not certified."
    families = [("Sufficient", "blue", sufficient), ("Contrastive", "orange", contrastive)]
    return made.figure("reasons", reason_grid(labels, families, values), caption)


def _about_attribution(result: Reasons) -> Content:
    if (attached := result.attribution) is None:
        return None
    differing = (
        f"The values answer “{attached.question}” They average over other states, while a set speaks of every one"
        f"{'' if result.reach is None else ' within reach'}. So a necessary factor may get a small value, and an "
        "irrelevant one a large value."
    )
    assumed = (f"Assumed for the values: {text}" for text in attached.assumptions if text not in result.assumptions)
    return [note(text) for text in (differing, attached.method, *attached.notes, *assumed)]


def _sufficient(result: Reasons) -> Content:
    near = "" if result.reach is None else ", within reach"
    lead = note(f"With the factors of one set as they are, the action is the same whatever the rest{near}.")
    if result.best_sufficient is not None:
        proved = _unbroken(reason_phrases.values(result, result.best_sufficient))
        lead = warning(f"None is known to be minimal yet. This one is proved sufficient: {proved}.")
    rows = [[_unbroken(reason_phrases.values(result, held)) or "nothing at all"] for held in result.sufficient]
    return [heading("Sufficient sets"), lead, _numbered(["held"], rows)]


def _contrastive(result: Reasons) -> Content:
    lead = note("With the rest as it is, moving all the factors of one set can change the action.")
    if not result.contrastive:
        lead = note(sentence(reason_phrases.no_contrast(result)) if result.complete else "None is proved minimal yet.")
    rows = [
        [clip(reason_phrases.moves(result, names, witness), 400), clip(reason_phrases.outcome(result, witness), 120)]
        for names, witness in zip(result.contrastive, result.witnesses, strict=True)
    ]
    return [heading("Contrastive sets"), lead, _numbered(["moved, for example", "action"], rows)]


def _numbered(headings: list[str], rows: list[list[str]]) -> Content:
    numbered = [[str(number), *row] for number, row in enumerate(rows[:_LISTED_SETS], 1)]
    rest = len(rows) - len(numbered)
    return [
        long_table(["set", *headings], numbered) if rows else None,
        note(f"The certificate and --json have {rest:,} more.") if rest else None,
    ]
