"""VNN-LIB 2.0 files on networks whose outputs are known."""

import copy

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from stache_verify import InputError, check, prove
from stache_verify.cli.main import run

FLOAT = TensorProto.FLOAT


def saved(path, steps, inputs, outputs, **values):
    graph = helper.make_graph(
        [helper.make_node(name, used, [made], **more) for name, used, made, more in steps],
        "g",
        *([helper.make_tensor_value_info(*port) for port in ports] for ports in (inputs, outputs)),
        [numpy_helper.from_array(np.float32(value), name) for name, value in values.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """f and g give slope * relu(x0 - x1), with the slopes 1 and 1.1. `two` gives x + k and -k, for an integer k."""
    folder = tmp_path_factory.mktemp("version_2")
    steps = [("MatMul", ["x", "w"], "z (1)", {}), ("Relu", ["z (1)"], "h", {}), ("MatMul", ["h", "v"], "y", {})]
    ports = [("x", FLOAT, [1, 2])], [("y", FLOAT, [1, 1])]
    found = {
        name: saved(folder / f"{name}.onnx", steps, *ports, w=[[1], [-1]], v=[[slope]])
        for name, slope in (("f", 1), ("g", 1.1))
    }
    steps = [("Cast", ["k"], "c", {"to": FLOAT}), ("Add", ["x", "c"], "sum", {}), ("Neg", ["c"], "less", {})]
    inputs = [("x", FLOAT, [1, 1]), ("k", TensorProto.INT32, [1, 1])]
    return found | {"two": saved(folder / "two.onnx", steps, inputs, [("sum", FLOAT, [1, 1]), ("less", FLOAT, [1, 1])])}


def written(files, text):
    path = files["f"].with_name("q.vnnlib")
    path.write_text(f"(vnnlib-version <2.0>)\n{text}", encoding="utf-8")
    return path


BOX = "(assert (and (>= A[0, 0] 0) (<= A[0,0] 1) (>= A [0,1] 0.1) (<= A[0,1] 0.1)))\n"
ONE = f"(declare-network f (declare-input A float32 [1, 2]) (declare-output P float32 []))\n{BOX}"
HIDDEN = ONE.replace("(declare-output", '(declare-hidden H real [1,1] "z (1)") (declare-output')
OTHER = "(declare-network g ({} f) (declare-input B float32 [2]) (declare-output Q float32 [1]))\n"
PAIR = ONE + OTHER.format("isomorphic-to") + "(assert (== A[0,0] B[0])) (assert (== B[1] A[0,1]))\n"
MOVED = ONE + OTHER.format("equal-to") + "(assert (and (>= B[0] A[0,0]) (<= B[0] (+ A[0,0] 0.5)) (== B[1] 0.1)))\n"
TWO = """(declare-network f (declare-input X float32 [1,1]) (declare-input K int32 [1,1])
    (declare-output S float32 [1,1]) (declare-output L float32 [1,1]))
(assert (and (>= X[0,0] 0) (<= X[0,0] 0.5) (>= K[0,0] 0) (<= K[0,0] 3)))"""


@pytest.mark.parametrize(
    ("networks", "text", "status"),
    [
        ("f", ONE + "(assert (> P 0.91))", "proved"),
        ("f", ONE + "(assert (> P 0.89)) (assert (!= A[0,0] 1))", "violated"),
        ("f", HIDDEN + "(assert (or (< H[0,0] -0.11) (> (- H[0,0] P) 0.01)))", "proved"),
        ("f", HIDDEN + "(assert (< H[0,0] -0.09))", "violated"),
        ("f g", PAIR + "(assert (> (- Q[0] P) 0.091))", "proved"),
        ("f g", PAIR + "(assert (> (- Q[0] P) 0.089))", "violated"),
        ("g f", PAIR + "(assert (> (- Q[0] P) 0.01))", "proved"),
        ("f", MOVED + "(assert (< Q[0] (- P 0.1)))", "proved"),
        ("f f", MOVED + "(assert (> Q[0] 1.39))", "violated"),
        ("two", TWO + "(assert (and (> S[0,0] 1.6) (< S[0,0] 1.9)))", "proved"),
        ("two", TWO.replace("X", "x").replace("L", "less") + "(assert (> less[0,0] 0.1))", "proved"),
        ("two", TWO + "(assert (and (> S[0,0] 2.4) (> L[0,0] -2.5)))", "violated"),
    ],
    ids=lambda value: value[-35:],
)
def test_a_verdict_is_the_true_one_and_its_certificate_is_accepted(files, networks, text, status):
    networks, path = [files[name] for name in networks.split()], written(files, text)
    result = prove(networks, None, path, time=5)
    assert result.status == status
    assert check(result.certificate, networks, spec=path).status == "accepted"


def test_a_certificate_is_about_both_networks_in_their_order(files):
    f, g = files["f"], files["g"]
    result = prove([g, f], None, written(files, PAIR + "(assert (> (- Q[0] P) 0.01))"))
    assert [factor["name"] for factor in result.certificate["domain"]["factors"]] == ["A_0", "A_1"]
    assert check(result.certificate, [g, f]).proved
    for others in ([f, g], [g, g], [g]):
        assert check(result.certificate, others).status == "rejected"
    forged = copy.deepcopy(result.certificate)
    forged["domain"]["observation"]["items"] = ["A_1", "A_0", "A_0", "A_1"]
    assert check(forged, [g, f]).status == "rejected"


def test_the_result_file_assigns_every_tensor(files):
    path, result = written(files, PAIR + "(assert (> (- Q[0] P) 0.089))"), files["f"].with_name("result.txt")
    assert run(["prove", str(files["f"]), str(files["g"]), "--spec", str(path), "--vnn-result", str(result)]) == 1
    lines = result.read_text().splitlines()
    assert [lines[i] for i in (0, 1, 4, 6, 9)] == [
        "sat",
        "A float32 [1,2]",
        "P float32 []",
        "B float32 [2]",
        "Q float32 [1]",
    ]
    assert lines[2:4] == lines[7:9] and lines[3] == "0.1"
    assert float(lines[5]) == np.float32(lines[2]) - np.float32(0.1) and float(lines[10]) - float(lines[5]) > 0.089


@pytest.mark.parametrize(
    ("networks", "text", "message"),
    [
        ("f", PAIR, "declares the networks f, g, but the number of files given is 1"),
        ("f g", MOVED, "g is equal to f, but their files differ"),
        ("f", ONE + "(assert (> (* P P) 1))", "line 4: this term is not linear"),
        ("f", ONE + "(assert (> A[2] 1))", r"A\[2\] is no entry of the shape \[1, 2\]"),
        ("f", ONE.replace("(<= A[0,0] 1)", ""), r"Add \(assert \(<= A\[0, 0\] NUMBER"),
        ("f", ONE.replace("A float32", "A float64"), "must be float32, real or an integer"),
        ("f", ONE.replace("A float32", "A int32").replace("0.1", "1"), "declares A as int32, but the network takes"),
        ("f", ONE.replace("[1, 2]", "[1, 2] initialized"), "`initialized` input is not supported"),
        ("f", ONE.replace("[1, 2]", "[99999, 99999]"), "past the limit of 50,000 inputs"),
        ("f", HIDDEN.replace("z (1)", "z"), "computes no tensor named 'z'"),
        ("f", ONE.replace("P float32 []", "P float32"), "declare a tensor as"),
        ("f", TWO, "declares 2 inputs of f, not 1"),
        ("two", TWO.replace("X", "k").replace("K", "x"), "k as input 1 of f, but in the network's file it is input 2"),
        ("two", TWO.replace("S", "less").replace("L", "sum") + "(assert (> sum[0,0] 0.1))", "less as output 1 of f"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_bad_query_is_refused_with_its_cause(files, networks, text, message):
    with pytest.raises(InputError, match=message):
        prove([files[name] for name in networks.split()], None, written(files, text))
