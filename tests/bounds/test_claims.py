"""Linear claims about outputs against every state of the cell."""

import itertools

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from stache_verify import Domain, Factor, InputError, load_policy, prove
from stache_verify.engines.bounds.geometry import inputs_in
from stache_verify.kernel.network.bounds import output_ranges
from stache_verify.kernel.network.enclosure import Choices, Claims, Enclosure
from stache_verify.space.cells import Frame
from stache_verify.tasks.common.inputs import prepare
from tests.worlds import network

CUBE = Domain([Factor.numerical(name, -1, 1, 0.25) for name in "xyz"], actions=3)
STATES = np.array(list(itertools.product(range(9), repeat=3)))


@given(st.integers(0, 9999), st.sampled_from(["ReLU", "Tanh", "Hardtanh"]), st.booleans(), st.booleans())
def test_a_bound_lies_below_every_state(seed, activation, in_ball, backward):
    module, random = network(seed, 3, activation), np.random.default_rng(seed)
    wiring, space = prepare([module], CUBE, {}).oracle.wiring(), CUBE.space
    frame = Frame(space, random.integers(0, 9, 3) if in_ball else None)
    cell = frame.tighten(frame.whole.between(0, int(random.integers(0, 9))))[1]
    claims = np.zeros(4, np.int64), random.normal(size=(4, 3)), random.normal(size=4)

    bound = (
        Enclosure(wiring.network, inputs_in(frame, wiring, cell), Choices(int(backward), lean=1 + seed % 9))
        .least(Claims(*claims))
        .bound
    )
    inside = STATES[frame.distance(STATES) <= cell.hi[0, -1]]
    outputs = module(torch.tensor(space.floats(inside), dtype=torch.float32)).detach().numpy()
    assert (bound <= (outputs @ claims[1].T + claims[2]).min(axis=0)).all()


def scaled_product(scale):
    """((x * scale) @ W * scale) @ V + b, whose first score is x + y. onnxruntime merges the two scalings."""
    steps = [("Mul", "x", "s", "h"), ("MatMul", "h", "W", "a"), ("Mul", "a", "s", "c"), ("MatMul", "c", "V", "e")]
    nodes = [helper.make_node(name, [a, b], [out]) for name, a, b, out in [*steps, ("Add", "e", "b", "y")]]
    values = {"W": [[1 / scale, 0], [1 / scale, 0]], "V": [[1 / scale, 0], [0, 0]], "s": scale, "b": [0, 0.5]}
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 2]) for name in "xy"]
    weights = [numpy_helper.from_array(np.float32(value), name) for name, value in values.items()]
    graph = helper.make_graph(nodes, "g", ports[:1], ports[1:], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString())


def test_scalings_that_a_runtime_may_lose_by_merging_them_get_no_bounds():
    domain = Domain([Factor.numerical(name, 1, 100, 0.5) for name in "xy"], actions=2)
    spec = [{"name": "p", "always": "action == 0", "over": "reals"}]
    assert prove(scaled_product(1e-3), domain, spec).status == "proved"
    with pytest.raises(InputError, match="merges steps"):
        prove(scaled_product(1e-12), domain, spec)
    with pytest.raises(InputError, match="another function than the file states"):  # the merged scale is 0
        prove(scaled_product(1e-24), domain, spec)


def test_an_export_that_writes_into_a_later_argument_is_not_read():
    from stache_verify.kernel.network.graph import Unreadable
    from stache_verify.network.readers.torch_graph import read_program_graph
    from stache_verify.network.readers.torch_nodes import Name, TorchNode

    module = torch.nn.Linear(2, 2).eval()
    policy = load_policy(torch.export.export(module, (torch.zeros(1, 2),)))
    assert policy.network is not None
    program, spare = policy.program, Name("spare")
    program.constants["spare"] = torch.zeros(2, 2)
    targets = {"min": program.outputs[0], "max": Name(next(iter(program.constants)))}
    fresh = TorchNode("aten.clone.default", {"self": spare}, {}, [Name("fresh")])
    write = TorchNode("aten.aminmax.out", {"self": Name("fresh")}, {"dim": 0} | targets, [Name("a"), Name("b")])
    program.nodes.extend([fresh, write])
    with pytest.raises(Unreadable, match="writes into another value"):
        read_program_graph(program, None, 0)


def test_the_kernel_bounds_no_input_that_float32_cannot_hold():
    """The sums are small enough, but the input itself would be cast to infinity."""
    layer = torch.nn.Linear(1, 2)
    layer.load_state_dict({"weight": torch.full((2, 1), 1e-30), "bias": torch.zeros(2)})
    graph = prepare([layer], Domain([Factor.numerical("x", 0, 1)], actions=2), {}).oracle.wiring()
    low, high = output_ranges(graph, np.array([[3e38], [4e38]]))
    assert np.isfinite(high - low).tolist() == [[True, True], [False, False]]
