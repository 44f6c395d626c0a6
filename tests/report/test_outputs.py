"""What people are shown of controls and heads."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stache_verify as sv
from stache_verify import Domain, Factor
from stache_verify.report.figures.palette import LEVELS
from stache_verify.report.figures.shading import Shading
from stache_verify.results.policy_slice import PolicySlice
from tests.report.support import figure, figures, lines, parsed, squares, text_of

FACTORS = [Factor.numerical("x", 0, 4), Factor.numerical("y", 0, 4)]
MOTORS = Domain(FACTORS, controls=["left", "right"], valid="x + y < 8")
CAR = Domain(FACTORS, actions={"steer": ["west", "east"], "pedal": 3})


def motors(seen):
    return [seen[0] / 16, seen[1] - 2]


def covered(picture, name):
    """The states whose squares a shape of the first panel covers."""
    return {(x, 4 - y) for x, y in squares(lines(picture, name)[0], 330 / 5)}


@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=6))
def test_a_controls_colour_names_its_value(values):
    plane = PolicySlice(np.zeros(2, int), (0,), (1,), np.zeros((1, len(values)), int), 0, np.array([values]))
    shading = Shading.of(MOTORS, [plane])
    for value, level in zip(values, shading.classes(plane)[0], strict=True):
        assert shading.fills[level] in LEVELS
        assert abs(float(shading.names[level].replace("−", "-")) - value) <= 0.6 * shading.step


def test_an_explanation_names_and_maps_the_control_that_moves():
    result = sv.explain(motors, MOTORS, "2,2", action_tolerance=0.5)
    text = text_of(parsed(result))
    assert "takes left=0.125, right=0." in text and "a change in a control of more than 0.5" in text
    assert "right=-1 (-1)" in text and "right=1 (+1)" in text and "another action" not in text
    assert result.attribution.control == "right"
    assert "right over x and y" in figures(result)["policy"].caption
    assert covered(figure(result, "policy"), "action 8") == {(x, 4) for x in range(4)}
    assert "policy:x,y:left" in figures(result)


def test_a_diff_marks_only_what_passes_the_tolerance():
    def retrained(seen):
        return np.add(motors(seen), [0.25, 1 if seen[0] == 3 else 0.5])

    result = sv.diff(motors, retrained, MOTORS, action_tolerance=0.5)
    assert len(lines(figure(result, "maps"), "changed")[0]) == 5
    assert lines(figure(result, "maps:x,y:left"), "changed") == []


def test_each_head_has_its_own_map():
    result = sv.explain(lambda seen: [int(seen[0] > 2), int(seen[1]) // 2], CAR, "2,0")
    assert "steer=east" in text_of(parsed(result)) and "steer=east, pedal" not in text_of(parsed(result))
    assert covered(figure(result, "policy:x,y:steer"), "action 1") == {(x, y) for x in (3, 4) for y in range(5)}


def test_an_audits_frame_has_the_rows_and_columns_of_its_csv(tmp_path, monkeypatch):
    monkeypatch.setattr("stache_verify.report.exports.csv.BATCH", 7)
    result = sv.audit(lambda seen: [int(seen[0] > 2), 2], CAR)
    result.save_csv(tmp_path / "a.csv")
    header, *rows = csv.reader((tmp_path / "a.csv").read_text(encoding="utf-8-sig").splitlines())
    frame, written = result.to_frame(), dict(zip(header, zip(*rows, strict=True), strict=True))
    assert list(frame) == header and len(rows) > 7
    for name in ("x", "y", "steer", "pedal", "flips_to"):
        assert tuple(map(str, frame[name])) == written[name]
    assert frame["risk"].tolist() == pytest.approx(list(map(float, written["risk"])), rel=1e-5)


def test_an_audits_csv_has_a_column_for_each_control_or_head(tmp_path):
    def rows(result):
        result.save_csv(tmp_path / "a.csv")
        return list(csv.DictReader((tmp_path / "a.csv").read_text(encoding="utf-8-sig").splitlines()))

    result = sv.audit(motors, MOTORS, action_tolerance=0.5)
    assert "1 step from a change in a control of more than 0.5" in text_of(parsed(result))
    assert len(found := rows(result)) == 24 and "action" not in found[0]
    assert all([float(row["left"]), float(row["right"])] == motors([int(row["x"]), int(row["y"])]) for row in found)
    found = rows(sv.audit(lambda seen: [int(seen[0] > 2), 2], CAR))
    assert {(int(row["x"]) > 2, row["steer"], row["pedal"]) for row in found} == {(0, "west", "2"), (1, "east", "2")}
