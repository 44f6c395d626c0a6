"""Properties, radii and diffs of controls, scores and heads, against plain enumeration in exact arithmetic."""

from collections import Counter
from fractions import Fraction
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, audit, check, diff, explain, prove
from stache_verify.engines.cover import method
from tests.outputs.support import KINDS, PLANE, action_of, differ, domain_of, outputs_of, policy_of, written
from tests.worlds import eager_bounds, network, worlds

SOME = settings(max_examples=settings().max_examples // 2)
FEW = settings(max_examples=settings().max_examples // 6)
kinds, seeds = st.sampled_from(list(KINDS)), st.integers(0, 999)
styles = st.sampled_from(["plain", "plain", "tied", "cancelling"])

# Each is a number that must be at most a threshold: of the outputs A and B, and of two factors X and Y.
NUMBERS = [
    ("A", lambda a, b, x, y: a),
    ("-A", lambda a, b, x, y: -a),
    ("B - A", lambda a, b, x, y: b - a),
    ("0.5 * X - 2 * (A - 0.25 * Y)", lambda a, b, x, y: Fraction(x) / 2 - 2 * a + Fraction(y) / 2),
    ("abs(A + 0.25 * X)", lambda a, b, x, y: abs(a + Fraction(x) / 4)),
    ("min(A, B, X) - max(B, 0)", lambda a, b, x, y: min(a, b, x) - max(b, 0)),
    ("A + 0.125 * X * Y", lambda a, b, x, y: a + Fraction(x * y) / 8),
    ("(A if X > 1 else -B) + abs(Y - 1)", lambda a, b, x, y: (a if x > 1 else -b) + abs(y - 1)),
    ("(A > B) + (X if B <= 0 else A)", lambda a, b, x, y: (a > b) + (x if b <= 0 else a)),
]
RELATIONS = {"<=": Fraction.__le__, "<": Fraction.__lt__, "!=": Fraction.__ne__}
PREMISES = {
    "controls": [("v < 0.5 or f0 == 1", lambda s, y: y[1] < 0.5 or s[0] == 1)],
    "scores": [("action != 1", lambda s, y: np.argmax(y) != 1)],
    "heads": [
        ("steer != 'left' or gear == 1", lambda s, y: np.argmax(y[2:]) != 0 or y[1] > y[0]),
        ("steer + f0 >= 2", lambda s, y: np.argmax(y[2:]) + s[0] >= 2),
    ],
}
NAMES = {"controls": ("u", "v"), "scores": ("score(0)", "score(1)"), "heads": ("score('low')", "score(gear, 1)")}


def spelled(text, kind, x, y):
    return text.replace("A", NAMES[kind][0]).replace("B", NAMES[kind][1]).replace("X", x).replace("Y", y)


@SOME
@given(worlds(most_size=9, most_states=120), kinds, seeds, styles, st.data())
def test_a_property_fails_in_just_the_states_that_enumeration_finds(world, kind, seed, style, data):
    module = policy_of(world, kind, seed, style)
    outputs, (text, number) = outputs_of(module, world.states), data.draw(st.sampled_from(NUMBERS))
    values = sorted(Fraction(number(*outputs[s][:2], s[0], s[-1])) for s in world.states)
    limit = values[data.draw(st.sampled_from([-1, len(values) * 9 // 10]))] + data.draw(st.sampled_from([0, 0, 1]))
    relation = data.draw(st.sampled_from(list(RELATIONS)))
    when, premise = data.draw(
        st.sampled_from([(None, lambda s, y: True), ("f0 >= 2", lambda s, y: s[0] >= 2), *PREMISES[kind]])
    )
    noise = data.draw(st.sampled_from([0, 0, 1, 2]))
    always = f"{spelled(text, kind, 'f0', world.names[-1])} {relation} {written(limit)}"
    black_box = data.draw(st.sampled_from([False, False, False, True]))

    def fails(true, seen):
        y = outputs[seen]
        return premise(true, y) and not RELATIONS[relation](Fraction(number(*y[:2], true[0], true[-1])), limit)

    near = {s: [o for o in world.states if world.distance(s, o) <= noise] if noise else [s] for s in world.states}
    spec = [{"name": "p", "always": always, "when": when, "noise": noise}]
    with eager_bounds():
        result = prove(module, domain_of(world, kind), spec, black_box=black_box)
    (verdict,) = result.properties
    assert verdict.violations == sum(any(fails(s, seen) for seen in near[s]) for s in world.states)
    if verdict.witness:
        true, seen = (tuple(s.values()) for s in (verdict.witness.state, verdict.witness.seen or verdict.witness.state))
        assert fails(true, seen) and verdict.witness.action == action_of(kind, outputs[seen])
    assert check(result, module).status == "accepted"


@FEW
@given(
    st.sampled_from(["controls", "scores"]),
    seeds,
    st.sampled_from(NUMBERS[:8]),
    st.sampled_from([-0.1, 0.1]),
    st.booleans(),
)
def test_over_the_reals_a_threshold_past_the_sampled_extreme_is_proved(kind, seed, formula, room, misread):
    module, (text, number) = network(seed, 2, "Tanh", outputs=KINDS[kind][0]), formula
    error = 0.125 if misread else 0
    trues = [(x / 16, y / 16) for x in range(-8, 17) for y in range(-16, 17, 2)]
    pairs = [((x, y), (x + off, y)) for x, y in trues for off in {-error, 0, error}]
    outputs = outputs_of(module, {seen for _, seen in pairs})
    most = max(number(*outputs[seen][:2], *map(Fraction, true)) for true, seen in pairs)
    spec = {"name": "p", "when": "x >= -0.5", "over": "reals", "tolerance": {"x": error}}
    spec["always"] = f"{spelled(text, kind, 'x', 'y')} <= {float(most) + room:.4f}"
    result = prove(module, Domain(PLANE, **KINDS[kind][1]), [spec])
    assert result.status == ("proved" if room > 0 else "violated")
    assert check(result, module).status == "accepted"


@FEW
@given(worlds(most_size=9, most_states=120), st.sampled_from(["controls", "heads"]), seeds, styles, st.data())
def test_radius_counterfactuals_and_region(world, kind, seed, style, data):
    module = policy_of(world, kind, seed, style)
    outputs, state = outputs_of(module, world.states), data.draw(st.sampled_from(world.states))
    other, options = outputs[data.draw(st.sampled_from(world.states))], {}
    tolerance = abs(other[0] - outputs[state][0])  # which that state meets exactly
    changed = same = [s for s in world.states if differ(kind, outputs[state], outputs[s], tolerance)]
    if kind == "controls":
        options["action_tolerance"] = tolerance
    elif changed and data.draw(st.booleans()):
        options["target"] = action_of(kind, outputs[changed[-1]])
        changed = [s for s in changed if action_of(kind, outputs[s]) == options["target"]]
    radius = min((world.distance(s, state) for s in changed), default=None)
    region = [state]
    for inside in region:
        region += [s for s in world.states if s not in region and s not in same and world.distance(s, inside) == 1]
    with eager_bounds():
        result = explain(module, domain_of(world, kind), state, attribution=False, figures=False, **options)
    minimal = [(s, action_of(kind, outputs[s])) for s in changed if world.distance(s, state) == radius]
    assert (result.radius, result.region.size, result.cross_check) == (radius, len(region), "agreed")
    assert [(tuple(found.state.values()), found.action) for found in result.counterfactuals] == minimal
    assert check(result, module).status == check(result, module, retrained=True).status == "accepted"


@FEW
@given(worlds(most_size=12, most_states=150), st.sampled_from(["controls", "heads"]), seeds, st.data())
def test_a_diff_counts_the_changes(world, kind, seed, data):
    old, new = (policy_of(world, kind, seed + 6 * step) for step in (0, data.draw(st.integers(1, 3))))
    before, after = outputs_of(old, world.states), outputs_of(new, world.states)
    state = data.draw(st.sampled_from(world.states))
    tolerance = abs(before[state][1] - after[state][1]) * data.draw(st.sampled_from([0, 1, 1, 4]))
    options = {"action_tolerance": tolerance} if kind == "controls" else {}
    with eager_bounds(), mock.patch.object(method, "QUERIED_COMPARISON", 0):
        result = diff(old, new, domain_of(world, kind), figures=False, **options)
    assert result.changed == sum(differ(kind, before[s], after[s], tolerance) for s in world.states)
    assert check(result, (old, new)).status == "accepted"


@FEW
@given(
    worlds(most_size=9, most_states=80), st.sampled_from(["controls", "controls", "heads"]), seeds, styles, st.data()
)
def test_an_audit_gives_every_state_its_radius(world, kind, seed, style, data):
    module = policy_of(world, kind, seed, style)
    outputs, (a, b) = outputs_of(module, world.states), (data.draw(st.sampled_from(world.states)) for _ in "ab")
    tolerance, frozen = abs(outputs[a][0] - outputs[b][0]), data.draw(st.sampled_from([None, None, "f0"]))
    radii, moved = Counter(), Counter()
    for state in world.states:
        free = [s for s in world.states if not frozen or s[0] == state[0]]
        changed = [s for s in free if differ(kind, outputs[state], outputs[s], tolerance)]
        radii[radius := min((world.distance(s, state) for s in changed), default=None)] += 1
        minimal = [s for s in changed if world.distance(s, state) == radius]
        moved.update(name for i, name in enumerate(world.names) if any(s[i] != state[i] for s in minimal))
    options = {"action_tolerance": tolerance} if kind == "controls" else {}
    result = audit(module, domain_of(world, kind), freeze=frozen, figures=False, **options)
    assert result.radius_histogram == radii and (result.regions is None) == (kind == "controls")
    assert {found.factor: found.states for found in result.factors if found.states} == moved
