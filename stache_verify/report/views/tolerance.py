"""An unrounded state: the box around it in which the action is proved to hold, and the nearest change found."""

from collections.abc import Iterator

from stache_verify.report.document import ALL, Block, Cell, Document, Fact, Figure, PageOnly, Section, Table
from stache_verify.report.figures.charts import Bar, bars
from stache_verify.report.text import badge, marked, note, strong
from stache_verify.report.views import actions
from stache_verify.report.views.common import undecided
from stache_verify.results.readable import inward, reading
from stache_verify.results.tolerance import Tolerance


def view(result: Tolerance) -> Document:
    box = Section("The proved box", [_sensors(result), PageOnly(lambda: _bounds(result))], under="Holds")
    overview, opening = [undecided(result.reason), *_facts(result)], badge(result.status)
    return Document("Tolerance", result.status, _headline(result), result.assumptions, overview, box, opening=opening)


def _headline(result: Tolerance) -> str:
    takes = f"The policy takes {actions.quoted(result.action)}."
    if result.box is None:
        return f"{takes} No box around the reading is proved."
    holds = "It does so" if result.action_tolerance is None else "It stays within the action tolerance"
    if result.whole_range:
        return f"{takes} {holds} over the whole range of each listed sensor."
    return f"{takes} {holds} with every listed sensor off by up to {result.radius_at_least} times its scale."


def _facts(result: Tolerance) -> Iterator[Fact]:
    yield Fact("Reading", result.state)
    yield Fact("Action", str(result.action))
    if result.box is None:
        yield Fact("Holds", "not proved", " in any box")
    else:
        extent = " the scale of each sensor, all off at once" + ": over the whole range of each" * result.whole_range
        yield Fact("Holds", f"within {result.radius_at_least} ×", extent)
    if result.flip is None:
        yield Fact("Flips", "none", " was found")
    else:
        moved = ", ".join(f"{name} {result.flip['state'][name]:.7g}" for name in result.scale)
        outcome = actions.instead(result.action, result.flip["action"], result.action_tolerance)
        yield Fact("Flips", f"at {result.radius_at_most:.5g} ×", f" the scale: {moved}: {outcome}")


def _sensors(result: Tolerance) -> Table:
    ends = {name: inward(*pair) for name, pair in (result.box or {}).items()}

    def cells(name: str) -> list[Cell]:
        flip = None if result.flip is None else marked(reading(result.flip["state"][name]))
        return [strong(name), reading(result.state[name]), reading(result.scale[name]), *ends.get(name, ("", "")), flip]

    def line(name: str) -> str:
        return f"{name} {' to '.join(ends[name])} (±{result.radius_at_least * result.scale[name]:.5g})"

    headings, names = ("sensor", "reading", "scale", "proved from", "to", "at the flip"), list(result.scale)
    folded = None if ends else "The sensors"
    return Table(headings, names, cells, summary_rows=ALL, line=line, folded_under=folded)


def _bounds(result: Tolerance) -> Iterator[Block]:
    if result.box is not None:
        yield note("The box may reach past the domain's ranges.")
    if result.box is not None and result.radius_at_most is not None:
        rows = [
            Bar("proved to hold", result.radius_at_least, str(result.radius_at_least)),
            Bar("nearest flip found", result.radius_at_most, f"{result.radius_at_most:.5g}", "orange"),
        ]
        yield Figure("bounds", "In multiples of the scale. The true limit lies between the two.", bars(rows, 320))
