"""Small random worlds, and the definitions by plain enumeration."""

import itertools
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from stache_verify import Domain, Factor


@dataclass
class World:
    kinds: list
    sizes: list
    holes: list
    table: np.ndarray
    frozen: tuple = ()

    @property
    def states(self):
        return [state for state in itertools.product(*map(range, self.sizes)) if state not in self.holes]

    def domain(self):
        make = {"cyclic": Factor.cyclic, "categorical": Factor.categorical}
        factors = [
            make[kind](f"f{i}", range(size)) if kind in make else Factor.numerical(f"f{i}", 0, size - 1)
            for i, (kind, size) in enumerate(zip(self.kinds, self.sizes, strict=True))
        ]
        holes = [" or ".join(f"f{i} != {code}" for i, code in enumerate(hole)) for hole in self.holes]
        return Domain(factors, actions=3, valid=" and ".join(f"({hole})" for hole in holes) or None)

    def policy(self, observation):
        state = tuple(int(x) for x in observation)
        assert state not in self.holes
        return int(self.table[state])

    def distance(self, a, b):
        if any(a[i] != b[i] for i in self.frozen):
            return np.inf
        steps = [(kind, abs(x - y), size) for kind, size, x, y in zip(self.kinds, self.sizes, a, b, strict=True)]
        return sum({"numerical": d, "cyclic": min(d, size - d), "categorical": min(d, 1)}[k] for k, d, size in steps)

    def nearest(self, seed):
        """The radius and the minimal counterfactuals."""
        others = {state: self.distance(seed, state) for state in self.states if self.table[state] != self.table[seed]}
        radius = min(set(others.values()) - {np.inf}, default=None)
        return radius, [state for state, distance in others.items() if distance == radius]

    def regions(self):
        found = {}
        for seed in self.states:
            if seed not in found:
                region, rest = [seed], [s for s in self.states if s != seed and self.table[s] == self.table[seed]]
                for state in region:
                    region += (near := [other for other in rest if self.distance(state, other) == 1])
                    rest = [other for other in rest if other not in near]
                found |= dict.fromkeys(region, frozenset(region))
        return found


@st.composite
def worlds(draw, most=60):
    sizes = []
    for _ in range(draw(st.integers(1, 4))):
        sizes.append(draw(st.integers(1, min(11, most // int(np.prod(sizes))))))
    kinds = [draw(st.sampled_from(["numerical", "cyclic", "categorical"])) for _ in sizes]
    random = np.random.default_rng(draw(st.integers(0, 2**20)))
    states = list(itertools.product(*map(range, sizes)))
    holey, varied = draw(st.sampled_from([0.3, 0, 0.7])), draw(st.sampled_from([0.15, 0.5, 1]))
    holes = [states[i] for i in random.permutation(len(states))[1:] if random.random() < holey]
    return World(kinds, sizes, holes, random.integers(3, size=sizes) * (random.random(sizes) < varied))


def rows_of(result):
    """For each state: its radius (0 for none, -1 if undecided) and its region's number."""
    table = result.context.table
    states = map(tuple, result.context.domain.space.unrank(table.ranks).tolist())
    return dict(zip(states, zip(table.radii.tolist(), table.regions.tolist(), strict=True), strict=True))


def claims(result):
    return {key: value for key, value in result.to_dict().items() if key not in ("queries", "near_ties")}
