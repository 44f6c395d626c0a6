"""A raw reading: the box around it in which the action is proved to hold, and the nearest flip that was found."""

from stache_verify.report.figures.charts import Bar, bars
from stache_verify.report.html.sheet import NOT_KNOWN, Sheet, facts, long_table, note, state_chips, undecided
from stache_verify.report.html.views.explanation import action_text
from stache_verify.report.markup import Content, clip, tag
from stache_verify.report.wording import actions
from stache_verify.results.readable import inward, reading
from stache_verify.results.tolerance import Tolerance


def sheet(result: Tolerance) -> Sheet:
    made = Sheet("Tolerance", result.context, result.status.value, _headline(result), result.assumptions)
    proved = "nothing" if result.box is None else f"{result.radius_at_least} ×"
    flip = "none found" if result.radius_at_most is None else f"{result.radius_at_most:.5g} ×"
    outcome = result.flip and actions.instead(result.action, result.flip["action"], result.action_tolerance)
    tiles = facts(
        ("Action", clip(result.action, 60), None),
        ("Proved error", proved, "in multiples of each sensor's scale"),
        ("Nearest flip", flip, f"to {clip(outcome, 60)}" if outcome else None),
    )
    made.summary += [undecided(result.reason), state_chips(result.state), tiles]
    rows = [_row(result, name) for name in result.scale]
    listed = long_table(["sensor", "reading", "scale", "proved from", "to", "at the flip"], rows, 16)
    made.section("The proved box", listed, note("The box may reach past the domain's ranges."), _bounds(made, result))
    return made


def _headline(result: Tolerance) -> str:
    takes = f"The policy takes {action_text(result.action)}."
    if result.box is None:
        return f"{takes} No box around the reading is proved."
    holds = "It does so" if result.action_tolerance is None else "It stays within the action tolerance"
    if result.whole_range:
        return f"{takes} {holds} over the whole range of each listed sensor."
    error = f"up to {result.radius_at_least} times its scale"
    return f"{takes} {holds} with every listed sensor off by {error}."


def _row(result: Tolerance, name: str) -> list[Content]:
    ends = (NOT_KNOWN, NOT_KNOWN) if result.box is None else inward(*result.box[name])
    flip = NOT_KNOWN if result.flip is None else tag("mark", reading(result.flip["state"][name]))
    return [tag("b", clip(name, 60)), reading(result.state[name]), reading(result.scale[name]), *ends, flip]


def _bounds(made: Sheet, result: Tolerance) -> Content:
    if result.box is None or result.radius_at_most is None:
        return None
    rows = [
        Bar("proved to hold", result.radius_at_least, str(result.radius_at_least)),
        Bar("nearest flip found", result.radius_at_most, f"{result.radius_at_most:.5g}", "orange"),
    ]
    return made.figure("bounds", bars(rows, 320), "In multiples of the scale. The true limit lies between the two.")
