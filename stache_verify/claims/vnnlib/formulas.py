"""The assertions of a VNN-LIB file, as text in the expression language of properties. All numbers stay exact."""

import decimal
import math
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any

from stache_verify.claims.vnnlib.declarations import Declarations
from stache_verify.claims.vnnlib.syntax import SExpression, refuse
from stache_verify.runtime import limits
from stache_verify.space.numbers import exact_text

_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d{1,9})?", re.ASCII)
_COMPARISONS = {"<=": "<=", ">=": ">=", "<": "<", ">": ">", "=": "==", "==": "=="}
_MIRRORED = {"<=": ">=", ">=": "<=", "<": ">", ">": "<", "==": "=="}
_CONSTANT = ""  # the key of a linear form's constant term
_PLACES = 160  # every float32, and every point halfway between two, is a decimal with at most 150 places
_BEYOND = Fraction(10**39)  # more than any float32
_MOST_BITS = 1000
_MOST_SCALE_BITS = 10_000  # in a comparison's common denominator; Python prints no integer of over 4,300 digits
_LEAST_DIGITS = 10  # each number counts as at least this many digits towards the limit on the total

Linear = Counter[str]  # a linear form: the coefficient of each variable, as a Fraction
Ends = tuple[Fraction | None, Fraction | None]
Ranges = dict[str, Ends]


@dataclass(frozen=True)
class Formula:
    text: str  # in the expression language of properties
    ranges: Ranges  # the limits that it implies for each input; None means no limit
    has_outputs: bool
    # If it compares two inputs: each (weights, limit) says that their weighted sum is at most the limit.
    pairs: tuple[tuple[dict[str, Fraction], Fraction], ...] = ()


def conjuncts(term: SExpression) -> list[SExpression]:
    return [found for part in term.parts[1:] for found in conjuncts(part)] if term.head == "and" else [term]


class FormulaReader:
    def __init__(self, declared: Declarations) -> None:
        self.declared = declared
        self.stated: dict[str, list[Ends]] = defaultdict(list)  # every limit given for each input, also under `or`
        self.digits = 0.0  # the total digits of all numbers read or computed so far
        self._equal_to: dict[str, str] = {}

    def equates(self, term: SExpression) -> bool:
        """Whether an asserted formula says that two inputs of one type are equal. They are then one variable."""
        sides = term.parts[1:]
        if term.head not in ("=", "==") or len(sides) != 2 or any(_NUMBER.fullmatch(s.word or "0") for s in sides):
            return False
        names, declared = [self.merged(self.declared.variable(side)) for side in sides], self.declared
        if not all(name in declared.inputs for name in names) or len({name in declared.whole for name in names}) > 1:
            return False
        first, second = sorted(names, key=declared.inputs.__getitem__)
        self._equal_to |= {} if first == second else {second: first}
        return True

    def merged(self, name: str) -> str:
        """The variable that stands for this one, and for all that are equated with it."""
        while name in self._equal_to:
            self._equal_to[name] = self._equal_to.get(self._equal_to[name], self._equal_to[name])  # keeps chains short
            name = self._equal_to[name]
        return name

    def formula(self, term: SExpression, negated: bool = False) -> Formula:
        """Translate a term that is true or false. `negated` says whether it stands under an odd number of `not`."""
        head, arguments = term.head, term.parts[1:]
        if term.word in ("true", "false"):
            return Formula(term.word.title(), {}, False)
        if head in ("and", "or"):
            return joined(head, [self.formula(part, negated) for part in arguments])
        if head == "not" and len(arguments) == 1:
            inner = self.formula(arguments[0], not negated)
            return Formula(f"not ({inner.text})", {}, inner.has_outputs)
        if head == "!=" and len(arguments) == 2:
            equal = SExpression(term.line, None, [SExpression(term.line, "=="), *arguments])
            return self.formula(SExpression(term.line, None, [SExpression(term.line, "not"), equal]), negated)
        if head not in _COMPARISONS or len(arguments) < 2:
            refuse(term.line, "this is no formula. Compare two terms with <=, >=, <, > or =; join with and, or, not.")
        sides = [self.linear(part) for part in arguments]
        differences = (self.sum(term, [a, _scaled(b, -1)]) for a, b in pairwise(sides))
        links = [_comparison(term.line, _COMPARISONS[head], each, self.declared.inputs) for each in differences]
        for name, (low, high) in (pair for link in links for pair in link.ranges.items()):
            self.stated[name].append((high, low) if negated else (low, high))
        return joined("and", links)

    def linear(self, term: SExpression) -> Linear:
        if term.word is not None:
            if _NUMBER.fullmatch(term.word):
                self.count_digits(term, [number := _number(term)])
                return Counter({_CONSTANT: number})
            return Counter({self.merged(self.declared.variable(term)): 1})
        forms = [self.linear(part) for part in term.parts[1:]]
        if term.head == "+" and forms:
            return self.sum(term, forms)
        if term.head == "-" and forms:
            kept = forms[:1] if len(forms) > 1 else []
            return self.sum(term, [*kept, *(_scaled(form, -1) for form in forms[len(kept) :])])
        if term.head not in ("*", "/") or len(forms) < 2:
            refuse(term.line, "this is no linear term. Use numbers, variables, +, - and * by a number.")
        product = forms[0]
        for form in forms[1:]:
            product = _product(term, product, form)
            self.count_digits(term, product.values())
        return product

    def sum(self, term: SExpression, forms: list[Linear]) -> Linear:
        total: Linear = Counter()
        for form in forms:
            total.update(form)
            self.count_digits(term, [total[name] for name in form])
        return total

    def count_digits(self, term: SExpression, numbers: Iterable[Any]) -> None:
        """Add their digits to the total, which is limited. A small file can need many: 1e999 has a thousand."""
        self.digits += sum(max(_bits(number) * math.log10(2), _LEAST_DIGITS) for number in numbers)
        if self.digits > limits.VNNLIB_TOTAL_DIGITS:
            most = limits.VNNLIB_TOTAL_DIGITS
            refuse(term.line, f"its numbers, worked out, pass the limit of {most:,} digits in all. Round them.")


def _bits(number: Fraction | int) -> int:
    return max(abs(number.numerator), number.denominator).bit_length()


def _number(term: SExpression) -> Fraction:
    number = decimal.Decimal(term.word or "")
    if max(len(term.word or ""), abs(number.adjusted())) > limits.VNNLIB_DIGITS:
        refuse(term.line, f"a number passes the limit of {limits.VNNLIB_DIGITS:,} digits. Round it.")
    return Fraction(number)


def _shortened(limit: Fraction) -> Fraction:
    """A number of bounded length that compares with every float32, and every midpoint of two, as `limit` does."""
    limit = min(max(limit, -_BEYOND), _BEYOND)
    if limit.denominator <= 10**_PLACES:
        return limit
    return Fraction(2 * math.floor(limit * 10**_PLACES) + 1, 2 * 10**_PLACES)


def _product(term: SExpression, left: Linear, right: Linear) -> Linear:
    if term.head == "*" and left.keys() <= {_CONSTANT}:
        left, right = right, left
    if right.keys() - {_CONSTANT} or (term.head == "/" and not right[_CONSTANT]):
        refuse(term.line, "this term is not linear. Multiply by a number, or divide by one that is not 0.")
    product = _scaled(left, right[_CONSTANT] if term.head == "*" else 1 / Fraction(right[_CONSTANT]))
    if any(_bits(x) > 4 * limits.VNNLIB_DIGITS for x in product.values()):
        refuse(term.line, "this product has too many digits. Multiply its numbers out, and round the result.")
    return product


def _scaled(form: Linear, factor: Any) -> Linear:
    return Counter({name: weight * factor for name, weight in form.items()})


def _comparison(line: int, sign: str, difference: Linear, inputs: Container[str]) -> Formula:
    """The formula `difference <sign> 0`, written with its variables on the left and its constant on the right."""
    weights = {name: Fraction(weight) for name, weight in difference.items() if weight and name != _CONSTANT}
    limit, ranges = -Fraction(difference[_CONSTANT]), {}
    if len(weights) == 1:
        ((name, weight),) = weights.items()
        limit, weights, sign = _shortened(limit / weight), {name: Fraction(1)}, sign if weight > 0 else _MIRRORED[sign]
        if name in inputs:
            ranges[name] = (None if sign[0] == "<" else limit, None if sign[0] == ">" else limit)
    numbers = (limit, *weights.values())
    if max(map(_bits, numbers)) > _MOST_BITS:
        refuse(line, "a comparison of several variables has a number of more than 300 digits. Round it.")
    if not all(map(_is_plain_decimal, numbers)):
        for scale in accumulate((number.denominator for number in numbers), math.lcm):
            if scale.bit_length() > _MOST_SCALE_BITS:
                refuse(line, "a comparison's common denominator has more than 3,000 digits. Write decimals.")
        limit, weights = limit * scale, {name: weight * scale for name, weight in weights.items()}
    terms = (name if weight == 1 else f"{exact_text(weight)} * {name}" for name, weight in weights.items())
    left = " + ".join(terms).replace("+ -", "- ").replace("- 1 * ", "- ") or "0"
    has_outputs = not all(name in inputs for name in weights)
    ways = {"<": [1], ">": [-1], "=": [1, -1]}[sign[0]] if len(weights) == 2 and not has_outputs else []
    pairs = tuple(({name: way * weight for name, weight in weights.items()}, way * limit) for way in ways)
    return Formula(f"{left} {sign} {exact_text(limit)}", ranges, has_outputs, pairs)


def _is_plain_decimal(number: Fraction) -> bool:
    """Whether an expression can hold the number as a literal. If not, the comparison is scaled to integers."""
    tiny = Fraction(1, 10**limits.NUMBER_DIGITS)
    return number.denominator == 1 or (tiny <= abs(number) < 10**10 and 10**_PLACES % number.denominator == 0)


def joined(joint: str, parts: list[Formula]) -> Formula:
    if len(parts) <= 1:
        return parts[0] if parts else Formula(str(joint == "and"), {}, False)
    lows: dict[str, list[Fraction]] = {}
    highs: dict[str, list[Fraction]] = {}
    for name, ends in (pair for part in parts for pair in part.ranges.items()):
        for found, end in zip((lows, highs), ends, strict=True):
            found.setdefault(name, []).extend([] if end is None else [end])
    if joint == "and":
        ranges = {name: (max(lows[name], default=None), min(highs[name], default=None)) for name in lows}
    else:  # an `or` limits an input only if each of its cases does
        whole = len(parts)
        ranges = {
            name: (min(low) if len(low) == whole else None, max(high) if len(high) == whole else None)
            for name, low, high in zip(lows, lows.values(), highs.values(), strict=True)
        }
    text = f" {joint} ".join(f"({p.text})" if " or " in p.text or " and " in p.text else p.text for p in parts)
    return Formula(text, ranges, any(part.has_outputs for part in parts))
