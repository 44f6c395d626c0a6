"""Policy maps where the domain is no grid world, against the policies' own tables."""

import io
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread
from scipy import ndimage

import stache_verify as sv
from stache_verify import Domain, Factor
from stache_verify.report.figures.board import DOT, Board
from stache_verify.report.figures.writer import file_bytes
from tests.report.support import figure, figures, lines, parsed, squares, text_of, written


def grid(*sizes, **options):
    return Domain([Factor.numerical(f"f{i}", 0, size - 1) for i, size in enumerate(sizes)], actions=3, **options)


def captions(result):
    return {name: found.caption for name, found in figures(result).items()}


@given(st.lists(st.sampled_from([2, 3, 5]), min_size=1, max_size=5), st.booleans(), st.integers(0, 1000))
def test_a_slice_holds_each_policys_action_in_each_valid_state(sizes, holes, seed):
    random = np.random.default_rng(seed)
    tables, state = random.integers(0, 3, (2, *sizes)), [0, *random.integers(0, sizes[1:]).tolist()]
    result = sv.diff(*tables.reshape(2, -1), grid(*sizes, valid="f0 != 1" if holes else None), state=state)
    assert len(result.context.slices) == {1: 1, 2: 1, 3: 3, 4: 6, 5: 6}[len(sizes)]
    expected = tables.copy()
    if holes:
        expected[:, 1] = -1
    for plane in result.context.slices:
        through = (slice(None) if column in plane.columns else code for column, code in enumerate(state))
        assert np.array_equal(plane.actions, expected[:, *through])


@pytest.mark.parametrize("policies", [1, 2])
def test_a_log_is_drawn_over_the_map(policies):
    tables, rows = np.random.default_rng(0).integers(0, 3, (2, 6 * 120)), [[0, 0], [0, 2], [5, 119], [0, 2]]
    options = {"domain": grid(6, 120), "states": rows}
    result = sv.audit(tables[0], **options) if policies == 1 else sv.diff(*tables, state=[0, 0], **options)
    visits = result.context.slices[0].visits
    assert (visits[0, 0], visits[5, 39], visits.sum()) == (3, 1, 4)
    assert list(map(len, lines(figure(result, "map" if policies == 1 else "maps"), "visits"))) == [2] * policies


def test_the_colours_and_the_hatching_are_the_policys():
    tables = np.random.default_rng(0).integers(0, 3, (2, 6, 6))
    drawn, cell = figure(sv.diff(*tables.reshape(2, -1), grid(6, 6)), "maps"), 330 / 6

    def from_the_bottom(mask):
        return {(x, 5 - y) for x, y in np.argwhere(mask).tolist()}

    for action in range(3):
        found = [squares(boxes, cell) for boxes in lines(drawn, f"action {action}")]
        assert found == [from_the_bottom(table == action) for table in tables]
    (slashes,) = lines(drawn, "changed")
    assert {(x // cell, y // cell) for (x, y), _ in slashes} == from_the_bottom(tables[0] != tables[1])


def test_a_fine_grid_is_sampled_through_the_state_and_says_so():
    table = np.zeros((101, 7), int)
    table[50] = 1
    result = sv.diff(np.zeros(707, int), table.ravel(), grid(101, 7))
    (plane,) = result.context.slices
    assert plane.seed.tolist() == [50, 3]  # the middle of the changed states, where the witness is the first
    assert np.argwhere(plane.actions[1].all(axis=1)).tolist() == [[50 // 3]]
    assert "one state out of 3 values of f0" in captions(result)["maps"]


def test_an_opaque_policy_is_drawn_over_the_factors_that_matter_with_few_queries():
    asked = []

    def policy(observation):
        asked.append(tuple(observation))
        return int(observation[2] + observation[5] > 1000)

    domain, rows = grid(*[1001] * 8), [[500, 500, 500, 500, 500, 500, 500, 500]]
    result = sv.diff(lambda observation: 1, policy, domain, states=rows)
    assert [plane.columns for plane in result.context.slices] == [(2, 5)]
    assert len(set(asked)) <= 2 * 16**2
    assert result.queries == 2


def test_an_audit_is_drawn_through_its_riskiest_state(tmp_path):
    table = np.fromfunction(lambda a, b, c: (b + c > 4).astype(int), (3, 5, 5))
    result = sv.audit(table.ravel(), grid(3, 5, 5))
    assert result.context.slices[0].seed.tolist() == list(result.brittle[0].worst[0].state.values())
    assert {name for name in captions(result) if "map" in name} == {"map", "map:f0,f1", "map:f0,f2"}
    assert captions(result)["map"].startswith("The policy over f1 and f2, with f0 ")
    result.save_figure(tmp_path / "map.svg", "map:f0,f2")
    assert "over f0 and f2" in (tmp_path / "map.svg").read_text()


def test_more_actions_than_colours_share_one_key():
    domain = Domain([Factor.numerical("level", 0, 8)], actions=9)
    assert "other actions" in written(sv.audit(np.arange(9), domain), "map")


def test_a_policy_that_works_only_in_the_scope_loses_only_the_maps():
    known = {(1.0, 2.0): 1}
    result = sv.diff(lambda o: 0, lambda o: known[tuple(o.tolist())], grid(1000, 1000), states=[[1, 2]])
    assert (result.changed, result.context.slices) == (1, ())
    assert "The maps are left out: they reach beyond the scope" in text_of(parsed(result))


def test_a_policy_found_not_deterministic_by_the_maps_is_refused():
    turns = itertools.cycle([0, 1])

    def policy(observation):
        return 1 if observation.tolist() == [1, 2] else next(turns)

    with pytest.raises(sv.InputError, match="not deterministic"):
        sv.diff(lambda o: 0, policy, grid(1000, 1000), states=[[1, 2]])


def test_the_maps_keep_to_the_query_limit():
    result = sv.diff(np.zeros(36, int), np.ones(36, int), grid(6, 6), states=[[1, 2]], max_queries=10)
    assert (result.changed, result.context.slices) == (1, ())
    assert "The maps are left out: the limit of 10 queries was reached." in result.notes


@pytest.mark.parametrize(("grace", "slices"), [(1000, 1), (0, 0)])
def test_after_the_time_limit_the_maps_get_only_their_grace(monkeypatch, grace, slices):
    monkeypatch.setattr("stache_verify.tasks.common.policy_slices._GRACE_SECONDS", grace)
    assert len(sv.diff(lambda o: 0, lambda o: 1, grid(6, 6), state=[1, 2], time=1e-9).context.slices) == slices


def test_a_png_shows_every_dot_of_a_state_that_is_not_valid():
    def draw(empty):
        board = Board(empty, (1, 1, 20), (9.13, 10), 1)
        board.stamp(board.centres(np.ones(board.shape, bool)), DOT, 1.6)

    assert ndimage.label(imread(io.BytesIO(file_bytes(draw, "png", "")))[..., 0] < 0.7)[1] == 20
