"""Observations with real expressions and shapes: against plain Python, and their bounds against enumeration."""

import itertools
import json
import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, InputError, check, explain, load_domain, prove
from stache_verify.domains.description import rebuild_domain
from stache_verify.kernel.language.real_parser import RealParser
from stache_verify.kernel.language.source import BadExpression
from stache_verify.kernel.network import operations
from stache_verify.kernel.network.bounds import output_ranges
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.network.wiring import wire
from tests.worlds import ACTIONS, World, by_definition, eager_bounds, network, stated

PLAIN = {name: getattr(math, name) for name in ("sin", "cos", "tanh", "exp", "sqrt", "pi")}
PLAIN["clip"] = lambda value, least, most: min(max(value, least), most)
FORMS = [
    "{} + {}", "{} - {}", "{} * {}", "{} / 3", "{} / (2 + abs({}))", "-{}", "{} ** 2", "{} ** 3", "(9 + {} ** 2) ** -1",
    "sin({})", "cos({} * pi / 4)", "tanh({})", "exp(-abs({}))", "sqrt(1 + {} ** 2)", "min({}, {})", "max({}, {}, 1)",
    "clip({}, -1, 2.5)", "clip({}, {}, {})", "({} + 1e17) - 1e17", "{} if f0 > 2 else {}",
    "{} * (not 1 <= f1 < 4 or f0 in [0, 3])",
]  # fmt: skip
ITEMS = st.recursive(
    st.sampled_from(["f0", "f1", "f0", "f1", "0.5", "2"]),
    lambda inner: st.builds(lambda form, *parts: f"({form.format(*parts)})", st.sampled_from(FORMS), *[inner] * 3),
    max_leaves=9,
)
QUICK = {"region": False, "attribution": False, "cross_check": False}
POSE = [Factor.numerical("angle", -3.1, 3.1, 0.002), Factor.numerical("spin", -8, 8, 0.01)]
POSE_ITEMS = ["cos(angle)", "sin(angle)", "spin / 8"]


def observed(items, state):
    return [float(eval(item, PLAIN, {"f0": float(state[0]), "f1": float(state[1])})) for item in items]


def identity(width):
    return Network(Node(width).then(operations.Affine(np.eye(width), np.zeros(width), exact=True)))


@settings(max_examples=60)
@given(st.lists(ITEMS, min_size=1, max_size=4))
def test_items_are_what_python_computes_and_the_kernel_encloses_them(items):
    domain = Domain([Factor.numerical("f0", -2, 4, 0.5), Factor.categorical("f1", [3, -1.25, 0])], items=items)
    states = np.array(list(itertools.product(range(13), range(3))))
    expected = np.array([observed(items, values) for values in domain.space.floats(states)])
    assume(np.abs(expected).max() < 1e6)
    seen = domain.encoders["vector"].encode(states)
    assert seen.dtype == np.float32 and np.allclose(seen, expected, rtol=1e-6, atol=1e-9)
    low, high = output_ranges(wire(identity(len(items)), domain.encoders["vector"], domain.space), states)
    assert ((low <= seen) & (seen <= high)).all()
    assert "1e17" in "".join(items) or (high - low <= 0.05 * (1 + np.abs(seen))).all()


@settings(max_examples=10)
@given(st.lists(ITEMS, min_size=2, max_size=3), st.integers(0, 9999), st.sampled_from(["ReLU", "Tanh"]), st.data())
def test_bounded_answers_through_expressions_are_the_true_ones(items, seed, activation, data):
    world = World(["numerical", data.draw(st.sampled_from(["numerical", "cyclic"]))], [14, 9], None, lambda _: True)
    domain = Domain(world.domain.space.factors, items=items, actions=ACTIONS)
    module, rows = network(seed, len(items), activation), [observed(items, state) for state in world.product]
    assume(np.abs(rows).max() < 1e6)
    with torch.no_grad():
        table = np.reshape([int(module(torch.tensor([row])).argmax()) for row in rows], world.sizes)
    state, barred = data.draw(st.sampled_from(world.states)), data.draw(st.integers(0, 2))
    with eager_bounds():
        explained = explain(module, domain, state, **QUICK)
        proof = prove(module, domain, [{"name": "p", "always": f"action != {barred}"}], cross_check=False)
    expected = by_definition(world, table, state) | {"region": None}
    assert stated(explained, expected) == expected
    assert proof.properties[0].violations == (table == barred).sum()
    assert check(explained, module).status == check(proof, module).status == "accepted"


def upright():
    """Action 1 where cos(angle) > 0.5 + spin / 80."""
    module = torch.nn.Sequential(torch.nn.Linear(3, 2))
    module.load_state_dict({"0.weight": torch.tensor([[0, 0, 0.1], [1, 0, 0]]), "0.bias": torch.tensor([0.5, 0])})
    return module


def near_the_top(limit, over="reals"):
    return {"name": f"within {limit}", "when": f"abs(angle) <= {limit}", "always": "action == 1", "over": over}


def test_over_the_reals_a_witness_is_a_real_pose():
    domain = Domain(POSE, items=POSE_ITEMS, actions=2)
    result = prove(upright(), domain, [near_the_top(0.927), near_the_top(0.928)])  # arccos(0.6) is 0.92730
    assert [found.status for found in result.properties] == ["proved", "violated"]
    pose = result.to_dict()["properties"][1]["witness"]["state"]
    assert math.cos(pose["angle"]) <= 0.5 + pose["spin"] / 80 + 1e-6
    assert check(json.loads(json.dumps(result.certificate)), upright()).status == "accepted"


def test_the_kernel_notices_when_the_observations_nodes_are_not_what_runs(monkeypatch):
    result = prove(upright(), Domain(POSE, items=POSE_ITEMS, actions=2), [near_the_top(0.9)])
    assert check(result, upright()).proved

    def with_other_nodes(network, encoder, space):
        other = Domain(POSE, items=["cos(angle / 2)", *POSE_ITEMS[1:]]).encoders["vector"]
        return wire(network, other, space)

    monkeypatch.setattr("stache_verify.policies.oracle.oracle.wire", with_other_nodes)
    verdict = check(result, upright())
    assert verdict.status == "rejected" and "does not run as its weights say" in verdict.reason


def test_a_certificate_holds_expressions_and_shape_and_a_changed_one_is_rejected():
    domain = Domain(POSE, items=[*POSE_ITEMS, "spin", 1, "-pi"], shape=(2, 3))
    described = domain.describe()
    assert described["observation"]["items"][2:5] == [{"expression": "spin / 8"}, "spin", {"constant": "1"}]
    again = rebuild_domain(described)
    assert again.describe() == described
    assert np.array_equal(
        again.encoders["vector"].encode(np.array([[1550, 1600]])), np.float32([[[1, 0, 1], [8, 1, -np.pi]]])
    )
    certificate = prove(upright(), Domain(POSE, items=POSE_ITEMS, actions=2), [near_the_top(0.9)]).certificate
    certificate["domain"]["observation"]["items"][0] = {"expression": "cos(2 * angle)"}
    assert check(certificate, upright()).status == "rejected"


def test_a_shape_gives_the_same_answer_with_bounds(tmp_path):
    factors = "".join(f'[[factor]]\nname = "{name}"\ntype = "numerical"\nlow = 0\nhigh = 30\n' for name in "abcd")
    (tmp_path / "d.toml").write_text(f"{factors}[observation]\nshape = [2, 2]\n")
    flat, shaped = network(4, 4), load_domain(tmp_path / "d.toml")
    with eager_bounds():
        result = explain(torch.nn.Sequential(torch.nn.Flatten(), *flat), shaped, "9,9,9,9", **QUICK)
    plain = explain(flat, Domain(shaped.space.factors), "9,9,9,9", black_box=True, **QUICK)
    assert result.certificate["claim"] == plain.certificate["claim"] and result.context.cells["bounded"]
    board = Domain([Factor.numerical("row", 0, 1), Factor.numerical("col", 0, 2)], "one_hot_index", shape=[2, 3])
    assert board.encoders["one_hot_index"].encode(np.array([[1, 0]])).tolist() == [[[0, 0, 0], [1, 0, 0]]]


def test_labels_compare_by_name_and_a_factors_name_comes_first():
    factors = [Factor.categorical("a", ["x", "y"]), Factor.categorical("b", ["y", "z"]), Factor.numerical("a-b", 7, 7)]
    items = ["a == b", "b != 'y'", "a-b", "10 * same", "a - b"]
    encoder = Domain(factors, items=items, shorthands={"same": "a == b"}).encoders["vector"]
    assert encoder.encode(np.array([[1, 0, 0], [1, 1, 0]])).tolist() == [[1, 0, 7, 10, 1], [0, 1, 7, 0, 0]]


def test_a_condition_on_several_factors_is_queried_and_says_so_over_the_reals():
    domain = Domain(POSE, items=["angle > spin", "spin", "spin"], actions=2)
    assert explain(upright(), domain, "0.1,0", **QUICK).radius == 10
    with pytest.raises(InputError, match="a condition in the observation"):
        prove(upright(), domain, [near_the_top(0.9)])


def test_the_state_behind_expressions_is_read_from_the_environment():
    factors = [Factor.numerical("position", -1.2, 0.6, 0.1), Factor.numerical("velocity", -0.07, 0.07, 0.01)]
    domain = Domain(factors, items=["position * 1", "velocity / 1"], env="MountainCar-v0")
    observation = (env := domain.make_env()).reset(seed=0)[0]
    assert domain.values_of(env, observation).tolist() == list(env.unwrapped.state)
    with pytest.raises(InputError, match="read_state"):
        Domain(factors, items=["position / 2", "velocity"], env="MountainCar-v0").values_of(env, observation)


def test_an_operand_that_is_used_twice_is_read_once():
    item = "(" * 80 + "spin" + " in [1, 2])" * 80
    assert Domain(POSE, items=[item]).encoders["vector"].encode_between(np.array([[0, 2], [0, 3]])).tolist() == [
        [1],
        [0],
    ]


def test_lets_and_the_action_as_a_plant_uses_them():
    parser = RealParser(["x", "action"], labels={"action": ["left", "right"]})
    parser.let("push", "1 if action == 'right' else -1", "push")
    parser.let("unused", "exp(x)", "unused")
    formulas = parser.formulas([parser.number("x + push / 4", "x"), parser.condition("x + push >= 1", "ends")])
    assert formulas.evaluate(np.array([[0.5, 0], [0.5, 1]])).tolist() == [[0.25, 0], [0.75, 1]]
    assert "exp" not in [term.operation for term in formulas.terms]
    with pytest.raises(BadExpression, match="taken already"):
        parser.let("x", "1", "x")


@pytest.mark.parametrize(
    ("declared", "says"),
    [
        ({"items": ["cos(angel)"]}, "'angel' is not a factor.*angle"),
        ({"items": ["angle ** 0.5"]}, "whole number"),
        ({"items": ["angle ** spin"]}, "whole number"),
        ({"items": ["angle ^ 2"]}, "not allowed"),
        ({"items": ["np.cos(angle)"]}, "not allowed"),
        ({"items": ["clip(angle, 1)"]}, r"clip\(x, -1, 1\)"),
        ({"items": ["angle / 0"]}, "divides by zero"),
        ({"items": ["1 if angle else 0"]}, "condition belongs"),
        ({"items": ["-" * 200 + "angle"]}, "nests past"),
        ({"items": [["angle"], ["spin"]]}, "give `shape`"),
        ({"shape": [3]}, "product is 2"),
        ({"shape": [-1, -2]}, "positive whole"),
        ({"shape": 2}, "positive whole"),
        ({"encoder": "index", "shape": [1]}, "takes no `shape`"),
    ],
)
def test_refusals(declared, says):
    with pytest.raises(InputError, match=says):
        Domain(POSE, **declared)


def test_an_item_without_a_value_is_refused_where_it_has_none_and_never_proved():
    domain = Domain(POSE, items=["2 + sqrt(angle)", 0, 0], actions=2)
    with pytest.raises(InputError, match=r"sqrt\(angle\)' has no finite float32 value at angle=-"):
        prove(upright(), domain, [near_the_top(0.9, "valid")])
