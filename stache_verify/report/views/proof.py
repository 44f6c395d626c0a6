"""The verdicts of `prove`, each violation with its witness."""

from collections.abc import Iterator, Sequence
from functools import partial

from stache_verify.claims.property import Property
from stache_verify.domains.domain import Domain
from stache_verify.kernel.reading import counted
from stache_verify.report.document import (
    ALL,
    Block,
    Cell,
    Document,
    Figure,
    PageOnly,
    Section,
    SideBySide,
    Table,
    VerdictEntry,
    VerdictList,
)
from stache_verify.report.figures.charts import Bar, shares
from stache_verify.report.text import clip, code, marked, note, strong, warning
from stache_verify.report.views import plant_runs
from stache_verify.report.views.common import CROSS_CHECK, shown_steps, tally
from stache_verify.results.plant import PlantStep, PlantVerdict, StartShare
from stache_verify.results.proof import Proof, Share, Step, Verdict, Witness
from stache_verify.results.readable import precise, shares_text, state_text
from stache_verify.results.sentences import (
    disturbance,
    ending,
    finding,
    margin_text,
    misreading,
    statement,
    whole_of,
    witness_lines,
)

_MISREAD_STEPS = 9


def view(result: Proof) -> Document:
    pairs = enumerate(zip(result.context.spec, result.properties, strict=True), 1)
    verdicts = VerdictList([_entry(result.context.domain, number, *pair) for number, pair in pairs])
    headline, section = _headline(result), [PageOnly(lambda: Section("Properties", verdicts))]
    if (plant := result.context.domain.plant) and any(isinstance(own, PlantVerdict) for own in result.properties):
        section.append(PageOnly(lambda: plant_runs.equations(plant)))
    opening: Block = [verdicts, " ", strong(headline)]
    return Document("Proof", result.status, headline, result.assumptions, sections=section, opening=opening)


def _headline(result: Proof) -> str:
    total, statuses = len(result.properties), [verdict.status for verdict in result.properties]
    limited = {
        "vacuously": sum(bool(verdict.vacuous) for verdict in result.properties),
        "until a run ends": sum(verdict.until_end for verdict in result.properties),
    }
    caveat = "".join(
        f" {'It' if total == 1 else f'{count:,}'} {'holds' if count == 1 else 'hold'} only {how}."
        for how, count in limited.items()
        if count
    )
    found = "undecided" if result.status == "unknown" else result.status.value
    if total == 1:
        return f"“{clip(result.properties[0].name, 120)}” is {found}.{caveat}"
    if statuses.count(result.status) == total:
        return f"{'Both' if total == 2 else f'All {total:,}'} properties are {found}.{caveat}"
    return f"Of {total:,} properties: {tally(statuses, ('violated', 'unknown', 'proved'))}.{caveat}"


def _entry(domain: Domain, number: int, prop: Property, verdict: Verdict) -> VerdictEntry:
    found, scope = finding(prop, verdict), note(f" {verdict.scope}")
    lines: list[Block] = [(warning(found) if verdict.vacuous else found, scope)]
    if isinstance(verdict, PlantVerdict):
        lines += [margin_text(verdict), *verdict.advice]
    if verdict.cross_check != "skipped":
        lines.append(PageOnly(lambda: note(f"Cross-check: {CROSS_CHECK[verdict.cross_check]}.")))
    details = list(evidence(domain, verdict, verdict.witness, number)) or None
    caveat = "vacuous" if verdict.vacuous else ""
    return VerdictEntry(verdict.status, verdict.name, lines, statement(prop), details, caveat)


def evidence(domain: Domain, verdict: Verdict, witness: Witness | None, number: int) -> Iterator[Block]:
    """The figures and tables behind a verdict. `number` is the property's, and goes into the figures' names."""
    if isinstance(verdict, PlantVerdict) and (plant := domain.plant) is not None:
        yield PageOnly(lambda: plant_runs.figures(plant, verdict, number))
    if verdict.violating_share is not None and verdict.violating_share.at_most:
        yield _violating_share(verdict.violating_share, number)
    if witness is not None:
        yield _witness(domain, witness, number)
    elif verdict.proved_share is not None and verdict.status == "unknown":
        yield _proved_share(verdict.proved_share, whole_of(verdict), number)
        yield _undecided_boxes(verdict)


def _undecided_boxes(verdict: Verdict) -> Table:
    rows = [[{name: a if a == b else f"{a} to {b}" for name, (a, b) in box.items()}] for box in verdict.undecided]
    heading = ["the largest undecided boxes"]
    return Table(heading, rows, summary_rows=3, page_rows=30, line=lambda row: f"Undecided: {state_text(row[0], ', ')}")


def _violating_share(share: Share, number: int) -> Block:
    amounts = {"fails": share.at_least, "undecided": share.at_most - share.at_least, "holds": 1 - share.at_most}
    parts = [
        Bar(label, amount, shares_text(amount, amount), colour, hollow=label == "undecided")
        for (label, amount), colour in zip(amounts.items(), ("red", "orange", "green"), strict=True)
        if amount
    ]
    heading, whole = "large boxes in which it holds (add one to `when` to mend the rule)", "The property's scope"
    line = "It holds where {}"
    if isinstance(share, StartShare):
        heading, whole, line = "large boxes of starts from which it holds", "The initial box", "It holds from {}"
    boxes = Table([heading], share.holds_where, lambda where: [code(where)], line=line.format)
    return [Figure(f"violating-share-{number}", f"{whole}, by where it holds.", shares(parts)), boxes]


def _proved_share(share: float, whole: str, number: int) -> Figure:
    proved = int(share * 10**6)  # rounded down, so that an incomplete proof never shows as 100%
    parts = [
        Bar("proved", share, f"{proved / 10**4:g}%", "green"),
        Bar("undecided", 1 - share, f"{(10**6 - proved) / 10**4:g}%", "orange", hollow=True),
    ]
    return Figure(f"share-{number}", f"{whole.capitalize()}. Nothing is claimed of the undecided part.", shares(parts))


def _witness(domain: Domain, witness: Witness, number: int) -> Block:
    steps, traced = witness.trace or (Step(witness.state, witness.action, witness.seen),), witness.trace is not None

    def cells(index: int) -> list[Cell]:
        step = steps[index]
        state = precise(step.state) if index == len(steps) - 1 else step.state
        seen, action = misreading(step), None if step.action is None else strong(str(step.action))
        time = f"{step.time:g}" if isinstance(step, PlantStep) and step.time is not None else None
        count = str(index) if traced and time is None else None
        return [count, time, state, seen and marked(seen), action, disturbance(step)]

    headings = ("step", "time", "state", "seen as", "action", "disturbance")
    line = None if traced else lambda _: next(witness_lines(witness))
    table = Table(headings, shown_steps(len(steps)), cells, summary_rows=ALL, line=line)
    if isinstance(steps[0], PlantStep):
        return [table, ending(witness)]
    what = f"A trace of {counted(len(steps) - 1, 'step')} that breaks" if traced else "A state that breaks"
    caption, ringed = f"{what} property {number}.", (len(steps) - 1, "last step" if len(steps) > 1 else "the witness")
    path = PageOnly(lambda: path_figure(f"witness-{number}", caption, domain, steps, ringed, witness.loop))
    misread = PageOnly(lambda: _misread_figure(f"misread-{number}", domain, steps) if traced else None)
    return SideBySide([path, [table, ending(witness), misread]])


def path_figure(
    name: str, caption: str, domain: Domain, steps: Sequence[Step], ringed: tuple[int | None, str], loop: int | None
) -> Figure | None:
    """A path, drawn on the grid world's map. None if the domain has no map.

    `ringed` is a step's number and a label. That step is circled and labelled, and the map is that of its state.
    """
    from stache_verify.report.figures.grid_world import nearest_codes, path_map

    layout = domain.grid_map(nearest_codes(domain, steps[ringed[0] or 0].state))
    return None if layout is None else Figure(name, caption, partial(path_map, domain, layout, steps, ringed, loop))


def _misread_figure(name: str, domain: Domain, steps: Sequence[Step]) -> Figure | None:
    from stache_verify.report.figures.grid_world import misread_maps, nearest_codes

    noisy = [(number, step) for number, step in enumerate(steps) if misreading(step)]
    if not noisy or (layout := domain.grid_map(nearest_codes(domain, noisy[-1][1].state))) is None:
        return None
    drawn = dict(noisy[-_MISREAD_STEPS:])
    which = f"the last {len(drawn)} of {len(noisy):,} misread steps" if len(drawn) < len(noisy) else "each misread step"
    caption = f"What was true and what the policy saw, at {which}."
    return Figure(name, caption, partial(misread_maps, domain, layout, drawn))
