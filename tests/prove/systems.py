"""Small systems for the tests: random ones, and a few whose answers are known in closed form."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import product

from hypothesis import strategies as st

from stache_verify.domains.domain import Domain
from stache_verify.space.factor import Factor

ACTIONS = ("a", "b", "c")


@dataclass
class System:
    """A state is (x, y). `table[state, action]` maps (successor, terminated) to an exact probability."""

    width: int
    height: int
    kind: str  # of y
    valid: list
    initial: dict
    table: dict
    choice: dict

    def domain(self):
        def dynamics(state, action):
            outcomes = self.table[(state["x"], state["y"]), action]
            return [(float(p), {"x": x, "y": y}, 0.0, ended) for ((x, y), ended), p in outcomes.items()]

        y = Factor.numerical("y", 0, self.height - 1)
        return Domain(
            [Factor.numerical("x", 0, self.width - 1), y if self.kind == "numerical" else self._listed()],
            actions=ACTIONS,
            valid=among(self.valid),
            dynamics=dynamics,
            initial=[(float(p), {"x": x, "y": y}) for (x, y), p in self.initial.items()],
        )

    def _listed(self):
        return getattr(Factor, self.kind)("y", range(self.height))

    def policy(self):
        return lambda observation: ACTIONS.index(self.choice[int(observation[0]), int(observation[1])])


def among(states):
    return " or ".join(f"(x == {x} and y == {y})" for x, y in states) or "False"


def _distribution(random, keys):
    weights = {key: random.randint(1, 4) for key in keys}
    return {key: Fraction(weight, sum(weights.values())) for key, weight in weights.items()}


@st.composite
def systems(draw, chancy=False):
    """A chancy system is larger and branches more, so that most probabilities are neither 0 nor 1."""
    random = draw(st.randoms(use_true_random=True))
    width, height, most = (
        random.randint(1 + 2 * chancy, 5),
        random.randint(1 + chancy, 4),
        random.randint(1 + 2 * chancy, 4),
    )
    states = list(product(range(width), range(height)))
    valid = [state for state in states if random.random() < 0.85] or states[:1]
    ending = random.choice((0.1 * chancy, 0.1, 0.3))

    def outcome(state):
        if random.random() < ending:
            return random.choice(states), True
        return random.choice([other for other in valid if other > state or random.random() < 0.3] or valid), False

    table = {
        (state, action): _distribution(random, [outcome(state) for _ in range(random.randint(1 + chancy, most))])
        for state in valid
        for action in ACTIONS
    }
    initial = _distribution(random, [random.choice(valid[: 1 + len(valid) // 2]) for _ in range(random.randint(1, 3))])
    choice = {state: random.choice(ACTIONS) for state in valid}
    return System(width, height, random.choice(("numerical", "cyclic", "categorical")), valid, initial, table, choice)


def random_condition(random, system, share):
    text = among(state for state in product(range(system.width), range(system.height)) if random.random() < share)
    return random.choice((text, text, f"({text}) and action != 'a'", f"({text}) or action == 'b'"))


def random_noise(random, system):
    tolerance = {"x": random.choice((0, 1, 1.5))} | ({"y": 1} if system.kind == "numerical" else {})
    frozen = {"noise": random.randint(1, 2), "freeze": [random.choice("xy")]}
    return random.choice(({}, {}, {"noise": 1}, {"noise": 2}, frozen, {"tolerance": tolerance}))


def line(last, step, start, actions=("go",)):
    """States 0 to `last`; `step(x, action)` lists (probability, successor, terminated)."""

    def dynamics(state, action):
        return [(p, {"x": x}, 0.0, ended) for p, x, ended in step(state["x"], action)]

    return Domain([Factor.numerical("x", 0, last)], actions=actions, dynamics=dynamics, initial={"x": start})


def ruin(last, start, up=0.5):
    """The gambler's ruin: a walk that ends at 0 or at `last`."""
    return line(last, lambda x, _: [(up, x + 1, x + 1 == last), (1 - up, x - 1, x == 1)], start)


def first(observation):
    return 0
