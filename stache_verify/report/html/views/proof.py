"""The verdicts of `prove`, each violation with its witness."""

from collections import Counter
from collections.abc import Iterator

from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.domains.domain import Domain
from stache_verify.report.figures.charts import Bar, shares
from stache_verify.report.figures.drawing import side_by_side
from stache_verify.report.figures.paths import misread_frame, path_map
from stache_verify.report.html.sheet import Sheet, badge, beside, long_table, note, state_cells, state_headings, table
from stache_verify.report.html.views.plant import pictures
from stache_verify.report.markup import Content, clip, tag
from stache_verify.report.terminal.steps import shown_steps
from stache_verify.report.wording.phrases import CROSS_CHECK
from stache_verify.results.plant import PlantStep, PlantVerdict
from stache_verify.results.proof import Proof, Share, Step, Verdict, Witness
from stache_verify.results.sentences import (
    counted,
    disturbance,
    ending,
    finding,
    misreading,
    shares_text,
    statement,
    whole_of,
)

_ORDER = ("violated", "unknown", "proved")
_LISTED, _DETAILED = 200, 20  # how many properties get a row in the table, and how many a section
_FRAMES = 9
_BOXES = 30


def sheet(result: Proof) -> Sheet:
    made = Sheet("Proof", result.context, result.status.value, _headline(result), result.assumptions)
    numbered = list(enumerate(zip(result.context.spec, result.properties, strict=True), 1))
    urgent = sorted(numbered, key=lambda item: (_ORDER.index(item[1][1].status), not item[1][1].vacuous))
    rows = [_row(number, *pair) for number, pair in (numbered if len(numbered) <= _LISTED else urgent[:_LISTED])]
    rest = note(f"The {_LISTED} most pressing of {len(numbered):,} properties; --json lists all.")
    made.section(
        "Properties", table(["", "verdict", "property", "finding"], rows), rest if len(numbered) > _LISTED else None
    )
    detailed = [(number, pair) for number, pair in urgent if _has_details(pair[1])]
    for number, (prop, verdict) in detailed[:_DETAILED]:
        title = f"{number}. {clip(verdict.name, 200)} ", badge(verdict.status.value)
        made.section(title, tag("p", finding(prop, verdict)), details(made, result.context.domain, verdict, number))
    if len(detailed) > _DETAILED:
        made.sections.append(note(f"{len(detailed) - _DETAILED:,} more properties have details; --json gives them."))
    return made


def _headline(result: Proof) -> str:
    total, counts = len(result.properties), Counter(verdict.status.value for verdict in result.properties)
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
    if counts[result.status] == total:
        return f"{'Both' if total == 2 else f'All {total:,}'} properties are {found}.{caveat}"
    return (
        f"Of {total:,} properties: {', '.join(f'{counts[word]:,} {word}' for word in _ORDER if counts[word])}.{caveat}"
    )


def _has_details(verdict: Verdict) -> bool:
    if isinstance(verdict, PlantVerdict) or (verdict.violating_share and verdict.violating_share.at_most):
        return True
    return verdict.witness is not None or (verdict.status == "unknown" and verdict.proved_share is not None)


def _row(number: int, prop: Property, verdict: Verdict) -> list[Content]:
    checked = "" if verdict.cross_check == "skipped" else f" Cross-check: {CROSS_CHECK[verdict.cross_check]}."
    return [
        number,
        [badge(verdict.status.value), [" ", badge("vacuous")] if verdict.vacuous else None],
        [tag("b", clip(verdict.name, 200)), tag("div", tag("code", clip(statement(prop), 600)))],
        [finding(prop, verdict), tag("div", clip(verdict.scope, 1000), checked, class_="note")],
    ]


def details(made: Sheet, domain: Domain, verdict: Verdict, number: int) -> Iterator[Content]:
    if isinstance(verdict, PlantVerdict):
        yield list(pictures(made, domain.space.names, verdict, number))
    if verdict.violating_share is not None and verdict.violating_share.at_most:
        yield list(_violating_share(made, verdict.violating_share, number))
    if verdict.witness is not None:
        yield _witness(made, domain, verdict.witness, number)
    elif verdict.proved_share is not None:
        yield _share(made, verdict.proved_share, whole_of(verdict), number)
        if verdict.undecided:
            rows = [_box_cells(box) for box in verdict.undecided[:_BOXES]]
            yield tag("h3", "The largest undecided boxes")
            yield long_table(state_headings(verdict.undecided[0]), rows, 6)
            yield note("--json lists more.") if len(verdict.undecided) > _BOXES else None


def _violating_share(made: Sheet, share: Share, number: int) -> Iterator[Content]:
    amounts = {"fails": share.at_least, "undecided": share.at_most - share.at_least, "holds": 1 - share.at_most}
    parts = [
        Bar(label, amount, shares_text(amount, amount), colour, hollow=label == "undecided")
        for (label, amount), colour in zip(amounts.items(), ("red", "orange", "green"), strict=True)
        if amount
    ]
    yield made.figure(f"violating-share-{number}", shares(parts), "The property's scope, by where it holds.")
    if share.holds_where:
        rows = [[tag("code", clip(condition, 600))] for condition in share.holds_where]
        yield table(["large boxes in which it holds (add one to `when` to mend the rule)"], rows)


def _share(made: Sheet, share: float, whole: str, number: int) -> Content:
    proved = int(share * 10**6)  # rounded down, so that a part never reads as the whole
    parts = [
        Bar("proved", share, f"{proved / 10**4:g}%", "green"),
        Bar("undecided", 1 - share, f"{(10**6 - proved) / 10**4:g}%", "orange", hollow=True),
    ]
    return made.figure(
        f"share-{number}", shares(parts), f"{whole.capitalize()}. Nothing is claimed of the undecided part."
    )


def _box_cells(box: Json) -> list[Content]:
    return state_cells({name: low if low == high else f"{low} to {high}" for name, (low, high) in box.items()})


def _witness(made: Sheet, domain: Domain, witness: Witness, number: int) -> Content:
    steps = witness.trace or (Step(witness.state, witness.action, witness.seen),)
    label, drawing = "last step" if len(steps) > 1 else "the witness", None
    if not isinstance(steps[0], PlantStep):
        drawing = path_map(domain, steps, len(steps) - 1, label, witness.loop)
    what = f"A trace of {counted(len(steps) - 1, 'step')} that breaks" if witness.trace else "A state that breaks"
    picture = made.figure(f"witness-{number}", drawing, f"{what} property {number}.") if drawing else None
    last, traced = ending(witness), witness.trace is not None
    listed = [_steps(steps, traced=traced), tag("p", last) if last else None]
    return beside(picture, [listed, _misread(made, domain, steps, number) if traced and picture else None])


def _misread(made: Sheet, domain: Domain, steps: tuple[Step, ...], number: int) -> Content:
    noisy = [(index, step) for index, step in enumerate(steps) if misreading(step)]
    frames = [
        (f"Step {index}: {clip(step.action, 24)}", frame)
        for index, step in noisy[-_FRAMES:]
        if (frame := misread_frame(domain, step))
    ]
    which = "each misread step" if len(noisy) <= _FRAMES else f"the last {_FRAMES} of {len(noisy):,} misread steps"
    caption = f"What was true and what the policy saw, at {which}."
    return made.figure(f"misread-{number}", side_by_side(frames), caption) if frames else None


def _steps(steps: tuple[Step, ...], *, traced: bool) -> Content:
    noisy, disturbed = any(map(misreading, steps)), any(map(disturbance, steps))

    def row(number: int) -> list[Content]:
        step = steps[number]
        seen = tag("mark", clip(misreading(step), 200)) if misreading(step) else None
        action = None if step.action is None else tag("b", clip(step.action, 60))
        return [
            *([number] if traced else []),
            *state_cells(step.state, most=512 if len(steps) == 1 else 12),
            *([seen] if noisy else []),
            action,
            *([clip(disturbance(step), 200)] if disturbed else []),
        ]

    headings = ["step"] if traced else []
    headings += state_headings(steps[0].state)
    headings += ["seen as", "action"] if noisy else ["action"]
    headings += ["disturbance"] if disturbed else []
    return table(headings, (None if number is None else row(number) for number in shown_steps(len(steps))))
