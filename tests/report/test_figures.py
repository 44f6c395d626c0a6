"""What is drawn, against the environment and plain enumeration."""

import itertools
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import stache_verify as sv
from stache_verify.report.figures.board import Board
from stache_verify.report.figures.slices import BinnedAxis, Slicer
from stache_verify.results.explanation import Members, Region
from stache_verify.space.cells import Frame
from stache_verify.space.factor import Factor
from stache_verify.space.space import Space
from tests.report.support import ODD, cell_size, figure, lines, squares, taxi_table


def test_taxis_walls_are_where_the_environment_stops_the_taxi(results):
    env = gymnasium.make("Taxi-v4").unwrapped
    walls = set()
    for row, col, (action, dx, dy) in itertools.product(range(5), range(5), [(2, 1, 0), (0, 0, 1)]):
        state = env.encode(row, col, 0, 1)
        if col + dx < 5 and row + dy < 5 and env.P[state][action][0][1] == state:
            walls.add(((col + dx, row + dy), (col + 1, row + 1)))
    assert len(walls) == 6
    for name, count in (("map", 1), ("region", 20)):
        drawn = figure(results("taxi"), name)
        cell, maps = cell_size(drawn, 5), lines(drawn, "fences")
        assert [{tuple((x / cell, y / cell) for x, y in wall) for wall in found} for found in maps] == [walls] * count


def test_the_maps_arrows_and_shading_are_the_policys(results):
    result, actions = results("taxi"), taxi_table(0).argmax(axis=1).reshape(5, 5, 5, 4)[:, :, 2, 1]
    drawn = figure(result, "map")
    cell, (arrows,) = cell_size(drawn, 5), lines(drawn, "arrows")
    found = {(int(a[0] // cell), int(a[1] // cell)): tuple(np.sign(np.subtract(b, a))) for a, b in arrows[::2]}
    moves = {0: (0, 1), 1: (0, -1), 2: (1, 0), 3: (-1, 0)}
    assert found == {(x, y): moves[action] for (y, x), action in np.ndenumerate(actions) if action in moves}
    members = result.context.domain.space.unrank(result.region.members.ranks).tolist()
    assert squares(*lines(drawn, "region"), cell) == {(x, y) for y, x, *rest in members if rest == [2, 1]}


def test_a_diff_marks_the_squares_that_changed(results):
    result = results("taxi diff")
    _, _, passenger, destination = result.context.seed
    old, new = (taxi_table(seed).argmax(axis=1).reshape(5, 5, 5, 4)[:, :, passenger, destination] for seed in (0, 1))
    drawn = figure(result, "maps")
    cell = cell_size(drawn, 5)
    assert squares(*lines(drawn, "changed"), cell) == {(x, y) for y, x in np.argwhere(old != new).tolist()}


def test_a_noisy_witness_shows_each_move_and_each_misreading(results):
    result = results("lake proof")
    trace, drawn = result.properties[1].witness.trace, figure(result, "witness-2")
    cell = cell_size(drawn, 4)

    def arrows(name):
        return [[{"row": y // cell, "col": x // cell} for x, y in shaft] for shaft in lines(drawn, name)[0][::2]]

    assert arrows("path") == [[a.state, b.state] for a, b in itertools.pairwise(trace)]
    assert arrows("misread") == [[step.state, step.seen] for step in trace if step.seen]
    assert squares(*lines(drawn, "hole"), cell) == {(1, 1), (3, 1), (3, 2), (0, 3)}


@st.composite
def regions(draw):
    sizes = draw(st.lists(st.integers(2, 5), min_size=1, max_size=3))
    sizes.insert(draw(st.integers(0, len(sizes))), draw(st.integers(2, 40)))
    kinds = [draw(st.sampled_from(["numerical", "categorical", "cyclic"])) for _ in sizes]
    factors = [Factor(f"f{i}", kind, size) for i, (kind, size) in enumerate(zip(kinds, sizes, strict=True))]
    padding = [Factor(f"p{i}", "numerical", 10**6) for i in range(draw(st.sampled_from([0, 4])))]  # ranks past 2^63
    space = Space([*factors, *padding])
    states = np.array([(*codes, *[7] * len(padding)) for codes in itertools.product(*map(range, sizes))])
    seed, ball = states[draw(st.integers(0, len(states) - 1))], draw(st.none() | st.integers(0, 25))
    chance = np.random.default_rng(draw(st.integers(0, 99))).random(len(states))
    inside = (chance < draw(st.sampled_from([0.05, 0.9]))) | (states == seed).all(axis=1)
    inside = inside if ball is None else space.distance(states, seed) <= ball
    ranks = space.rank(states[inside & (ball is None)])
    region = Region(int(inside.sum()), 0, False, Members(Frame(space, seed), ranks, ranks[:0], ball, (), 0), space.size)
    return region, seed, states, inside, draw(st.permutations(range(len(sizes))))


@given(regions(), st.integers(1, 4), st.integers(1, 4), st.integers(2, 12))
def test_slices_agree_with_enumeration(case, chosen, shown, bins):
    region, seed, states, inside, order = case
    slicer = Slicer(region, seed, states[:0], order[:chosen])
    columns = order[:chosen][:shown]
    axes = [slicer.axis(i, bins) for i in columns[:2]] + [slicer.facets(i, 3) for i in columns[2:]]
    cut, rest = slicer.cut(axes), np.delete(np.arange(len(seed)), columns)
    through_seed = (states[:, rest] == seed[rest]).all(axis=1)
    seen = np.zeros(len(states), bool)
    for index in np.ndindex(cut.inside.shape):
        here = through_seed.copy()
        for axis, i in zip(axes, index, strict=True):
            here &= (axis.starts[i] <= states[:, axis.column]) & (states[:, axis.column] <= axis.stops[i])
        assert (cut.inside[index], cut.touched[index]) == (inside[here].all(), inside[here].any())
        assert cut.seed[index] == (states[here] == seed).all(axis=1).any()
        seen |= here
    assert cut.seed.sum() == 1
    assert len(axes) > 2 or seen[inside & through_seed].all()  # no part of the plane's region is cropped


def test_ticks_are_round_and_in_their_places():
    board = Board(Figure(), (1, 1, 38), (4, 4), 1)
    board.label_factor(0, Factor.numerical("x", "-1.03", 2, "0.01"), BinnedAxis.binned(0, 0, 303, 8))
    *ticks, _name = board.figure.texts
    assert [tick.get_text() for tick in ticks] == ["-1", "0", "1", "2"]
    assert [tick.get_position()[0] / 4 for tick in ticks] == pytest.approx(
        [(code + 0.5) / 8 for code in (3, 103, 203, 303)]
    )


def test_a_larger_value_is_drawn_higher_and_further_right():
    domain = sv.Domain([Factor.numerical(name, 0, 3) for name in "xy"], actions=2)
    drawn = figure(sv.explain(lambda o: int(o[0] == 3 and o[1] >= 2), domain, [3, 2]), "region")
    assert squares(*lines(drawn, "region"), cell_size(drawn, 4)) == {(3, 0), (3, 1)}


@pytest.mark.parametrize("name", [None, "flips", "attribution", f"region:day,{ODD}"])
def test_an_svg_file_stands_alone(results, tmp_path, name):
    results("odd explanation").save_figure(tmp_path / "figure.SVG", name)
    root = ElementTree.parse(tmp_path / "figure.SVG").getroot()
    texts = [element.text for element in root.iter("{http://www.w3.org/2000/svg}text")]
    assert root.find("{http://www.w3.org/2000/svg}title").text.startswith("PROVED")
    assert not any("PROVED" in text for text in texts)
    assert any(text.startswith(ODD) for text in texts)


def test_a_caption_is_drawn_on_request(results, tmp_path):
    results("odd explanation").save_figure(tmp_path / "figure.svg", caption=True)
    assert any(e.text.startswith("PROVED") for e in ElementTree.parse(tmp_path / "figure.svg").iterfind(".//{*}text"))


def test_a_pdf_is_vector_art_and_the_same_each_time(results, tmp_path):
    for name in ("a.pdf", "b.PDF"):
        results("odd audit").save_figure(tmp_path / name)
    content = (tmp_path / "a.pdf").read_bytes()
    assert content.startswith(b"%PDF") and content == (tmp_path / "b.PDF").read_bytes()
    assert b"/Subtype /Image" not in content and b"/Type3" not in content


def test_a_png_shows_the_region_and_is_the_same_each_time(results, tmp_path):
    from matplotlib.image import imread

    for name in ("a.png", "b.png"):
        results("odd explanation").save_figure(tmp_path / name)
    pixels = (imread(tmp_path / "a.png")[..., :3] * 255).round()
    assert (pixels == (0xB5, 0xD3, 0xF7)).all(axis=2).mean() > 0.02
    assert (tmp_path / "a.png").read_bytes() == (tmp_path / "b.png").read_bytes()


@pytest.mark.parametrize(
    ("path", "name", "message"),
    [
        ("figure.jpg", None, r"\.svg or \.png"),
        ("figure.svg", "flip", "Did you mean 'flips'"),
        ("figure.svg", "region:row,row", "two factors"),
        ("figure.svg", "region:row,fuel", "no factor 'fuel'"),
    ],
)
def test_a_figure_that_cannot_be_saved_is_refused(results, tmp_path, path, name, message):
    with pytest.raises(sv.InputError, match=message):
        results("taxi").save_figure(tmp_path / path, name)
    assert not list(tmp_path.iterdir())


def test_a_result_without_figures_saves_its_verdict(results, tmp_path):
    unknown = results("unknown")
    replace(unknown, region=None, context=replace(unknown.context, flips=())).save_figure(tmp_path / "figure.svg")
    assert "UNKNOWN" in (tmp_path / "figure.svg").read_text(encoding="utf-8")


def test_the_command_refuses_an_ending_before_it_loads_anything(tmp_path):
    command = ["explain", "absent.zip", "--domain", "Taxi-v4", "--state", "0", "--figure", "figure.jpg"]
    done = subprocess.run(
        [Path(sys.executable).with_name("stache-verify"), *command], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 2
    assert b".svg or .png" in done.stderr
