"""Three solvers, each asked for a move in a ball at which one rival action leads: see `problem.radius_by`."""

import warnings
from fractions import Fraction

import numpy as np


def by_z3(ball, bounds, rival):
    """The whole network in linear arithmetic, with an if-then-else for each ReLU that can take both signs."""
    import z3

    units, _, most, leads = ball.folded(bounds)
    moves, steps = z3.IntVector("move", len(ball.lo)), z3.IntVector("steps", len(ball.lo))
    outputs = z3.RealVector("unit", len(units))
    terms = [*map(z3.ToReal, moves), *outputs, z3.RealVal(1)]

    def number(value):  # float32 keeps the rationals short
        return z3.RealVal(Fraction(float(np.float32(value))))

    def linear(row):
        return z3.Sum([z3.RealVal(0), *(number(row[i]) * terms[i] for i in np.flatnonzero(row))])

    solver = z3.Solver()
    for move, step, lo, hi in zip(moves, steps, ball.lo.tolist(), ball.hi.tolist(), strict=True):
        solver.add(lo <= move, move <= hi, step >= move, step >= -move)
    for output, value, greatest in zip(outputs, map(linear, units), most, strict=True):
        solver.add(output == z3.If(value > 0, value, 0), output >= 0, output >= value)
        solver.add(output <= number(greatest + 1e-4))
    solver.add(z3.Sum(steps) <= ball.radius, linear(leads[rival]) <= 0)
    answer = solver.check()
    if answer == z3.unknown:
        raise ArithmeticError(f"Z3 answered unknown: {solver.reason_unknown()}")
    return np.array([solver.model()[move].as_long() for move in moves]) if answer == z3.sat else None


def by_milp(ball, bounds, rival):
    """Big-M, with a binary for each ReLU that can take both signs. HiGHS minimises the distance itself."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    units, least, most, leads = ball.folded(bounds)
    k, n = len(ball.lo), len(units)
    move, output, active, steps = np.split(np.eye(2 * (k + n)), [k, k + n, k + 2 * n])
    terms, constant = np.vstack([move, output]), units[:, -1]
    excess = output - units[:, :-1] @ terms
    constraints = [
        LinearConstraint(np.vstack([steps - move, steps + move]), lb=0),
        LinearConstraint(steps.sum(axis=0), ub=ball.radius),
        LinearConstraint(leads[rival, :-1] @ terms, ub=-leads[rival, -1]),
        LinearConstraint(excess, lb=constant),
        LinearConstraint(excess - least[:, None] * active, ub=constant - least),
        LinearConstraint(output - most[:, None] * active, ub=0),
    ]
    ranges = Bounds(np.r_[ball.lo, np.zeros(2 * n + k)], np.r_[ball.hi, most, np.ones(n), np.full(k, ball.radius)])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Unrecognized options")  # scipy passes `threads` on to HiGHS
        found = milp(
            steps.sum(axis=0),
            constraints=constraints,
            integrality=1 - output.sum(axis=0),
            bounds=ranges,
            options={"mip_rel_gap": 0, "threads": 1},
        )
    if found.status not in (0, 2):
        raise ArithmeticError(f"HiGHS gave no answer: {found.message}")
    return np.rint(found.x[:k]).astype(np.int64) if found.status == 0 else None


by_milp.minimises = True


def by_marabou(ball, bounds, rival):
    """Over the reals first, which is quicker and often enough; then with a disjunction for each integer input."""
    move = _marabou(ball, bounds, rival, whole=False)
    if move is not None and np.abs(move - np.rint(move)).max() > 1e-6:
        move = _marabou(ball, bounds, rival, whole=True)
    return None if move is None else np.rint(move).astype(np.int64)


def _marabou(ball, bounds, rival, whole):
    """The network goes in layer by layer, so that Marabou's own DeepPoly analysis applies."""
    from maraboupy import MarabouCore as core

    query, kinds = core.InputQuery(), core.Equation
    query.setNumberOfVariables(0)  # a new query holds whatever was in memory

    def variables(least, most):
        first = query.getNumberOfVariables()
        query.setNumberOfVariables(first + len(least))
        for variable, (lo, hi) in enumerate(zip(least, most, strict=True), first):
            query.setLowerBound(variable, float(lo))
            query.setUpperBound(variable, float(hi))
        return list(range(first, first + len(least)))

    def equation(kind, coefficients, terms, scalar):
        made = core.Equation(kind)
        for coefficient, variable in zip(coefficients, terms, strict=True):
            made.addAddend(float(coefficient), variable)
        made.setScalar(float(scalar))
        return made

    def affine(weight, bias, inputs, least, most):
        outputs = variables(least, most)
        for row, constant, output in zip(weight, bias, outputs, strict=True):
            query.addEquation(equation(kinds.EQ, [*row, -1], [*inputs, output], -constant))
        return outputs

    moves = layer = variables(ball.lo, ball.hi)
    kept = np.ones(len(moves), bool)
    for (weight, bias), (least, most) in zip(ball.layers[:-1], bounds, strict=False):
        alive = most > 0
        sums = affine(weight[alive][:, kept], bias[alive], layer, least[alive], most[alive])
        layer, kept = variables(np.maximum(least[alive], 0), most[alive]), alive
        for pair in zip(sums, layer, strict=True):
            core.addReluConstraint(query, *pair)
    weight, bias = ball.layers[-1]
    (lead,) = affine(weight[[rival]][:, kept], bias[[rival]], layer, bounds[-1][0][[rival]], [0])
    query.markOutputVariable(lead, 0)
    steps = variables(0 * ball.lo, np.maximum(-ball.lo, ball.hi))
    query.addEquation(equation(kinds.LE, np.ones(len(steps)), steps, ball.radius))
    for index, (move, step) in enumerate(zip(moves, steps, strict=True)):
        query.markInputVariable(move, index)
        for sign in (1, -1):
            query.addEquation(equation(kinds.GE, [1, sign], [step, move], 0))
        if whole:
            values = range(ball.lo[index], ball.hi[index] + 1)
            core.addDisjunctionConstraint(query, [[equation(kinds.EQ, [1], [move], value)] for value in values])
    options = core.Options()
    options._verbosity = 0
    options._splittingStrategy = "relu-violation"  # the quickest of three tried; the default splits the inputs
    answer, values, _ = core.solve(query, options)
    if answer not in ("sat", "unsat"):
        raise ArithmeticError(f"Marabou answered {answer}.")
    return np.array([values[move] for move in moves]) if answer == "sat" else None


# By name: the encoding, and the module that it needs.
SOLVERS = {"Z3": (by_z3, "z3"), "MILP": (by_milp, "scipy.optimize"), "Marabou": (by_marabou, "maraboupy.MarabouCore")}
