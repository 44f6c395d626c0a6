"""The kernel's hull against enumeration: any graph, any kind of factor, and cells that share a batch."""

import itertools

import numpy as np
import pytest

from stache_verify.kernel.factors import Dimension
from stache_verify.kernel.network import operations as ops
from stache_verify.kernel.network.ball import Ball
from stache_verify.kernel.network.enclosure import Choices, Claims, Enclosure
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.kernel.network.hints import hinted_bounds
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.kernel.space import FactorProduct

WIDTH, CELLS = 3, 6
STEPS = [ops.Relu] * 6 + [ops.Tanh, ops.Abs, ops.Sin, ops.Maximum, ops.Product]
PAIRED = ("maximum", "product")


def random_graph(random, factors):
    """Some nodes are used twice. Only an affine one takes the input, as it allows for its cast."""
    nodes, scale = [Node(WIDTH)], 10.0 ** random.choice([0, 0, 0, -6, 3])
    for count in range(1, random.integers(4, 11)):
        affine = count % 2 or random.random() < 0.1
        others = [nodes[random.integers(0 if affine else 1, count)]]
        if affine:
            others = others[: random.integers(2)]
            weight, bias = random.normal(size=(WIDTH, WIDTH * (1 + len(others)))), scale * random.normal(size=WIDTH)
            step = ops.Affine(np.float32(weight).astype(float), np.float32(bias).astype(float))
        else:
            step = random.choice(STEPS)()
            others = others[: step.name in PAIRED]
        nodes.append(nodes[-1].then(step, *others))
    matrix = scale * random.normal(size=(factors, WIDTH))
    return Wiring(Network(nodes[-1]), -2 * matrix.sum(axis=0), matrix, np.arange(factors), ())


def run(graph, states):
    """Every node after the input, in float32."""
    inputs = graph.inputs(states)
    return graph.network.values(np.float32(inputs)) | {graph.network.nodes[0]: inputs}


def random_tree(random, names, fixed=()):
    free = [unit for unit, name in enumerate(names) if name == "relu" and unit not in fixed]
    if free and len(fixed) < 2 and random.random() < 0.4:
        unit = int(random.choice(free))
        return [unit, *(step for _ in "01" for step in random_tree(random, names, (*fixed, unit)))]
    numbers = {u: random.choice([-1, -1, random.uniform(-1, 1)]) for u, name in enumerate(names) if name not in PAIRED}
    numbers |= {unit: random.choice([0, random.random()]) for unit in fixed}
    return [[part for unit, number in numbers.items() for part in (unit, float(number))]]


@pytest.mark.parametrize("seed", range(60))
def test_ranges_and_bounds_hold_in_every_state(seed):
    random = np.random.default_rng(seed)
    kinds = random.choice(["numerical", "cyclic", "categorical"], 4)
    space = FactorProduct(
        (Dimension(f"x{i}", kind, int(random.integers(1, 8))) for i, kind in enumerate(kinds)), None, {}
    )
    graph, centre = random_graph(random, len(kinds)), random.integers(space.sizes)
    lo, hi = np.sort(random.integers(space.sizes, size=(2, CELLS, len(kinds))), axis=0)
    lo[:2], hi[:2] = 0, space.sizes - 1
    states = np.array([*itertools.product(*map(range, space.sizes))])
    apart = space.distances(states, centre).sum(axis=1)
    boxed = ((lo[:, None] <= states) & (states <= hi[:, None])).all(axis=2)
    far = np.where(boxed, apart, 99).min(axis=1) + random.integers(5, size=CELLS)
    bent = [node for node in graph.network.nodes[1:] if not isinstance(node.operation, ops.Affine)]
    names = [node.operation.name for node in bent for _ in range(WIDTH)]
    hints = [{"cases": [random_tree(random, names)]} for _ in range(CELLS)]
    claims = Claims(np.arange(CELLS), random.normal(size=(CELLS, WIDTH)), np.zeros(CELLS))
    balls, switches = Ball.around(graph, lo, hi, centre, far, space.distances), random.random(2) < (0.3, 0.7)
    with np.errstate(all="ignore"):
        enclosure = Enclosure(graph.network, balls, Choices(*switches.tolist()))
        least, values = hinted_bounds(enclosure, claims, hints), run(graph, states)
    for cell in np.flatnonzero(enclosure.finite):
        inside = boxed[cell] & (apart <= far[cell])
        assert least[cell] <= (values[graph.network.output][inside] @ claims.weights[cell]).min()
        for node, value in enclosure.values.items():
            assert ((value.low[cell] <= values[node][inside]) & (values[node][inside] <= value.high[cell])).all()
