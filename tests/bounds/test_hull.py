"""The kernel's hull against enumeration: any graph, any kind of factor, and cells that share a batch."""

import itertools

import numpy as np
import pytest

from stache_verify.checker.kernel.bounds import Claims, Enclosure
from stache_verify.checker.kernel.factors import Factor
from stache_verify.checker.kernel.moves import Moves
from stache_verify.checker.kernel.space import Space

WIDTH, CELLS = 3, 6
SINGLE = {"relu": lambda z: z.clip(0), "tanh": np.tanh, "abs": np.abs, "sin": np.sin}
PAIRED = {"maximum": np.maximum, "product": np.multiply}


def random_graph(random, factors):
    """Some nodes are used twice. Only an affine one takes the input, as it allows for its cast."""
    nodes, scale = [], 10.0 ** random.choice([0, 0, 0, -6, 3])
    for count in range(1, random.integers(4, 11)):
        affine = count % 2 or random.random() < 0.1
        operands = [count - 1, int(random.integers(0 if affine else 1, count))]
        if affine:
            operands = operands[: random.integers(1, 3)]
            weight, bias = random.normal(size=(WIDTH, WIDTH * len(operands))), scale * random.normal(size=WIDTH)
            step = {"weight": np.float32(weight).astype(float), "bias": np.float32(bias).astype(float)}
            nodes.append({"operation": "affine", "operands": operands, "exact": False, "spare": 0} | step)
        else:
            name = random.choice(["relu"] * 6 + [*SINGLE, *PAIRED])
            nodes.append({"operation": name, "operands": operands[: 1 + (name in PAIRED)], "double": False})
    matrix = scale * random.normal(size=(factors, WIDTH))
    inputs = {"matrix": matrix, "offset": -2 * matrix.sum(axis=0), "linear": np.arange(factors), "tabled": []}
    return inputs | {"nodes": nodes, "width": WIDTH, "stretch": 1, "softmax": False}


def run(graph, states):
    """Every node, in float32."""
    values = [graph["offset"] + states @ graph["matrix"]]
    for node in graph["nodes"]:
        operands = [np.float32(values[operand]) for operand in node["operands"]]
        if node["operation"] == "affine":
            values.append(np.hstack(operands) @ np.float32(node["weight"].T) + np.float32(node["bias"]))
        else:
            values.append((SINGLE | PAIRED)[node["operation"]](*operands))
    return values


def random_tree(random, names, fixed=()):
    free = [unit for unit, name in enumerate(names) if name == "relu" and unit not in fixed]
    if free and len(fixed) < 2 and random.random() < 0.4:
        unit = int(random.choice(free))
        return [unit, *(step for _ in "01" for step in random_tree(random, names, (*fixed, unit)))]
    numbers = {u: random.choice([-1, -1, random.uniform(-1, 1)]) for u, name in enumerate(names) if name in SINGLE}
    numbers |= {unit: random.choice([0, random.random()]) for unit in fixed}
    return [[part for unit, number in numbers.items() for part in (unit, float(number))]]


@pytest.mark.parametrize("seed", range(60))
def test_ranges_and_bounds_hold_in_every_state(seed):
    random = np.random.default_rng(seed)
    kinds = random.choice(["numerical", "cyclic", "categorical"], 4)
    space = Space((Factor(f"x{i}", kind, int(random.integers(1, 8))) for i, kind in enumerate(kinds)), None, {})
    graph, centre = random_graph(random, len(kinds)), random.integers(space.sizes)
    lo, hi = np.sort(random.integers(space.sizes, size=(2, CELLS, len(kinds))), axis=0)
    lo[:2], hi[:2] = 0, space.sizes - 1
    states = np.array([*itertools.product(*map(range, space.sizes))])
    apart = space.distances(states, centre).sum(axis=1)
    boxed = ((lo[:, None] <= states) & (states <= hi[:, None])).all(axis=2)
    far = np.where(boxed, apart, 99).min(axis=1) + random.integers(5, size=CELLS)
    names = [node["operation"] for node in graph["nodes"] if node["operation"] != "affine" for _ in range(WIDTH)]
    choices = [("hull", True, 0.7), ("ranges", "backward", 0.3)]
    hints = [{key: value for key, value, chance in choices if random.random() < chance} for _ in range(CELLS)]
    hints = [hint | {"cases": [random_tree(random, names)]} for hint in hints]
    claims = Claims(np.arange(CELLS), random.normal(size=(CELLS, WIDTH)), np.zeros(CELLS))
    with np.errstate(all="ignore"):
        enclosure = Enclosure(graph, Moves(lo, hi, space.distances, centre, far), hints)
        least, values = enclosure.slack(claims), run(graph, states)
    for cell in np.flatnonzero(enclosure.finite):
        inside = boxed[cell] & (apart <= far[cell])
        assert least[cell] <= (values[-1][inside] @ claims.weights[cell]).min()
        for value, found in zip(enclosure.values, values, strict=True):
            assert ((value.low[cell] <= found[inside]) & (found[inside] <= value.high[cell])).all()
