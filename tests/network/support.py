"""Holding a graph's bounds against a runtime."""

import numpy as np
from onnx import numpy_helper, parser

from stache_verify.kernel.network.enclosure import Claims, Enclosure
from stache_verify.kernel.network.inputs import Box, Zonotope
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.network.float32 import Float32Pass
from stache_verify.network.readers.onnx_graph import read_graph
from stache_verify.network.readers.onnx_session import start_session
from stache_verify.network.readers.source import ObservationPart
from stache_verify.network.readers.tensor import observed

WIDTH = 12
CODES = 1024  # across a box


def ranges(network, low, high):
    """Of the outputs over one box of inputs: taken as a zonotope, and as a box of codes."""
    signs = np.vstack([np.eye(network.width), -np.eye(network.width)])
    claims, middle, half = (np.zeros(len(signs), int), signs, np.zeros(len(signs))), (low + high) / 2, (high - low) / 2
    wiring = Wiring(network, low, np.diag(2 * half / CODES), np.arange(len(low)), ())
    box = Box.between(wiring, np.zeros((1, len(low)), int), np.full((1, len(low)), CODES))
    zonotope = Zonotope(middle[None], np.diag(half)[None], (abs(middle) + half)[None], 0)
    with np.errstate(all="ignore"):
        bounds = [Enclosure(network, sets).least(Claims(*claims)).bound for sets in (zonotope, box)]
    return [(found[: network.width], -found[network.width :]) for found in bounds]


def assert_encloses(network, run, size=1.0, boxes=(0, 1e-3, 0.3), tolerance=3e-3):
    """`run` takes one flat float32 input. At a point the bounds must be close, or they would hold for anything."""
    random = np.random.default_rng(0)
    for half in boxes:
        middle = size * random.normal(size=network.input_width)
        low, high = middle - size * half, middle + size * half
        shares = np.vstack([random.integers(0, 2, (4, len(low))), random.random((4, len(low)))])
        inputs = (low + shares * (high - low)).astype(np.float32)
        outputs = np.array([np.ravel(run(row)) for row in inputs])
        for least, most in ranges(network, low, high):
            assert not np.flatnonzero(~((least <= outputs) & (outputs <= most)).all(axis=0)).tolist()
            if not half and tolerance:
                assert not np.flatnonzero(~(most - least < tolerance * (1 + np.abs(outputs[0])))).tolist()
        if network.width > 1:
            reading = Float32Pass(network).read(inputs)
            assert not (np.abs(reading.scores - outputs) > 2 * reading.error[:, None]).any()


def written(body, opset=17, width=WIDTH, **constants):
    """An ONNX model from `x` to `y`."""
    header = f'<ir_version: 9, opset_import: ["": {opset}]> g (float[1, {width}] x) => (float[1, n] y)'
    model = parser.parse_model(f"{header} {{ {body} }}")
    for name, value in constants.items():
        array = np.asarray(value)
        model.graph.initializer.append(
            numpy_helper.from_array(array.astype("f" if array.dtype == float else "q"), name)
        )
    return model.SerializeToString()


def in_onnx(model):
    """Its graph, and its runtime."""
    session = start_session(model)
    (given,), (output,) = session.get_inputs(), session.get_outputs()
    (start,) = observed([ObservationPart(None, tuple(given.shape[1:]))])
    network = read_graph(model, {given.name: start}, output.name).network()
    return network, lambda row: session.run(None, {given.name: row[None]})[0]
