"""Random expressions. In a rule of a grammar, `$word` stands for an expression of that sort."""

import re

# For each sort: the rules that end an expression soon, and those that nest.
COMMON = {
    "relation": (["<", "<=", "==", "!=", ">=", ">"], []),
    "constant": (["0", "1", "2", "-1", "0.5", "-0.25", "1.5"], []),
    "number": (
        ["$constant", "$factor", "$factor"],
        ["($number + $number)", "($number - $number - $number)", "($constant * $number)", "($number * $constant)",
         "($factor * $factor)", "(-$number)", "(+$number)", "abs($number)", "min($number, $number)",
         "max($number, $number, $number)", "($number if $condition else $number)", "($condition)"],
    ),
    "condition": (
        ["$simple", "$simple", "$named", "$fixed"],
        ["($number $relation $number)", "($number $relation $number)", "($number $relation $number $relation $number)",
         "($number in [$number, $constant])", "($number not in [$constant])", "(not $condition)",
         "($condition and $condition)", "($condition and $condition and $simple)", "($condition or $condition)",
         "($condition if $condition else $condition)", "($condition == $condition)", "($condition != $condition)"],
    ),
    "simple": (
        ["($factor $relation $constant)", "($constant $relation $constant * $factor)",
         "(abs($factor - $constant) $relation $constant)", "($constant * $factor + $factor == $constant)"],
        [],
    ),
    "fixed": (["true", "False", "(not true)", "(1 == 2)", "(0.5 == 0.5)", "(1 < 2)", "(x <= x)", "(x in [])"], []),
}  # fmt: skip


def written(random, grammar, sort, depth):
    ending, nesting = grammar[sort]
    rule = random.choice(nesting if nesting and depth > 0 and random.random() < 0.8 else ending)
    return re.sub(r"\$(\w+)", lambda found: written(random, grammar, found[1], depth - 1), rule)


def extended(grammar, **sorts):
    """With further rules."""
    more = {sort: [a + b for a, b in zip(grammar.get(sort, ([], [])), sorts[sort], strict=True)] for sort in sorts}
    return grammar | more


def real_grammar(factors, named):
    """The sort `real` has every function. Its conditions compare only numbers that float64 holds exactly."""
    real = (
        ["$factor", "$factor", "$number", "0.1", "pi"],
        ["($real + $real)", "($real - $real)", "($real * $real)", "($real / 3)", "($real / (2 + abs($real)))",
         "(-$real)", "($real) ** 2", "($real) ** 3", "(1 + ($real) ** 2) ** -2", "($real) ** 0", "sin($real)",
         "cos($real)", "tanh($real)", "exp(-abs($real))", "sqrt(0.25 + abs($real))", "min($real, $real)",
         "max($real, $real)", "clip($real, $real, $real)", "($real if $condition else $real)"],
    )  # fmt: skip
    return extended(COMMON, factor=(factors, []), named=(named, []), real=real)
