"""The part of an audit under a tolerance that shows how far the controls or scores move: by which sensors, and when."""

from collections.abc import Iterator

import numpy as np

from stache_verify.kernel.reading import counted
from stache_verify.report.document import Block, Figure, PageOnly, Section
from stache_verify.report.figures.deviation import brackets_along, move_grid
from stache_verify.report.text import note
from stache_verify.report.views.deviation import deviation_table, found_text, proved_text
from stache_verify.results.deviation import Deviation, MoveBracket
from stache_verify.results.readable import number
from stache_verify.results.sensor_audit import SCORES, SensorAudit

_CAUSES, _DRAWN_SENSORS, _DRAWN_CONTROLS = 6, 64, 16


def moves_text(deviation: Deviation, rows: str) -> str:
    """The headline for controls without an action tolerance."""
    name = max(deviation.by_control, key=lambda name: deviation.by_control[name].at_least)
    found = f"In {rows}, sensor error can move {name} by {found_text(deviation.at_least)}"
    if deviation.at_most is None:
        return f"{found}, and no limit is proved."
    none = "no control" if len(deviation.by_control) > 1 else "never"
    return f"{found}, and {none} by more than {proved_text(deviation.at_most)}."


def moves_sections(result: SensorAudit, deviation: Deviation) -> Iterator[Block]:
    brackets: dict[str, MoveBracket] = deviation.by_control or {SCORES: deviation}
    what = "each control" if deviation.by_control else "the difference of two scores"
    drawn = sorted(brackets, key=lambda name: -brackets[name].at_least)[:_DRAWN_CONTROLS]
    drawn = [name for name in brackets if name in drawn]
    along_log = PageOnly(lambda: _along_log(result, list(brackets), drawn))
    yield Section(f"How far {what} can move", [*_summary(result, brackets), along_log])
    if len(brackets) > 1 and len(result.sensors) > 1:
        yield PageOnly(lambda: Section("Which sensor moves which control", _grid(result, drawn)))


def _summary(result: SensorAudit, brackets: dict[str, MoveBracket]) -> Iterator[Block]:
    """A table by control: bounds on its move, where in the log it moves most, and how far the main sensors move it."""
    table = result.context.table
    causes = {each.group: each.moves for each in result.groups} or {each.sensor: each.moves for each in result.sensors}
    shown = sorted(causes, key=lambda name: -max(causes[name].values()))[: _CAUSES if len(causes) > 1 else 0]
    largest = zip(table.log.lines[table.found.argmax(axis=0)], brackets.values(), strict=True)
    more = {f"found in {table.log.unit}": [f"{line:,}" if move.at_least else "" for line, move in largest]}
    more |= {cause: [number(causes[cause][name], 2) for name in brackets] for cause in shown}
    yield deviation_table(brackets, "", more)
    if shown:
        some = f" ({len(shown)} of {len(causes):,} are shown)" if len(shown) < len(causes) else ""
        yield note(f"The last columns are what was found with only those sensors off{some}.")
    if 0 < (bounded := np.isfinite(table.proved).all(axis=1)).sum() < result.rows:
        limit = proved_text(table.proved[bounded].max())
        yield note(f"No limit is proved in {counted(int((~bounded).sum()), 'row')}. In the others it is {limit}.")


def _along_log(result: SensorAudit, names: list[str], drawn: list[str]) -> Figure:
    table = result.context.table
    brackets = {name: (table.found[:, names.index(name)], table.proved[:, names.index(name)]) for name in drawn}
    caption = "The largest move in each row lies between what was found and the proved limit."
    if len(drawn) < len(names):
        caption += f" The {len(drawn)} of {len(names):,} controls that move most."
    draw = brackets_along(table.log.lines, table.log.unit, brackets, result.action_tolerance or {})
    return Figure("deviation", caption, draw)


def _grid(result: SensorAudit, controls: list[str]) -> Figure:
    by_name = {each.sensor: each for each in result.sensors[:_DRAWN_SENSORS]}
    sensors = [by_name[name] for name in result.context.domain.space.names if name in by_name]
    moves = np.array([[each.moves[name] for name in controls] for each in sensors])
    decimals = int(np.clip(1 - np.floor(np.log10(moves.max() or 1)), 0, 6))  # enough for 2 digits of the largest move
    texts = [[f"{move:.{decimals}f}" for move in row] for row in moves]
    caption = "The largest move in any row that was found with only one sensor off. Larger moves are shaded."
    if len(sensors) < len(result.sensors):
        caption += f" The first {len(sensors)} of {len(result.sensors):,} sensors."
    labels = [f"{each.sensor} ±{number(each.tolerance)}" for each in sensors]
    return Figure("moves", caption, move_grid(labels, controls, moves, texts))
