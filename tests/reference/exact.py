"""What an expression means, in fractions. It shares no code with the package."""

import ast
import operator
from fractions import Fraction
from functools import cache
from itertools import pairwise

import mpmath

OPERATORS = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: lambda a, b: Fraction(a) / b,
    ast.Pow: lambda a, b: Fraction(a) ** b, ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Not: operator.not_,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Eq: operator.eq,
    ast.NotEq: operator.ne, ast.In: lambda a, b: a in b, ast.NotIn: lambda a, b: a not in b, ast.And: all, ast.Or: any,
}  # fmt: skip


def precisely(function):
    """To 60 digits, which is far closer than any float64 bound."""

    def at(number):
        with mpmath.workdps(60):
            return Fraction(str(function(mpmath.mpf(number.numerator) / number.denominator)))

    return at


NAMES = {name: precisely(getattr(mpmath, name)) for name in ("sin", "cos", "tanh", "exp", "sqrt")}
NAMES |= {"abs": abs, "min": min, "max": max, "clip": lambda x, least, most: min(max(x, least), most)}
NAMES |= {"true": True, "false": False, "pi": 4 * precisely(mpmath.atan)(1)}

parsed = cache(lambda text: ast.parse(text, mode="eval").body)


def meaning(text, names):
    """In `names`, a label is a string, a flag is a truth value, and a number is a fraction."""

    def value(node):
        match node:
            case ast.Constant(value=float(number)):
                return Fraction(repr(number))
            case ast.Constant():
                return node.value
            case ast.Name(id=name):
                return names[name] if name in names else NAMES[name]
            case ast.List():
                return [value(item) for item in node.elts]
            case ast.Call():
                return value(node.func)(*map(value, node.args))
            case ast.IfExp():
                return value(node.body if value(node.test) else node.orelse)
            case ast.UnaryOp():
                return OPERATORS[type(node.op)](value(node.operand))
            case ast.BinOp():
                return OPERATORS[type(node.op)](value(node.left), value(node.right))
            case ast.BoolOp():
                return OPERATORS[type(node.op)](map(value, node.values))
        sides = pairwise(map(value, [node.left, *node.comparators]))
        return all(OPERATORS[type(relation)](*pair) for relation, pair in zip(node.ops, sides, strict=True))

    return value(parsed(text))
