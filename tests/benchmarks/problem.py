"""The radius of a ReLU network as the peers see it, and the help that each of them gets.

They work in float64 or exact reals, not float32, and owe only the radius. So that none is a straw man, a local search
hands them a near counterfactual, two-valued factors are split into cases for them, and every unit comes with
linear-relaxation bounds over the ball.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from stache_verify.space.typed import parse_state


@dataclass(frozen=True)
class Problem:
    """A move is a whole number of steps from the seed in each factor; its distance is their sum."""

    layers: list  # (weight, bias), from a move to the scores, with a ReLU between them
    lo: np.ndarray
    hi: np.ndarray

    @staticmethod
    def around(oracle, state):
        space, wiring = oracle.space, oracle.wiring()
        seed, (first, *rest) = parse_state(space, state), wiring.network.layers
        if any(f.kind != "numerical" and f.size > 2 for f in space.factors) or not space.valid.trivial:
            raise ValueError("The peers take only a full product of numerical and two-valued factors.")
        if [node.operation.name for node in wiring.network.nodes[1:]] != ["affine", *["relu", "affine"] * len(rest)]:
            raise ValueError("The peers take only ReLU networks.")
        inputs = wiring.inputs(np.eye(len(seed) + 1, len(seed), -1, np.int64))
        steps = first.weight @ (inputs[1:] - inputs[0]).T
        layers = [(steps, first.bias + first.weight @ wiring.inputs(seed[None])[0])]
        return Problem([*layers, *((layer.weight, layer.bias) for layer in rest)], -seed, space.sizes - 1 - seed)

    def scores(self, moves):
        for weight, bias in self.layers[:-1]:
            moves = np.maximum(moves @ weight.T + bias, 0)
        return moves @ self.layers[-1][0].T + self.layers[-1][1]

    def against_rivals(self):
        """The same network, whose outputs are now the lead of the seed's action over each other one."""
        (weight, bias), action = self.layers[-1], self.scores(0 * self.lo).argmax()
        leads = np.delete(weight[action] - weight, action, axis=0), np.delete(bias[action] - bias, action)
        return Problem([*self.layers[:-1], leads], self.lo, self.hi)

    def settings(self):
        """A move for each way to set the two-valued factors, one step of which would ruin every bound."""
        return np.array([*product(*((a, b) if b - a == 1 else (0,) for a, b in zip(self.lo, self.hi, strict=True)))])

    def within(self, radius, setting):
        """The moves that can follow a setting."""
        (weight, bias), *rest = self.layers
        radius -= int(np.abs(setting).sum())
        lo, hi = np.clip([self.lo, self.hi], -radius, radius) * (self.hi - self.lo > 1)
        return Ball([(weight, bias + weight @ setting), *rest], lo, hi, radius)


@dataclass(frozen=True)
class Ball(Problem):
    radius: int

    def bounds(self):
        """(least, greatest) of each layer before its ReLU: CROWN over the ball, cut by interval arithmetic."""
        found = []
        for weight, bias in self.layers:
            slope, constant = np.vstack([weight, -weight]), np.concatenate([bias, -bias])
            interval = -np.inf
            if found:
                least, most = np.maximum(found[-1], 0)
                interval = constant + np.maximum(slope, 0) @ least + np.minimum(slope, 0) @ most
            for (earlier, offset), (least, most) in reversed(list(zip(self.layers, found, strict=False))):
                above, below = np.maximum(most, 0), np.maximum(-least, 0)
                chord = above / np.maximum(above + below, 1e-300)
                constant = constant + np.minimum(slope, 0) @ (chord * below)
                slope = slope * np.where(slope < 0, chord, above > below)
                slope, constant = slope @ earlier, constant + slope @ offset
            lower, negated = np.split(np.maximum(constant + self._least(slope), interval) - 1e-9, 2)
            found.append((lower, -negated))
        return found

    def _least(self, slope):
        """A fractional knapsack: the steepest factors get the distance first."""
        order = np.argsort(-np.abs(slope), axis=1)
        room = np.take_along_axis(np.where(slope > 0, -self.lo, self.hi), order, axis=1)
        spent = np.clip(self.radius - (room.cumsum(axis=1) - room), 0, room)
        return -(np.take_along_axis(np.abs(slope), order, axis=1) * spent).sum(axis=1)

    def folded(self, bounds):
        """(units, their least, their greatest, leads), with the units that keep one sign folded away.

        A row holds the coefficients of the move, then of each remaining unit's output, then a constant.
        """
        loose = [(least < 0) & (most > 0) for least, most in bounds[:-1]]
        used = len(self.lo)
        basis = np.eye(used + sum(mask.sum() for mask in loose) + 1)
        rows, units = basis[:used], []
        for (weight, bias), (least, _), mask in zip(self.layers, bounds, loose, strict=False):
            rows = weight @ rows + np.outer(bias, basis[-1])
            units.append(rows[mask])
            rows[least < 0] = 0
            rows[mask] = basis[used : used + mask.sum()]
            used += mask.sum()
        least, most = np.hstack([np.array(ends)[:, mask] for ends, mask in zip(bounds, loose, strict=False)])
        weight, bias = self.layers[-1]
        return np.vstack(units), least, most, weight @ rows + np.outer(bias, basis[-1])


def radius_by(peer, problem):
    """`peer(ball, bounds, rival)` gives a move in the ball at which that rival's score leads or ties, or None."""
    problem = problem.against_rivals()
    best = _first_guess(problem)
    for setting, rival in product(problem.settings(), range(len(problem.layers[-1][1]))):
        while True:
            radius = int((problem.hi - problem.lo).sum() if best is None else np.abs(best).sum() - 1)
            if radius < max(1, np.abs(setting).sum()):
                break
            ball = problem.within(radius, setting)
            bounds = ball.bounds()
            move = None if bounds[-1][0][rival] > 0 else peer(ball, bounds, rival)
            if move is None:
                break
            if np.abs(move).sum() > ball.radius:
                raise ArithmeticError("The peer's answer lies outside the ball.")
            best = _nearer(problem, setting + move)
            if getattr(peer, "minimises", False):
                break
    return None if best is None else int(np.abs(best).sum())


def _first_guess(problem):
    """The best of a greedy walk towards each rival, and of the nearest change along one factor."""
    axes, found = np.eye(len(problem.lo), dtype=np.int64), []
    lines = np.vstack(
        [np.outer(np.arange(a, b + 1), axis) for a, b, axis in zip(problem.lo, problem.hi, axes, strict=True)]
    )
    if len(changed := lines[problem.scores(lines).min(axis=1) < 0]):
        found.append(changed[np.abs(changed).sum(axis=1).argmin()])
    for move, rival in product(problem.settings(), range(len(problem.layers[-1][1]))):
        for _ in range(min((np.abs(other).sum() for other in found), default=(problem.hi - problem.lo).sum())):
            moves = _inside(problem, move + np.vstack([axes, -axes]))
            moves = moves[np.abs(moves).sum(axis=1) > np.abs(move).sum()]
            if not len(moves):
                break
            leads = problem.scores(moves)[:, rival]
            move = moves[leads.argmin()]
            if leads.min() < 0:
                found.append(move)
                break
    return min((_nearer(problem, move) for move in found), key=lambda move: np.abs(move).sum(), default=None)


def _nearer(problem, move):
    """Step towards the seed while the action stays changed; else trade a step of one factor for one of another."""
    axes = np.eye(len(move), dtype=np.int64)
    while move.any():
        inward = move - (np.sign(move) * axes)[move != 0]
        if (leads := problem.scores(inward).min(axis=1)).min() < 0:
            move = inward[leads.argmin()]
            continue
        traded = _inside(problem, (inward[:, None] + np.vstack([axes, -axes])).reshape(-1, len(move)))
        if (leads := problem.scores(traded).min(axis=1)).min() >= min(problem.scores(move).min(), 0) - 1e-9:
            return move
        move = traded[leads.argmin()]
    return move


def _inside(problem, moves):
    return moves[((problem.lo <= moves) & (moves <= problem.hi)).all(axis=1)]


def moves_within(problem, radius):
    """The whole ball."""
    moves = np.zeros((1, 0), np.int64)
    for lo, hi in zip(problem.lo, problem.hi, strict=True):
        left = radius - np.abs(moves).sum(axis=1)
        steps = range(max(lo, -radius), min(hi, radius) + 1)
        moves = np.vstack([np.insert(moves[left >= abs(step)], moves.shape[1], step, axis=1) for step in steps])
    return moves
