"""Every bracket holds the number that plain enumeration finds, and the checker accepts it."""

import itertools
import json
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, check, diff, explain, prove
from stache_verify.space.slabs import Slabs
from tests.brackets.support import eager_brackets, layers, patchy, two_islands
from tests.outputs.support import KINDS, differ, domain_of, outputs_of
from tests.worlds import World, conditions, network_actions

SOME = settings(max_examples=settings().max_examples // 2)
FEW = settings(max_examples=settings().max_examples // 4)
seeds, budgets = st.integers(0, 9999), st.sampled_from([1, 40, 150])
PLAIN = {"attribution": False, "figures": False}


@st.composite
def grids(draw):
    sizes = list(draw(st.sampled_from([(30, 25), (12, 9, 7), (200,), (40, 3, 2, 3), (17, 1, 23)])))
    kinds = [draw(st.sampled_from(["numerical", "cyclic", "numerical", "categorical"])) for _ in sizes]
    world = World(kinds, sizes, *draw(st.just((None, lambda _: True)) | conditions(sizes)))
    assume(world.states)
    return world


def flood(world, keeps, seed, frozen=()):
    valid, region, front = set(world.states), {seed}, [seed]
    for state in front:
        for i, size in enumerate(world.sizes):
            codes = range(size) if world.kinds[i] == "categorical" else ((state[i] + step) % size for step in (-1, 1))
            for other in ((*state[:i], code, *state[i + 1 :]) for code in codes if i not in frozen):
                if other in valid and other not in region and world.distance(state, other) == 1 and keeps(other):
                    region.add(other)
                    front.append(other)
    return region


def accepted(result, policy):
    verdict = check(json.loads(json.dumps(result.certificate)), policy)
    assert verdict.status == "accepted", verdict.reason


def compare_region(world, result, region, gap):
    found, product = result.region, np.array(world.product)
    assert found.size <= len(region) <= found.size_at_most
    assert result.status == "proved" and (gap is None or found.size >= (1 - gap) * found.size_at_most)
    assert set(map(tuple, product[found.members.contains(product)].tolist())) <= region
    if (bracket := found.members.bracket) is None:
        return
    members = np.array(sorted(region))
    assert not bracket.outside.cover(members, members).any()
    ends = [bracket.limits[0], members.min(0), *bracket.reached, members.max(0), bracket.limits[1]]
    assert (np.diff(ends, axis=0) >= 0).all()
    for box in found.members.boxes:
        inside = set(itertools.product(*(range(first, last + 1) for ((first, last),) in box.runs)))
        assert inside <= region and len(inside) == box.size


@SOME
@given(grids(), seeds, budgets, st.sampled_from([None, None, 0.2, 0]), st.data())
def test_a_bracket_holds_the_size_of_the_region(world, seed, cells, gap, data):
    world.encoding = "one_hot" if seed % 7 == 0 else "vector"
    module = patchy(seed, world.sizes, one_hot=world.encoding == "one_hot")
    table, state = network_actions(module, world), data.draw(st.sampled_from(world.states))
    frozen = data.draw(st.sampled_from([(), (), (1,)])) if len(world.sizes) > 1 else ()
    with eager_brackets(cells):
        result = explain(module, world.domain, state, gap=gap, freeze=[f"f{i}" for i in frozen], **PLAIN)
    compare_region(world, result, flood(world, lambda other: table[other] == table[state], state, frozen), gap)
    accepted(result, module)


@FEW
@given(grids(), st.sampled_from(["controls", "heads"]), seeds, budgets, st.data())
def test_so_it_does_with_heads_and_controls(world, kind, seed, cells, data):
    module, state = patchy(seed, world.sizes, KINDS[kind][0]), data.draw(st.sampled_from(world.states))
    outputs, tolerance = outputs_of(module, world.states), 1.5 if kind == "controls" else None
    with eager_brackets(cells):
        result = explain(module, domain_of(world, kind), state, action_tolerance=tolerance, **PLAIN)
    region = flood(world, lambda other: not differ(kind, outputs[state], outputs[other], tolerance), state)
    compare_region(world, result, region, None)
    accepted(result, module)


@pytest.mark.parametrize(
    ("kind", "valid", "state", "size"),
    [
        ("numerical", None, (25, 50), 481),
        ("numerical", None, (0, 0), 101**2 - 2 * 481),
        ("numerical", "x != 30", (25, 50), 481 - 11**2),
        ("numerical", "x != 50", (0, 0), 50 * 101 - 481),
        ("cyclic", "x != 50", (0, 0), 100 * 101 - 2 * 481),
    ],
)
def test_islands_holes_and_walls(kind, valid, state, size):
    x = Factor.cyclic("x", range(101)) if kind == "cyclic" else Factor.numerical("x", 0, 100)
    domain = Domain([x, Factor.numerical("y", 0, 100)], "vector", actions=2, valid=valid)
    with eager_brackets():
        result = explain(two_islands(), domain, state, gap=0, **PLAIN)
    assert result.region.members.bracket is not None
    assert (result.region.size, result.region.size_at_most) == (size, size)


RULES = [
    ("action != 'a'", lambda s, y: np.argmax(y) != 0),
    ("action == 'b' or f0 < 4", lambda s, y: np.argmax(y) == 1 or s[0] < 4),
    ("score(0) - score(2) < 0.125 * f0", lambda s, y: y[0] - y[2] < Fraction(s[0], 8)),
]
PREMISES = [(None, None), ("f0 >= 3", lambda s: s[0] >= 3), ("f0 not in [1, 6]", lambda s: s[0] not in (1, 6))]


@SOME
@given(grids(), seeds, st.sampled_from(RULES), st.sampled_from(PREMISES), st.sampled_from([0.3, 0.05, 0]), st.data())
def test_a_bracket_holds_the_violating_share(world, seed, rule, premise, gap, data):
    module, reach = patchy(seed, world.sizes), data.draw(st.sampled_from([0, 0, 1]))
    outputs, scope = outputs_of(module, world.states), list(filter(premise[1], world.states))
    shifts = [0] if not reach else range(world.sizes[0]) if world.kinds[0] == "categorical" else [-1, 0, 1]

    def fails(true):
        seen = (((true[0] + shift) % world.sizes[0], *true[1:]) for shift in shifts)
        return any(not rule[1](true, outputs[s]) for s in seen if s in outputs and world.distance(s, true) <= reach)

    bad, black_box = set(filter(fails, scope)), not reach and seed % 5 == 0
    spec = [{"name": "p", "always": rule[0], "when": premise[0], "noise": reach, "freeze": world.names[1:] * reach}]
    with eager_brackets():
        result = prove(module, world.domain, spec, gap=gap, black_box=black_box)
    share = result.properties[0].violating_share
    assert share.at_least <= len(bad) / (len(scope) or 1) <= share.at_most
    assert share.at_most - share.at_least <= gap or (reach and share.reason)
    for condition in share.holds_where:
        assert not any(eval(condition, dict(zip(world.names, state, strict=True))) for state in bad)
    accepted(result, module)


@pytest.mark.parametrize(("tolerance", "share"), [({}, 0.125), ({"x": 0.1}, 0.18)])
def test_over_the_reals_it_is_a_share_of_volume(tolerance, share):
    """The second action where x + y > 1.5: a corner of the unit square, which a misreading of x makes wider."""
    module = layers(([[0, 0], [1, 1]], [1.5, 0]))
    domain = Domain([Factor.numerical(name, 0, 1, 0.25) for name in "xy"], actions=2)
    spec = [{"name": "p", "always": "action == 0", "over": "reals", "tolerance": tolerance}]
    result = prove(module, domain, spec, gap="0.1%")
    found = result.properties[0].violating_share
    assert found.at_least <= share <= found.at_most <= found.at_least + 0.001
    mended = [spec[0] | {"name": when, "when": when} for when in found.holds_where]
    assert prove(module, domain, mended).status == "proved"
    accepted(result, module)


@FEW
@given(grids(), seeds, budgets, st.sampled_from(["scores", "controls", "heads"]))
def test_a_bracket_holds_the_changed_states(world, seed, cells, kind):
    old, new = (patchy(seed, world.sizes, KINDS[kind][0]) for _ in "ab")
    new[2].bias.data += torch.linspace(-0.5, 0.5, KINDS[kind][0])
    new[2].weight.data *= 1.25
    before, after = (outputs_of(module, world.states) for module in (old, new))
    tolerance = 0.5 if kind == "controls" else None
    changed = sum(differ(kind, before[state], after[state], tolerance) for state in world.states)
    with eager_brackets(cells):
        result = diff(old, new, domain_of(world, kind), action_tolerance=tolerance)
    assert result.changed_at_least <= changed <= result.changed_at_most
    assert "cells" in result.certificate["proof"] or result.changed is not None or cells == 1
    accepted(result, (old, new))


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(-12, 12)), min_size=1, max_size=3), st.data())
def test_a_slab_is_counted_exactly(axes, data):
    lengths, spans = np.array(axes).T
    space = Domain([Factor.numerical(f"f{i}", 0, 9) for i in range(len(axes))]).space
    first, last = sorted(data.draw(st.integers(0, int(abs(spans).sum()))) for _ in "ab")
    slab = Slabs(space, 0 * lengths[None], lengths[None] - 1, spans[None], np.array([[[first, last]]]))
    states = np.array(list(itertools.product(*map(range, lengths))))
    levels = Counter((abs(spans) * np.where(spans > 0, states, lengths - 1 - states) // lengths).sum(1).tolist())
    assert slab.amounts()[0, 0] == slab.cover(states, states).sum() == sum(levels[n] for n in range(first, last + 1))


def test_one_cut_follows_a_plane_across_short_and_long_factors():
    """The action changes where 40 a + b passes 300.5, so 301 + 261 + ... + 61 states keep it."""
    domain = Domain([Factor.numerical("a", 0, 6), Factor.numerical("b", 0, 598)], actions=2)
    with eager_brackets():
        region = explain(layers(([[0, 0], [40, 1]], [300.5, 0])), domain, (0, 0), gap=0.03, **PLAIN).region
    assert region.members.bracket.cells == 1 and region.size <= 1267 <= region.size_at_most
