"""On random small plants and networks, no simulated run leaves an enclosure."""

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stache_verify.engines.closed_loop.plant.proofs import closed_loop
from stache_verify.kernel.plant.flow import Course, Flow
from stache_verify.kernel.plant.key_runs import holds, keys_in_batches, keys_of, packed, unpacked
from stache_verify.kernel.plant.lattice import Lattice
from stache_verify.kernel.plant.pieces import InitialPieces
from stache_verify.kernel.plant.zonotopes import Folding, Zonotopes
from tests.plants.loops import Problem, domain_of
from tests.worlds import network

FORMS = [
    "{} + {}", "{} - {}", "{} * {}", "{} / 3", "{} / (2 + abs({}))", "-{}", "{} ** 2", "{} ** 3", "(9 + {} ** 2) ** -1",
    "sin(3 * {})", "cos({} * pi)", "tanh({})", "exp(-abs({}))", "sqrt({} ** 2 + y * y)", "min({}, {})",
    "max({}, {}, 0.2)", "clip({}, -0.1, 0.25)", "clip({}, {}, {})", "{} if {} > {} else 0.3",
    "{} if clip(x, 0.2, 1) == 0.2 else {}", "{} * (not 0.1 <= abs(y) < 0.25 or -x > -0.21)",
]  # fmt: skip
TERMS = st.recursive(
    st.sampled_from(["x", "y", "x", "y", "push", "wind", "0.5"]),
    lambda inner: st.builds(lambda form, *parts: f"({form.format(*parts)})", st.sampled_from(FORMS), *[inner] * 3),
    max_leaves=5,
)
# What the policy returns, how many outputs that takes, and the push that they give.
RETURNS = [
    ({"actions": ["left", "stay", "right"]}, 3, "(action == 'right') - (action in ['left'])"),
    ({"actions": {"way": 2, "gear": ["low", "high"]}}, 4, "(way - 0.5) * (2 if gear != 'low' else 1)"),
    ({"controls": ["u"]}, 1, "u"),
    ({"controls": ["u", "v"]}, 2, "u - v"),
]
DIRECTIONS = np.array([[np.cos(angle), np.sin(angle)] for angle in np.linspace(0, np.pi, 48, endpoint=False)]).T


@st.composite
def problems(draw, rate=0.9, **prop):
    returns, outputs, push = draw(st.sampled_from(RETURNS))
    size, wind = draw(st.sampled_from([0.002, 0.05])), draw(st.sampled_from([0, 0.01]))
    plant = {
        "initial": {"x": [0.2 - size, 0.2 + size], "y": draw(st.sampled_from([0.25, [0.25 - size, 0.25]]))},
        "disturbance": {"wind": [-wind, 2 * wind]},
        "slack": draw(st.sampled_from([0, 1e-9])),
        "let": {"push": f"tanh({push})"},
        "next": {
            "x": f"{rate} * x + 0.2 * y + 0.2 * tanh({draw(TERMS)})",
            "y": f"{rate} * y - 0.2 * x + 0.1 * push + wind + 0.2 * tanh({draw(TERMS)})",
        },
    } | draw(st.sampled_from([{}, {"ends": "x > 0.3 and y <= 0.3"}]))
    items = draw(st.sampled_from([["x", "y"], ["sin(x)", "x * y", "y"]]))
    module = network(draw(st.integers(0, 9999)), len(items), draw(st.sampled_from(["ReLU", "Tanh"])), outputs=outputs)
    tolerance = draw(st.sampled_from([{}, {"tolerance": {"x": 0.02}}]))
    return Problem(
        module, domain_of(plant, items, **returns), {"time": 10}, **tolerance, **(prop or {"always": "true"})
    )


def inside(states, centre, generators):
    """Whether each state lies in one of the sets, as seen from every direction. The simulation rounds too."""
    reach = np.abs(generators @ DIRECTIONS).sum(axis=1) + 1e-15
    return (np.abs((states[:, None] - centre) @ DIRECTIONS) <= reach).all(axis=2).any(axis=1).all()


@settings(max_examples=settings.default.max_examples // 4)
@given(problems(), st.sampled_from([(0, 0), (3, 0), (0, 2)]))
def test_no_run_leaves_the_sets(problem, kept):
    loop, folding = closed_loop(problem.subject, problem.prop), Folding(np.array([1.0, 0.5]), *kept)
    halves = InitialPieces.of([["split", 0], ["piece"], ["piece"]], 2)
    for steps, states in enumerate(problem.runs(3), 1):
        flow = Flow(loop, folding, halves, Course(steps), lambda: None)
        assume(not flow.fault.any())
        assert inside(states, flow.sets.centre, flow.sets.generators)


@settings(max_examples=settings.default.max_examples // 30)
@given(problems(rate=0.5, always="abs(x) <= 0.7 and abs(y) <= 0.8"))
def test_what_is_proved_for_all_time_holds_every_simulated_run(problem):
    """Each factor keeps at most 0.7 of the larger one and gains at most 0.32, so the plant is stable."""
    attempt = problem.attempt()
    assume(attempt.proof is not None)
    assert problem.confirm(attempt.proof).steps is None
    low, high = attempt.boxes
    for states in problem.runs(40, 20):
        assert ((low <= states[:, None]) & (states[:, None] <= high)).all(axis=2).any(axis=1).all()
        assert (np.abs(states) <= (0.7, 0.8)).all()


@settings(max_examples=settings.default.max_examples // 3)
@given(st.integers(0, 9999), st.integers(1, 4), st.sampled_from([0, 2]))
def test_the_cells_that_a_set_touches_hold_it_and_survive_packing(seed, width, kept):
    random = np.random.default_rng(seed)
    edges = random.normal(size=(width, width)) + 3 * np.eye(width)
    assume(np.linalg.cond(edges) < 20)
    lattice = Lattice(random.normal(size=width), edges)
    centre, generators = 9 * random.normal(size=(3, width)), random.normal(size=(3, 2 * width + kept, width)) / 3
    generators[:, 0], generators[:, -1] = 0, 15 * generators[:, -1]
    runs = lattice.touched(Zonotopes(centre, generators, 0 * centre))
    points = centre[:, None] + random.uniform(-3, 3, (2000, generators.shape[1])).clip(-1, 1) @ generators
    whole = np.rint(np.linalg.solve(edges.T, (points.reshape(-1, width) - lattice.centre).T).T).astype(int)
    assert holds(runs, (whole + lattice.side // 2) @ lattice.places).all()
    assert np.array_equal(unpacked(packed(runs), lattice.side**width), runs)
    assert np.array_equal(np.concatenate([*keys_in_batches(runs, 100)]), keys_of(runs))
