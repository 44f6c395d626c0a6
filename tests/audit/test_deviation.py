"""An audit's deviation against sampling and enumeration, the kernel against forged trees, the gate, and the inputs."""

import csv
import itertools
import json
from dataclasses import replace
from fractions import Fraction
from unittest.mock import patch
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stache_verify import Domain, Factor, InputError, audit, check, explain, prove, simulate
from stache_verify.checker.adapter import own_world
from stache_verify.cli.main import run
from stache_verify.domains.drafting import known
from stache_verify.domains.drafting.draft import from_spaces
from stache_verify.domains.drafting.text import domain_of
from stache_verify.engines.misreadings.pieces import Pieces
from stache_verify.kernel import Rejected, RuntimeMismatch
from stache_verify.kernel.kinds.misreadings import PIECES, MisreadRows
from stache_verify.kernel.network.enclosure import Choices
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.space import Space
from stache_verify.space.tolerances import read_tolerance, sensors_of_readings
from stache_verify.tables.logs import read_log
from stache_verify.tasks.common.inputs import prepare
from tests.audit.test_tolerance import FACTORS, PLANE, SLOPE, SPIKE, every_reading, linear

MOTORS = Domain(FACTORS[:2], controls=["a", "b"])
# What the policy returns, and the columns of each head. Thirteen scores are too many to bound in pairs.
KINDS = {
    "controls": ({"controls": list("abc")}, [slice(3)]),
    "actions": ({"actions": 3}, [slice(3)]),
    "heads": ({"actions": {"a": 2, "b": 3}}, [slice(2), slice(2, 5)]),
    "many": ({"actions": 13}, [slice(13)]),
}


def outputs(network, readings):
    return network(torch.tensor(readings, dtype=torch.float32)).numpy().astype(float)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=4)
@given(st.integers(0, 2**20), st.booleans())
def test_every_bracket_holds_the_sampled_or_enumerated_extreme(kind, seed, enumerated):
    random, (returns, heads) = np.random.default_rng(seed), KINDS[kind]
    sizes, bend = (3, 6, 6, heads[-1].stop), (torch.nn.Tanh, torch.nn.ReLU, torch.nn.SiLU)[seed % 3]
    layers = [linear(random.normal(size=(m, n)), random.normal(size=m) / 3) for n, m in itertools.pairwise(sizes)]
    ending = [torch.nn.Hardtanh(-2, 2)] * (kind == "controls")
    network = torch.nn.Sequential(layers[0], bend(), layers[1], bend(), layers[2], *ending).requires_grad_(False)
    rows = np.column_stack((random.uniform(-1, 1, (4, 2)), random.choice([1, 3, 5, 7], 4)))
    spread = np.linspace(-0.2, 0.2, 41) if not enumerated else [0]
    tolerance = {"gear": 4} if enumerated else {"x": 0.2, "y": 0.2}
    result = audit(network, Domain(FACTORS, **returns), states=rows, tolerance=tolerance)

    dense = rows[:, None] + np.array([*itertools.product(spread, spread, range(-4, 5, 2) if enumerated else [0])])
    dense[:, :, 2] = dense[:, :, 2].clip(1, 7)
    changes = outputs(network, dense) - outputs(network, rows)[:, None]
    if kind == "controls":
        extremes = np.abs(changes).max(axis=1)
    else:
        extremes = np.max([np.ptp(changes[..., head], axis=2).max(axis=1) for head in heads], axis=0)[:, None]
    table, deviation = result.context.table, result.deviation
    assert (extremes <= table.proved).all() and (table.found <= table.proved).all()
    assert (table.found <= extremes + (1e-4 if enumerated else 0.02 * extremes.max() + 1e-4)).all()
    assert 0.95 * extremes.max() - 1e-4 <= deviation.at_least
    assert extremes.max() <= deviation.at_most <= (2.1 if kind == "many" else 1.05) * extremes.max() + 1e-2
    assert [move.at_most for move in deviation.by_control.values()] == table.proved.max(axis=0).tolist() * (
        kind == "controls"
    )


def kernel(policy, rows, domain=MOTORS, actions=None):
    subject = prepare([policy], domain, {}, on_grid=False)
    actions = np.zeros(len(rows), np.int64) if actions is None else np.array(actions)
    sensors = sensors_of_readings(subject.space, {0: Fraction(1, 10)})
    return MisreadRows(own_world(subject), sensors, (), np.array(rows), actions)


@settings(max_examples=10)
@given(st.lists(st.integers(0, PIECES - 2), max_size=4, unique=True), st.integers(0, 1), st.integers(0, 2))
def test_no_tree_or_claimed_action_gets_a_bound_below_the_true_move(cuts, action, backward):
    """From 0.47, |x - 0.5| rises by at most 0.1, at x = 0.37."""
    tree = [entry for cut in sorted(cuts) for entry in (["split", 0, cut], ["bounded"])] + [["bounded"]]
    for rows in (kernel(SPIKE, [[0.47, 0]]), kernel(SPIKE, [[0.47, 0]], PLANE, [action])):
        proved, stable = rows.confirm(tree, every_reading, Choices(backward))
        assert 0.1 <= proved[0, 0] < 0.21 and not stable.any()


@pytest.mark.parametrize("bend", [torch.nn.Tanh, torch.nn.ReLU, torch.nn.SiLU])
@pytest.mark.parametrize("claimed", [0, 1])
def test_the_forward_pass_alone_bounds_every_move_and_keeps_no_wrong_action(bend, claimed):
    random, moves = np.random.default_rng(0), np.linspace([-0.1, 0], [0.1, 0], 201)
    first, second = (linear(3 * random.normal(size=shape), random.normal(size=shape[0])) for shape in ((6, 2), (2, 6)))
    network, rows = torch.nn.Sequential(first, bend(), second).requires_grad_(False), random.uniform(-1, 1, (200, 2))
    proved, stable = kernel(network, rows, PLANE, [claimed] * 200).confirm_unsplit(every_reading, None)
    scores = outputs(network, rows[:, None] + moves)
    leads = scores[..., claimed] - scores[..., 1 - claimed]
    assert (np.abs(leads - leads[:, [100]]).max(axis=1) <= proved[:, 0]).all() and np.isfinite(proved).all()
    assert (leads[stable] > 0).all() and stable[leads.min(axis=1) > 2 * proved[:, 0]].all()


def test_the_kernel_bounds_no_row_with_a_part_left_out():
    rows, leaf, halve = kernel(SPIKE, [[0.47, 0]] * 2), ["bounded"], ["split", 0, PIECES // 2]
    for forged in (["open"], ["outside"], ["bounded", 0.0]):
        proved = rows.confirm([halve, forged, leaf, leaf], every_reading)[0]
        assert np.isinf(proved[0]).all() and np.isfinite(proved[1]).all()
    for tree in ([leaf], [halve, leaf, leaf], [["split", 0, PIECES - 1], leaf, leaf, leaf], [leaf] * 3):
        with pytest.raises(Rejected):
            rows.confirm(tree, every_reading)


def test_a_graph_that_moves_less_than_the_runtime_is_caught():
    rows = kernel(SLOPE, [[0.3, 0]])
    rows.graph = replace(rows.graph, matrix=rows.graph.matrix / 2)
    with pytest.raises(RuntimeMismatch):
        rows.confirm([["bounded"]], every_reading)
    understated = patch.object(MisreadRows, "confirm_unsplit", lambda *_: (np.full((1, 2), 0.05), np.zeros(1, bool)))
    with understated, pytest.raises(PolicyError, match="passes its bounds"):
        audit(SLOPE, MOTORS, states=[[0.3, 0]], tolerance="x=0.1")


def test_a_search_that_is_content_with_any_bound_proves_nothing_false():
    with patch.object(Pieces, "search", lambda self: None), patch.object(Pieces, "cover", lambda self: [["bounded"]]):
        assert audit(SPIKE, MOTORS, states=[[0.47, 0]], tolerance="x=0.1").deviation.at_most >= 0.1


def test_a_black_box_has_only_the_found_end():
    result = audit(lambda o: [2 * o[0], 0.0], MOTORS, states=[[0.3, 0]], tolerance="x=0.1")
    assert (result.status, result.deviation.at_most) == ("unknown", None) and "no limit is proved" in str(result)
    assert result.deviation.at_least == pytest.approx(0.2, abs=1e-6)
    assert audit(lambda o: 0, PLANE, states=[[0.3, 0]], tolerance="x=0.1").deviation is None


JOINTS = Domain(
    [Factor.numerical(name, -1, 1, real=True) for name in ("joint_0", "joint_1", "tilt")], controls=["a", "b"]
)
BENT = torch.nn.Sequential(linear([[1, 2, 0], [0, 0, 4]], [0, 0]), torch.nn.ReLU()).requires_grad_(False)


def test_sensors_groups_findings_and_tables(tmp_path):
    rows = [[-0.5, 0, -0.5], [0.5, 0, 0.5], [0, 0, -0.05], [-0.9, -0.9, -0.9]]
    result = audit(BENT, JOINTS, states=rows, tolerance="*=0.1")
    assert (result.status, result.tolerance, result.periods) == ("proved", None, ())
    assert [(run.place.line, round(run.cost, 5)) for run in result.findings] == [(2, 0.4), (3, 0.3)]
    moves = {each.sensor: each.moves for each in result.sensors} | {each.group: each.moves for each in result.groups}
    expected = {"tilt": (0, 0.4), "joint_1": (0.2, 0), "joint_0": (0.1, 0), "joint_*": (0.3, 0)}
    assert {name: tuple(round(move, 5) for move in own.values()) for name, own in moves.items()} == expected
    assert result.to_dict()["deviation"]["by_control"]["a"] == pytest.approx(
        {"at_least": 0.3, "at_most": 0.3}, abs=1e-4
    )
    result.save_csv(tmp_path / "rows.csv")
    table, frame = list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines())), result.to_frame()
    assert list(frame) == list(table[0]) and [row["rank"] for row in table] == ["", "1", "2", ""]
    for end in ("at_least", "at_most"):
        assert [float(row[f"deviation_b_{end}"]) for row in table] == frame[f"deviation_b_{end}"].tolist()
        assert frame[f"deviation_b_{end}"].tolist() == pytest.approx([0, 0.4, 0.2, 0], abs=5e-3)
    page = result._repr_html_()
    assert "Which sensor moves which control" in page and "proved limit" in page and "joint_*" in str(result)


def test_a_finding_is_the_costliest_flip_and_not_the_first():
    """At x = 0.1 the second action wins. With y high too, the third does, which the true row scores far lower."""
    policy = torch.nn.Sequential(linear([[0, 0], [1, 0], [3, 3]], [0, -0.05, -0.5])).requires_grad_(False)
    (finding,) = audit(policy, Domain(FACTORS[:2], actions=3), states=[[0, 0]], tolerance="*=0.1").findings
    assert (finding.flips_to, finding.cost) == (2, 0.5)


@pytest.mark.parametrize(("decimals", "off", "wrong"), [(17, 2e-5, 0), (17, 1e-3, 1), (4, 0, 0), (4, 0.01, 1)])
def test_a_logged_control_is_a_mismatch_unless_rounding_explains_it(decimals, off, wrong):
    policy = torch.nn.Sequential(linear([[30, 0], [0, 1]], [0, 0])).requires_grad_(False)
    rows = np.random.default_rng(0).uniform(0, 0.03, (20, 2))
    logged = outputs(policy, rows)
    logged[7, 0] += off
    log = {"obs": rows.round(decimals), "action": logged.round(decimals)}
    result = audit(policy, MOTORS, states=log, tolerance="x=0.01")
    assert [each.place.line for each in result.mismatches] == [8] * wrong and result.passed == (not wrong)


DOMAIN_FILE = 'actions = ["off", "on"]\n' + "".join(
    f'[[factor]]\nname = "{name}"\ntype = "numerical"\nlow = -1\nhigh = 1\nreal = true\ntolerance = {amount}\n'
    for name, amount in (("x", 0.1), ("y", 0))
)


@pytest.mark.parametrize(
    ("limit", "black_box", "code", "tag"),
    [("25%", False, 0, None), ("0.2", False, 1, "failure"), ("25%", True, 3, "error"), ("100%", True, 0, None)],
)
def test_the_gate_counts_undecided_rows_as_flippable(limit, black_box, code, tag, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.py").write_text("from tests.audit.test_tolerance import SLOPE as policy\n")
    (tmp_path / "d.toml").write_text(DOMAIN_FILE)
    (tmp_path / "log.csv").write_text("x,y\n0.05,0\n0.5,0\n0.6,0\n0.7,0\n")
    command = f"audit p.py:policy --domain d.toml --states log.csv --max-flippable {limit} --junit j.xml --json"
    assert run(command.split() + ["--black-box"] * black_box) == code
    result = json.loads(capsys.readouterr().out)
    assert result["outcome"] == result["gates"][0]["status"] == {0: "passed", 1: "failed", 3: "unknown"}[code]
    assert (result["status"] == "violated") == (code == 1)
    (case,) = ElementTree.parse("j.xml").iter("testcase")
    assert (case.get("name"), case[0].tag) == ("max-flippable", tag or "system-out")


def test_a_passed_gate_does_not_hide_a_mismatch():
    result = audit(SLOPE, PLANE, states={"obs": [[0.5, 0]], "action": [0]}, tolerance="x=0.1", max_flippable=0)
    assert (result.gates[0].status, result.outcome) == ("passed", "failed")


@pytest.mark.parametrize(
    ("domain", "options", "message"),
    [
        (MOTORS, {"max_flippable": "5%"}, "--action-tolerance"),
        (PLANE, {"max_flippable": "5%", "tolerance": None}, "Give --tolerance too"),
        (PLANE, {"max_flippable": 5}, "from 0 to 1"),
        (PLANE, {"tolerance": "z*=1"}, "matches no name"),
        (PLANE, {"tolerance": "x=-1"}, "negative"),
        (PLANE, {"tolerance": "domain"}, "No sensor has a positive tolerance"),
    ],
)
def test_refusals(domain, options, message):
    with pytest.raises(InputError, match=message):
        audit(SLOPE, domain, **{"states": [[0, 0]], "tolerance": "x=0.1"} | options)


def test_later_entries_override_earlier_ones_and_the_domain():
    space = Space([*JOINTS.space.factors[:2], Factor.numerical("q[0]", -1, 1, real=True, tolerance="1/2")])
    for given_as, expected in {
        "domain": {2: 0.5},
        "JOINT_*=1": {0: 1, 1: 1, 2: 0.5},
        "*=1,joint_1=0,q[0]=2": {0: 1, 2: 2},
        "[j]oint_0=1, Q[0]=2": {0: 1, 2: 2},
        "joint_0=3,joint_?=1": {0: 1, 1: 1, 2: 0.5},
    }.items():
        assert read_tolerance(space, given_as) == expected
    assert explain(SLOPE, PLANE, [0.5, 0], tolerance="?=0.1").scale == {"x": 0.1, "y": 0.1}
    noisy = Domain([Factor.numerical(name, -1, 1, 0.5, tolerance=0.1) for name in "xy"], actions=2)
    assert audit(SLOPE, noisy, states=[[0.5, 0]]).tolerance.stable == 1
    assert audit(SLOPE, noisy, states=[[0.5, 0]], tolerance="none").radius_histogram == {1: 1}
    kept = audit(SLOPE, MOTORS, states=[[0, 0]], tolerance="x=0.1", action_tolerance="*=1,b=0.05").action_tolerance
    assert kept == {"a": 1, "b": 0.05}


def test_a_propertys_tolerance_takes_patterns_in_their_order():
    def spec(tolerance):
        return [
            {
                "name": "p",
                "when": "x == 0.5 and y == 0",
                "always": "abs(a - b) > 0.2",
                "over": "reals",
                "tolerance": tolerance,
            }
        ]

    assert prove(SLOPE, MOTORS, spec({"y": 0.01, "?": 1})).status == "violated"
    proof = prove(SLOPE, MOTORS, held := spec({"x": 1, "*": 0.02, "y": 0.01}))
    assert proof.status == "proved" and proof.certificate["claim"]["spec"][0]["tolerance"] == {"x": "0.02", "y": "0.01"}
    assert check(proof, SLOPE, spec=held).status == check(proof, SLOPE, spec=held, retrained=True).status == "accepted"
    assert check(proof, SLOPE, spec=spec({"*": 0.02})).status == "rejected"
    with pytest.raises(InputError, match="matches no name"):
        prove(SLOPE, MOTORS, spec({"z*": 1}))


def test_a_log_that_is_read_only_in_part_has_no_proved_deviation(monkeypatch):
    rows = read_log([[0, 0], [1, 1]], MOTORS.space).head(1, "the time is up")
    monkeypatch.setattr("stache_verify.tasks.audit.task.read_states", lambda *_, **__: rows)
    result = audit(SLOPE, MOTORS, states="long.csv", tolerance="x=0.1")
    assert result.status == "unknown" and result.deviation.at_least > 0 and result.deviation.at_most is None


class Ledge(gymnasium.Env):
    """One step from the origin. A little is lost in proportion to control b, and all if control a passes 0.25."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (3,)), gymnasium.spaces.Box(-9, 9, (2,))

    def reset(self, seed=None, options=None):
        return np.zeros(3, np.float32), {}

    def step(self, action):
        return np.zeros(3, np.float32), float(-100 * (action[0] > 0.25) - action[1]), True, False, {}


def test_the_joint_bias_finds_a_loss_that_no_sensor_alone_points_to():
    factors = [factor.off_by("0.1") for factor in JOINTS.space.factors]
    domain = Domain(factors, controls=["a", "b"], env=Ledge)
    policy = torch.nn.Sequential(linear([[1, -1, 1], [-1, 1, -1]], [0, 0])).requires_grad_(False)
    result = audit(policy, domain, episodes=2)
    assert result.joint_bias.bias == {"joint_0": 0.1, "joint_1": -0.1, "tilt": 0.1}
    assert result.joint_bias.drop == pytest.approx(99.7) and result.faults[0].drop == pytest.approx(0.1)
    assert "a bias of all sensors at once" in " ".join(str(result).split())
    assert simulate(policy, domain, episodes=2).faults == result.faults


@pytest.mark.parametrize(
    ("file", "sensors", "motors", "last"),
    [("hopper", 11, 3, "rate_foot"), ("Walker2d", 17, 6, "rate_left_foot"), ("ant", 27, 8, "rate_ankle_4")]
    + [("humanoid", size, 17, "contact_13_5") for size in (348, 376)],
)
def test_a_mujoco_task_gets_names(file, sensors, motors, last):
    spaces = gymnasium.spaces.Box(-np.inf, np.inf, (sensors,)), gymnasium.spaces.Box(-1, 1, (motors,))
    like = known.by_looks(f"ppo-{file}", *spaces)
    domain = domain_of(from_spaces(like.env_id, *spaces, like))
    assert domain.space.names[-1] == last and known.by_id(like.env_id, *spaces) == like
    assert all(f"angle_{motor}" in domain.space.names for motor in domain.controls.names)
