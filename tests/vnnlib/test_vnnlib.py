"""VNN-LIB files on a network whose outputs are known: Y_0 = relu(X_0) + X_1, and Y_1 = X_0 - X_1."""

import gzip
import json
import re
import time
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from stache_verify import InputError, check, prove
from stache_verify.claims.vnnlib.query import read_vnnlib
from stache_verify.cli.main import run
from stache_verify.engines.bounds.bounder import Bounder
from stache_verify.runtime import limits

DECLARED = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
BOX = "(assert (>= X_0 -1))\n(assert (<= X_0 1))\n(assert (and (<= 0 X_1) (<= X_1 1.0)))\n"


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    steps = [("MatMul", ["x", "w"], "z"), ("Add", ["z", "b"], "a"), ("Relu", ["a"], "h")]
    steps += [("MatMul", ["h", "v"], "p"), ("Add", ["p", "c"], "y")]
    values = {"w": [[1, 1, 0], [0, 0, 1]], "b": [0, 4, 4], "v": [[1, 0], [0, 1], [1, -1]], "c": [-4, 0]}
    graph = helper.make_graph(
        [helper.make_node(name, inputs, [output]) for name, inputs, output in steps],
        "g",
        *([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 2])] for name in "xy"),
        [numpy_helper.from_array(np.float32(value), name) for name, value in values.items()],
    )
    path = tmp_path_factory.mktemp("vnnlib") / "net.onnx"
    path.write_bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()
    )
    return path


def written(network, text):
    path = network.with_name("p.vnnlib")
    path.write_text(text, encoding="utf-8")
    return path


CORNERS = (
    "(and (>= X_0 -1) (<= X_0 -0.5) (>= X_1 0.5) (<= X_1 1)) (and (>= X_0 0.5) (<= X_0 1) (>= X_1 0) (<= X_1 0.25))"
)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (BOX + "(assert (>= Y_0 2.01))", "proved"),
        (BOX + "(assert (>= Y_0 1.99))", "violated"),
        (BOX + "(assert (or (and (>= Y_0 2.01)) (and (<= Y_1 (- 2.01)))))", "proved"),
        (BOX + "(assert (or (>= Y_0 2.01) (<= Y_1 -1.99)))", "violated"),
        (BOX + "(assert (>= Y_0 1.5)) (assert (>= Y_1 0.6))", "proved"),
        (BOX + "(assert (<= (+ X_0 X_1) 1)) (assert (> Y_0 1.1))", "proved"),
        (BOX + "(assert (>= (- Y_1 (* 2 Y_0)) (/ 1 3)))", "proved"),
        (BOX + "(assert (not (< (- Y_0 X_1) 1.01)))", "proved"),
        (BOX + f"(assert (>= Y_0 2.01{'3' * 900}e0))", "proved"),
        (BOX + "(assert (<= Y_0 1e300))", "violated"),
        (BOX + "(assert (<= Y_0 1e-300)) (assert (>= X_1 0.1))", "proved"),
        (f"(assert (or {CORNERS})) (assert (>= Y_0 1.3))", "proved"),
        (f"(assert (or {CORNERS})) (assert (>= Y_0 1.2))", "violated"),
        (BOX + "(assert (or (and (<= X_0 0) (>= Y_0 1.1)) (and (>= X_0 0.5) (<= Y_0 0.4))))", "proved"),
        (BOX + "(assert (>= X_0 2)) (assert (>= Y_0 0))", "proved"),
        (f"{BOX} (assert (or (<= X_0 -0.5) (= X_0 0.1))) (assert (>= Y_1 0.05))", "unknown"),
        (f"{BOX} (assert (or (= X_0 -0.1) (>= X_0 0.5))) (assert (<= Y_1 -1))", "unknown"),
        (BOX + "(assert (<= X_0 0.1)) (assert (not (< X_0 0.1))) (assert (>= Y_1 0.05))", "unknown"),
        (f"{BOX} (assert (or (<= X_0 -0.5) (= X_0 0.125))) (assert (>= Y_1 0.05))", "violated"),
        (f"{BOX} (assert (or (= X_0 0.1) (>= X_0 0.99))) (assert (<= Y_1 0))", "violated"),
        ("(assert (= X_0 0.1)) (assert (= X_1 1)) (assert (>= Y_0 0))", "violated"),
        ("(assert (= X_0 0.1)) (assert (<= 0 X_1 1)) (assert (>= Y_0 0))", "violated"),
        ("(assert (= X_0 0.1)) (assert (= X_1 0)) (assert (> Y_0 X_0))", "unknown"),
        ("(assert (= X_0 0.1)) (assert (<= 0 X_1 1)) (assert (>= Y_0 2))", "proved"),
        ("(assert (= X_0 16777217)) (assert (= X_1 1)) (assert (>= Y_0 0))", "violated"),
        ("(assert (= X_0 0.5)) (assert (= X_1 1)) (assert (>= Y_0 0))", "violated"),
    ],
    ids=lambda value: value[-45:],
)
def test_a_verdict_is_the_true_one_and_its_certificate_is_about_the_file(network, text, status):
    path = written(network, DECLARED + text)
    result = prove(network, None, path, time=20)
    assert result.status == status
    assert check(result.certificate, network, spec=path).status == "accepted"


def test_a_certificate_is_rejected_for_another_file(network):
    certificate = prove(network, None, written(network, DECLARED + BOX + "(assert (>= Y_0 2.01))")).certificate
    for other in (BOX + "(assert (>= Y_0 1.5))", BOX.replace("X_0 1)", "X_0 2)") + "(assert (>= Y_0 2.01))"):
        assert check(certificate, network, spec=written(network, DECLARED + other)).status == "rejected"


def boxes(corners, slack):
    """On each small square, Y_1 = X_0 - X_1 is greatest at 0.01 more than at its first corner."""
    square = "(and (<= {:.3f} X_0 {:.3f}) (<= {:.3f} X_1 {:.3f}) (>= Y_1 {:.4f}))"
    cases = (
        square.format(x, x + 0.01, y, y + 0.01, x - y + 0.01 + s) for (x, y), s in zip(corners, slack, strict=True)
    )
    return f"{DECLARED}(assert (or {' '.join(cases)}))"


@settings(max_examples=8)
@given(st.integers(0, 99), st.sampled_from([0.03, 1]), st.booleans())
def test_each_of_many_boxes_keeps_its_own_limit(network, seed, spread, broken):
    random, slack = np.random.default_rng(seed), np.full(60, 0.001)
    slack[random.integers(60)] *= -1 if broken else 1
    result = prove(network, None, written(network, boxes((spread * random.random((60, 2))).round(3), slack)), time=20)
    assert result.status == ("violated" if broken else "proved")
    assert check(result.certificate, network).status == "accepted"


def test_no_box_of_a_union_may_be_left_out_or_take_the_claim_of_another(network):
    corners = np.random.default_rng(0).random((20, 2)).round(3)
    certificate = prove(network, None, written(network, boxes(corners, [0.001] * 20))).certificate
    cover = certificate["proof"]["parts"][0]["proofs"][0]["cover"]
    bounded = [place for place, entry in enumerate(cover) if entry[0] == "bounded"]
    assert len(bounded) == 20
    for place in bounded[1::9]:
        for forged in (["outside"], cover[bounded[0]], [*cover[place][:3], []]):
            cover[place], kept = forged, cover[place]
            assert check(certificate, network).status == "rejected"
            cover[place] = kept


def test_a_witness_cannot_move_a_fixed_input(network):
    text = DECLARED + "(assert (= X_0 0.1)) (assert (<= 0 X_1 1)) (assert (>= Y_0 0))"
    certificate = prove(network, None, written(network, text)).certificate
    state = certificate["claim"]["properties"][0]["witness"]["state"]
    assert state["X_0"] == 0.1
    state["X_0"] = float(np.float32(0.1))
    assert check(certificate, network).status == "rejected"


def test_the_attack_finds_a_narrow_violation_of_a_conjunction(shared):
    folder = Path(shared, "control/reach_prob_density")
    assert prove(folder / "robot.onnx", None, folder / "robot_11.vnnlib", time=20).status == "violated"


def test_the_result_file_has_a_float32_witness_inside_the_box(network, capsys):
    text = DECLARED + BOX.replace("X_0 1)", "X_0 0.2)").replace("1.0", "0.3") + "(assert (>= Y_0 0.4999))"
    result = network.with_name("result.txt")
    assert (
        run(["prove", str(network), "--spec", str(written(network, text)), "--vnn-result", str(result), "--json"]) == 1
    )
    values = {name: Fraction(value) for name, value in re.findall(r"\((\w+) ([^()]+)\)", result.read_text())}
    inputs = np.float32([[float(values["X_0"]), float(values["X_1"])]])
    assert result.read_text().startswith("sat\n((X_0 ") and inputs[0].tolist() == [values["X_0"], values["X_1"]]
    assert Fraction(values["X_0"]) <= Fraction("0.2") and Fraction(values["X_1"]) <= Fraction("0.3")
    outputs = onnxruntime.InferenceSession(network).run(None, {"x": inputs})[0][0].tolist()
    assert outputs == [values["Y_0"], values["Y_1"]] and outputs[0] >= 0.4999
    assert json.loads(capsys.readouterr().out)["status"] == "violated"
    assert (
        run(
            [
                "prove",
                str(network),
                "--spec",
                str(written(network, text.replace("0.4999", "0.6"))),
                "--vnn-result",
                str(result),
            ]
        )
        == 0
    )
    assert result.read_text() == "unsat\n"


def test_a_file_that_takes_too_long_to_parse_is_a_timeout(network, monkeypatch, capsys):
    monkeypatch.setattr("stache_verify.tasks.common.vnnlib.read_vnnlib", lambda path: time.sleep(60))
    spec, result = written(network, DECLARED + BOX), network.with_name("result.txt")
    assert run(["prove", str(network), "--spec", str(spec), "--time", "0.01", "--vnn-result", str(result)]) == 3
    assert result.read_text() == "timeout\n" and "could not be read within" in capsys.readouterr().err


def test_a_bad_case_that_only_the_cast_brings_about_is_not_sat(tmp_path):
    ports = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1])] for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", *ports)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    (relu := tmp_path / "relu.onnx").write_bytes(model.SerializeToString())
    text = "(declare-const X_0 Real) (declare-const Y_0 Real) (assert (<= 0 X_0 1)) (assert (> Y_0 X_0))"
    assert prove(relu, None, written(relu, text), time=1).status == "unknown"


def test_a_gzipped_file_is_read_and_a_cut_one_refused(network):
    packed = gzip.compress((DECLARED + BOX + "(assert (>= Y_0 2.01))").encode())
    (path := network.with_name("p.VNNLIB.gz")).write_bytes(packed)
    assert check(prove(network, None, path), network, spec=path).proved
    path.write_bytes(packed[:-9])
    with pytest.raises(InputError, match="not a whole gzip file"):
        prove(network, None, path)


@pytest.mark.parametrize("flags", [[], ["--time", "soon"], ["--no-such-flag"], ["-o", "missing/c.json"]], ids=str)
def test_a_refusal_leaves_no_earlier_verdict(network, flags):
    (result := network.with_name("result.txt")).write_text("sat\n((X_0 1))\n")
    assert run(["prove", str(network), "--spec", str(written(network, "(")), *flags, f"--vnn-result={result}"]) == 2
    assert result.read_text() == "unknown\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
def test_a_result_file_that_cannot_be_written_loses_nothing_else(network, tmp_path, capsys):
    spec, certificate = written(network, DECLARED + BOX + "(assert (>= Y_0 2.01))"), tmp_path / "c.json"
    assert run(["prove", str(network), "--spec", str(spec), "--vnn-result", "/dev/full", "-o", str(certificate)]) == 2
    assert "PROVED" in capsys.readouterr().out and check(certificate, network).proved


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DECLARED + BOX + "(assert (>= Y_2 0))", "line 8: 'Y_2' is neither"),
        (DECLARED + BOX + "(assert (>= Y_0 0)", "line 8: .*never closed"),
        (DECLARED + BOX + "(assert (>= Y_0 0)))", "line 8: .*outside any command"),
        (DECLARED + BOX + "\n(assert (>= (* Y_0 Y_1) 0))", "line 9: .*not linear"),
        (DECLARED + BOX + "(assert (>= Y_0 0,5))", "line 8: '0,5'"),
        (DECLARED + BOX + "(assert (>= Y_0 1e99999))", "line 8: .*limit"),
        (DECLARED + BOX + "(assert " + "(not " * 41, "line 8: .*limit of 40"),
        (DECLARED + BOX + "(check-sat)\n(assert (>= Y_0 9))", "line 9: .*after check-sat"),
        (DECLARED + "(assert (<= X_0 1))", "line 1: X_0 is not bounded"),
        (DECLARED + BOX + "(declare-const X_0 Real)", "line 8: X_0 is declared twice"),
        ("; new\n(vnnlib-version <3.0>)", "line 2: only VNN-LIB 1.0 and 2.0"),
        ("", "does not declare X_0"),
        (DECLARED + BOX + "(declare-const X_2 Real) (assert (= X_2 0))", "declares 3 inputs"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_refused_with_its_line(network, text, message):
    with pytest.raises(InputError, match=message):
        prove(network, None, written(network, text))


WORDS = [
    "(",
    "(",
    ")",
    ")",
    "assert",
    "and",
    "or",
    "not",
    "<=",
    "=",
    "+",
    "-",
    "*",
    "/",
    "X_0",
    "Y_1",
    "0",
    "1e40",
    ";",
    "\n",
]


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=14), st.sampled_from(["{}", "(assert (<= ({}) 1))"])
)
def test_any_text_is_read_or_refused(network, words, frame):
    try:
        query = read_vnnlib(written(network, DECLARED + BOX + frame.format(" ".join(words))))
    except InputError as error:
        assert "p.vnnlib" in str(error)
    else:
        assert list(query.inputs) == ["X_0", "X_1"]


def _sum_of(terms):
    return f"(assert (<= Y_0 (+ {' '.join(terms)})))"


MANY_OUTPUTS = "".join(f"(declare-const Y_{i} Real)" for i in range(2, 40))
COSTLY = {
    "limit of 50,000 inputs": "(declare-const X_50000 Real)",
    "limit of 10,000 outputs": "(declare-const Y_10000 Real)",
    "20,000 words": _sum_of(["1"] * 20_000),
    "digits in all": _sum_of(["1e-19999"] * 600),
    "10,000,000 digits": _sum_of(f"(/ 1 {10**200 + i})" for i in range(600)),
    "common denominator": MANY_OUTPUTS + _sum_of(f"(/ Y_{i} {10**200 + i})" for i in range(40)),
    "neither a number": _sum_of(["1" * 10**6 + "x"]),
}


@pytest.mark.parametrize("message", COSTLY)
def test_a_file_that_would_take_long_to_read_is_refused(network, message, monkeypatch):
    monkeypatch.setattr(limits, "VNNLIB_WORDS", 20_000)
    with pytest.raises(InputError, match=f"line 8: .*{message}"):
        read_vnnlib(written(network, DECLARED + BOX + COSTLY[message]))


def _applied(heads, parts):
    return st.builds(
        lambda head, rest: f"({head} {' '.join(rest)})", st.sampled_from(heads), st.lists(parts, max_size=3)
    )


ATOMS = ["X_0", "X_1", "Y_0", "Y_1", "0", "1", "-3", ".7", "3e38", "1e-46", "1e61", "1e-200", "1e290", "1e-19999"]
TERMS = st.recursive(st.sampled_from(ATOMS), lambda inner: _applied("+-*/", inner), max_leaves=4)
COMPARISONS = st.builds("({} {} {})".format, st.sampled_from(["<=", ">=", "<", ">", "="]), TERMS, TERMS)
FORMULAS = st.recursive(COMPARISONS, lambda inner: _applied(["and", "or", "not"], inner), max_leaves=4)


@given(st.lists(FORMULAS, min_size=1, max_size=2))
def test_any_assertions_are_decided_or_refused(network, formulas):
    path = written(network, DECLARED + BOX + "".join(f"(assert {formula})" for formula in formulas))
    with suppress(InputError):
        assert check(prove(network, None, path, time=0.2), network, spec=path).status == "accepted"


def test_acas_xu_property_6_keeps_its_two_boxes(shared):
    query = read_vnnlib(Path(shared, "acasxu/prop_6.vnnlib"))
    assert query.property.when.count(" or ") == 1 and query.property.always.count(" or ") == 3


def test_lowest_is_refused_with_its_cause(network):
    with pytest.raises(InputError, match="of no action. Leave --lowest out"):
        prove(network, None, written(network, f"{DECLARED}{BOX}(assert (>= Y_0 100))"), lowest=True)


def test_a_bad_corner_is_a_witness_where_float32_is_finer_than_the_axis(network, monkeypatch):
    """The axis of X_1 ends past its limit near 0, with many float32 numbers in between."""
    monkeypatch.setattr(Bounder, "bound", None)  # the attack alone must do
    box = "(assert (<= -1 X_0 1)) (assert (<= -0.987654321 X_1 0.00000123456789012))"
    proof = prove(network, None, written(network, DECLARED + box + "(assert (>= Y_0 0.99999))"))
    assert proof.status == "violated"
