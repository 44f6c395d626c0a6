"""The reasons for a decision: the minimal sets of factors, beside the Counterfactual Shapley values."""

from collections import Counter
from collections.abc import Iterator, Sequence

from stache_verify.kernel.reading import counted
from stache_verify.report.document import Block, Document, Fact, Figure, PageOnly, Section, SideBySide, Table
from stache_verify.report.figures.charts import set_members
from stache_verify.report.text import badge, note
from stache_verify.report.views import actions, attribution
from stache_verify.report.views.common import effort, undecided, without_bounds
from stache_verify.results.readable import reading
from stache_verify.results.reasons import Names, Reasons

_NAMED = 12  # the most factors that one sentence names; the rest are only counted
_DRAWN_SETS, _DRAWN_FACTORS, _LISTED_SETS = 12, 32, 200


def view(result: Reasons) -> Document:
    factors = len(result.state)
    spent = effort(result.queries, result.context.cells_bounded, result.near_ties)
    subsets = f"{2**factors:,}" if factors <= 30 else f"2^{factors}"
    work = f"{result.sets_tried:,} of the {subsets} sets of factors tried, with {spent}"
    sections: list[Block] = [
        Section("Which factors matter", PageOnly(lambda: _picture(result))),
        SideBySide([_sufficient(result), _contrastive(result)]),
        attribution.attached_section(result.attribution, result.assumptions),
    ]
    return Document(
        "Reasons",
        result.status,
        f"The policy takes {actions.quoted(result.action)}{_because(result)}.",
        result.assumptions,
        [undecided(result.reason), *_facts(result)],
        sections,
        work=[work, *without_bounds(result.context.only_queries, result.queries > 10_000)],
        opening=badge(result.status),
    )


def _because(result: Reasons) -> str:
    """The smallest sufficient set, as the end of a sentence: ", because row = 0 and col = 1, whatever the rest"."""
    held = result.sufficient[0] if result.sufficient else result.best_sufficient
    if held is None:
        return ", for no reason that is proved yet"
    within = "" if result.action_tolerance is None else " to within the tolerance"
    near = "" if result.reach is None else f" within {counted(result.reach, 'step')} each"
    if not held:
        return f"{within}, whatever the factors{near}"
    rest = "" if len(held) == len(result.state) else f", whatever the rest{near}"
    return f"{within}, because {_values(result, held)}{rest}"


def _listing(parts: Sequence[str]) -> str:
    if len(parts) > _NAMED:
        parts = [*parts[: _NAMED - 1], f"{len(parts) - _NAMED + 1:,} more"]
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def _values(result: Reasons, names: Names) -> str:
    return _listing([f"{name} = {reading(result.state[name])}" for name in names])


def _facts(result: Reasons) -> Iterator[Fact]:
    def tally(label: str, sets: Sequence[Names], meaning: str, lead_in: str = "") -> Fact:
        remark = f" minimal set{'s' * (len(sets) > 1)}{'' if result.complete else ' so far'}: {meaning}"
        return Fact(label, f"{len(sets):,}", remark, lead_in=lead_in)

    yield Fact("State", result.state)
    if result.reach is not None:
        yield Fact("Reach", counted(result.reach, "step"), ": only states with each factor that near to this one count")
    yield Fact("Action", str(result.action), _because(result))
    if result.best_sufficient is not None:
        remark = " so far: the one above is proved enough, and a part of it may be too"
        yield Fact("Sufficient", "no minimal set", remark)
    elif any(result.sufficient):
        yield tally("Sufficient", result.sufficient, "holding one keeps the action")
    if result.contrastive:
        yield tally("Contrastive", result.contrastive, "moving one can change it", ", such as")
    else:
        states = "valid state" if result.reach is None else "state within reach"
        remark = f": {actions.nowhere(result.action_tolerance, states)}" if result.complete else " so far"
        yield Fact("Contrastive", "none", remark)
    if result.necessary:
        yield Fact("Necessary", _listing(result.necessary), "" if result.complete else ", at least")
    if result.irrelevant:
        yield Fact("Irrelevant", _listing(result.irrelevant))


def _sufficient(result: Reasons) -> Block:
    near = "" if result.reach is None else ", within reach"
    lead = note(f"With the factors of one set as they are, the action is the same whatever the rest{near}.")
    rows = [(str(number), _values(result, held)) for number, held in enumerate(filter(None, result.sufficient), 1)]
    table = Table(("set", "held"), rows, page_rows=_LISTED_SETS, line=lambda row: row[1])
    return Section("Sufficient sets", [PageOnly(lambda: lead), table], under="Sufficient") if rows else None


def _contrastive(result: Reasons) -> Block:
    lead, rows = note("With the rest as it is, moving all the factors of one set can change the action."), []
    for number, (names, witness) in enumerate(zip(result.contrastive, result.witnesses, strict=True), 1):
        moved = _listing([f"{name} {reading(result.state[name])} → {reading(witness.state[name])}" for name in names])
        rows.append((str(number), moved, actions.instead(result.action, witness.action, result.action_tolerance)))
    table = Table(
        ("set", "moved, for example", "action"), rows, page_rows=_LISTED_SETS, line=lambda row: ": ".join(row[1:])
    )
    return Section("Contrastive sets", [PageOnly(lambda: lead), table], under="Contrastive") if rows else None


def _picture(result: Reasons) -> Iterator[Block]:
    families = {"Sufficient": result.sufficient[:_DRAWN_SETS], "Contrastive": result.contrastive[:_DRAWN_SETS]}
    uses = Counter(name for sets in families.values() for names in sets for name in names)
    drawn = sorted(result.state, key=lambda name: -uses[name])[:_DRAWN_FACTORS]
    labels = {name: _values(result, (name,)) for name in result.state if name in drawn}
    caption, values = "Each column is a minimal set, with a dot on each of its factors.", []
    if max(len(result.sufficient), len(result.contrastive)) > _DRAWN_SETS:
        caption += f" Of each kind, the {_DRAWN_SETS} smallest are drawn."
    if len(labels) < len(result.state):
        caption += f" The {len(result.state) - len(labels):,} factors that are in the fewest are left out."
    if (attached := result.attribution) is not None and attached.values.keys() == result.state.keys():
        values = [attribution.player_bar(attached, name) for name in labels]
        caption += f" A bar to the right: seeing that factor {attached.effect}. The bars are not certified."
    yield Figure("reasons", caption, set_members(labels, families, values))
    yield note("A necessary factor is in every sufficient set, and an irrelevant one is in no minimal set.")
    if attached is not None:
        yield note(
            "The Shapley values average over other states, while a set speaks of every one"
            f"{'' if result.reach is None else ' within reach'}. So a necessary factor may get a small value, and an "
            "irrelevant one a large value."
        )
