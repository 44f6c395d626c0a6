"""VNN-LIB 1.0, read as a domain and one property.

A file declares the inputs X_i and the outputs Y_i, and asserts the bad case. Each input becomes a real factor over the
range that the assertions leave it, each output a control, and the property says that the assertions never all hold.
"""

import decimal
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, NoReturn

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.domains.domain import Domain
from stache_verify.domains.domain_file import data_domain
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact_text

NAME = "the bad case never occurs"
DOMAIN_NAME = "VNN-LIB inputs"

_TOKEN = re.compile(r"(?P<gap>(?:\s++|;[^\n]*+)++)|[()]|[^\s();]+")
_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d{1,9})?", re.ASCII)
_VARIABLE = re.compile(r"([XY])_(0|[1-9]\d{0,8})", re.ASCII)
_VERSION_2 = ("vnnlib-version", "declare-network", "declare-input", "declare-output", "declare-hidden")
_IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")
_COMPARISONS = {"<=": "<=", ">=": ">=", "<": "<", ">": ">", "=": "=="}
_MIRRORED = {"<=": ">=", ">=": "<=", "<": ">", ">": "<", "==": "=="}
_CONSTANT = ""  # the key of a linear form's constant term
_PLACES = 160  # every float32, and every point halfway between two, is a decimal with at most 150 places
_BEYOND = Fraction(10**39)  # more than any float32
_LARGEST = 3 * 10**38
_MOST_BITS = 1000
_MOST_SCALE_BITS = 10_000  # of a comparison's common denominator; Python writes no number of over 4,300 digits
_LEAST_DIGITS = 10  # each number counts as at least this many digits towards the limit on the total

Linear = Counter[str]  # a linear form: the coefficient of each variable, as a Fraction
Ends = tuple[Fraction | None, Fraction | None]
Ranges = dict[str, Ends]


@dataclass(frozen=True)
class SExpression:
    """A word, or a list in brackets."""

    line: int
    word: str | None = None
    parts: list["SExpression"] = field(default_factory=list)

    @property
    def head(self) -> str | None:
        return self.parts[0].word if self.parts else None


@dataclass(frozen=True)
class Formula:
    text: str  # in the expression language of properties
    ranges: Ranges  # the limits that it implies for each input; None means no limit
    has_outputs: bool


@dataclass(frozen=True)
class Query:
    inputs: dict[str, tuple[Fraction, Fraction]]
    outputs: list[str]
    property: Property

    def domain(self, shape: tuple[int, ...] | None = None) -> Domain:
        factors = [Factor.numerical(name, *ends, real=True) for name, ends in self.inputs.items()]
        return data_domain(factors, ["vector"], name=DOMAIN_NAME, controls=self.outputs, shape=shape)


def read_vnnlib(path: files.PathLike) -> Query:
    text = files.decode(files.read_unzipped(path, "VNN-LIB file", limits.TEXT_FILE_BYTES), f"The VNN-LIB file {path}")
    try:
        return _Reader().query(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _refuse(line: int, problem: str) -> NoReturn:
    raise InputError(f"line {line}: {problem}")


def _commands(text: str) -> Iterator[SExpression]:
    line, words, inside = 1, 0, list[SExpression]()
    for found in _TOKEN.finditer(text):
        token = found[0]
        if found["gap"]:
            line += token.count("\n")
        elif token != ")" and (words := words + 1) > limits.VNNLIB_WORDS:
            _refuse(line, f"it passes the limit of {limits.VNNLIB_WORDS:,} words and brackets. Split the file.")
        elif token == "(":
            if len(inside) >= limits.VNNLIB_NESTING:
                _refuse(line, f"it nests past the limit of {limits.VNNLIB_NESTING} brackets. Write it flatter.")
            inside.append(SExpression(line))
        elif not inside:
            _refuse(line, f"{token[:40]!r} stands outside any command. Check the brackets; a comment starts with ;.")
        elif token != ")":
            inside[-1].parts.append(SExpression(line, token))
        elif len(inside) > 1:
            inside[-2].parts.append(inside.pop())
        else:
            yield inside.pop()
    if inside:
        _refuse(inside[0].line, "this command's bracket is never closed. Close it, or download the file again.")


class _Reader:
    def __init__(self) -> None:
        self.declared: dict[str, int] = {}  # the line on which each variable is declared
        self.stated: dict[str, list[Ends]] = defaultdict(list)  # every limit given for each input, also under `or`
        self.digits = 0.0  # the total digits of all numbers read or computed so far

    def query(self, text: str) -> Query:
        asserted, asked = [], False
        for command in _commands(text):
            asked |= command.head in ("check-sat", "exit")
            if command.head in _VERSION_2:
                _refuse(command.line, f"`{command.head}` is VNN-LIB 2.0, and only 1.0 is read. Give the 1.0 file.")
            elif command.head == "declare-const":
                self.declare(command)
            elif command.head == "assert" and asked:
                _refuse(command.line, "this comes after check-sat or exit. Move it up, or into a file of its own.")
            elif command.head == "assert" and len(command.parts) == 2:
                asserted += self.conjuncts(command.parts[1])
            elif command.head not in _IGNORED:
                _refuse(command.line, "this is no command. Write (declare-const X_0 Real), or (assert FORMULA).")
        inputs, outputs = self.variables("X"), self.variables("Y")
        ranges = _joined("and", asserted).ranges
        # Limits on one input are its factor's range. Only what else is asserted about the inputs is a condition.
        premise = [f for f in asserted if not f.has_outputs and not _is_range(f, ranges)]
        bad = _joined("and", [f for f in asserted if f.has_outputs]).text
        when = _joined("and", premise).text if premise else None
        if max(len(bad), len(when or "")) + 6 > limits.EXPRESSION_CHARACTERS:
            raise InputError(f"Its assertions pass the limit of {limits.EXPRESSION_CHARACTERS:,} characters. Split it.")
        ends = {name: self.range_of(name, ranges) for name in inputs}
        return Query(ends, outputs, Property(NAME, f"not ({bad})", when, over="reals"))

    def declare(self, command: SExpression) -> None:
        words = [part.word or "" for part in command.parts]
        if len(words) != 3 or not _VARIABLE.fullmatch(words[1]) or words[2] != "Real":
            _refuse(command.line, "declare an input as (declare-const X_0 Real), and an output as Y_0 likewise.")
        most, what = (limits.VNNLIB_INPUTS, "inputs") if words[1][0] == "X" else (limits.OUTPUT_NAMES, "outputs")
        if int(words[1][2:]) >= most:
            _refuse(command.line, f"{words[1]} is past the limit of {most:,} {what}. Give a smaller problem.")
        if self.declared.setdefault(words[1], command.line) != command.line:
            _refuse(command.line, f"{words[1]} is declared twice. Remove this line.")

    def variables(self, letter: str) -> list[str]:
        names = [f"{letter}_{i}" for i in range(max(1, sum(name[0] == letter for name in self.declared)))]
        if missing := [name for name in names if name not in self.declared]:
            raise InputError(f"It does not declare {missing[0]}. Add (declare-const {missing[0]} Real).")
        return names

    def range_of(self, name: str, ranges: Ranges) -> tuple[Fraction, Fraction]:
        low, high = ranges.get(name, (None, None))
        if low is None or high is None:
            missing = f"(assert ({'>=' if low is None else '<='} {name} NUMBER))"
            _refuse(self.declared[name], f"{name} is not bounded on both sides in every case. Add {missing}.")
        if max(-low, high, low, -high) > _LARGEST:
            _refuse(self.declared[name], f"the range of {name} goes beyond float32. Give the limits that really occur.")
        # Round each end inwards to a float32, unless that would cut off a case of an `or`. A case whose range holds no
        # float32 stands for the nearest one.
        first, last = _inward(low), -_inward(-high)
        lows, highs = zip(*self.stated[name], strict=True)
        first = low if any(end is not None and low <= end < first for end in highs) else first
        last = high if any(end is not None and last < end <= high for end in lows) else last
        # If low > high, the limits stay in the property's `when`, which then holds nowhere.
        return (first, last) if first <= last else (low, max(low, high))

    def conjuncts(self, term: SExpression) -> list[Formula]:
        if term.head != "and":
            return [self.formula(term)]
        return [formula for part in term.parts[1:] for formula in self.conjuncts(part)]

    def formula(self, term: SExpression, negated: bool = False) -> Formula:
        """`negated` says whether it stands under an odd number of `not`."""
        head, arguments = term.head, term.parts[1:]
        if term.word in ("true", "false"):
            return Formula(term.word.title(), {}, False)
        if head in ("and", "or"):
            return _joined(head, [self.formula(part, negated) for part in arguments])
        if head == "not" and len(arguments) == 1:
            inner = self.formula(arguments[0], not negated)
            return Formula(f"not ({inner.text})", {}, inner.has_outputs)
        if head not in _COMPARISONS or len(arguments) < 2:
            _refuse(term.line, "this is no formula. Compare two terms with <=, >=, <, > or =; join with and, or, not.")
        sides = [self.linear(part) for part in arguments]
        differences = (self.sum(term, [a, _scaled(b, -1)]) for a, b in pairwise(sides))
        links = [_comparison(term.line, _COMPARISONS[head], difference) for difference in differences]
        for name, (low, high) in (pair for link in links for pair in link.ranges.items()):
            self.stated[name].append((high, low) if negated else (low, high))
        return _joined("and", links)

    def linear(self, term: SExpression) -> Linear:
        if term.word is not None:
            if _NUMBER.fullmatch(term.word):
                self.count_digits(term, [number := _number(term)])
                return Counter({_CONSTANT: number})
            if term.word not in self.declared:
                _refuse(term.line, f"{term.word[:40]!r} is neither a number nor declared above. Declare it first.")
            return Counter({term.word: 1})
        forms = [self.linear(part) for part in term.parts[1:]]
        if term.head == "+" and forms:
            return self.sum(term, forms)
        if term.head == "-" and forms:
            kept = forms[:1] if len(forms) > 1 else []
            return self.sum(term, [*kept, *(_scaled(form, -1) for form in forms[len(kept) :])])
        if term.head not in ("*", "/") or len(forms) < 2:
            _refuse(term.line, "this is no linear term. Use numbers, variables, +, - and * by a number.")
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
        """Limit the total digits computed. File size does not: 1e999 is short to write, and exact sums grow."""
        self.digits += sum(max(_bits(number) * math.log10(2), _LEAST_DIGITS) for number in numbers)
        if self.digits > limits.VNNLIB_TOTAL_DIGITS:
            most = limits.VNNLIB_TOTAL_DIGITS
            _refuse(term.line, f"its numbers, worked out, pass the limit of {most:,} digits in all. Round them.")


def _bits(number: Fraction | int) -> int:
    return max(abs(number.numerator), number.denominator).bit_length()


def _number(term: SExpression) -> Fraction:
    number = decimal.Decimal(term.word or "")
    if max(len(term.word or ""), abs(number.adjusted())) > limits.VNNLIB_DIGITS:
        _refuse(term.line, f"a number passes the limit of {limits.VNNLIB_DIGITS:,} digits. Round it.")
    return Fraction(number)


def _inward(low: Fraction) -> Fraction:
    """Raise a lower limit to about the next float32, if rounding it to float32 would land below the limit."""
    nearest = np.float32(float(low))
    if Fraction(float(nearest)) >= low:
        return low
    above = decimal.Decimal(float(np.nextafter(nearest, np.float32(np.inf))))
    return Fraction(decimal.Context(prec=10, rounding=decimal.ROUND_FLOOR).plus(above))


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
        _refuse(term.line, "this term is not linear. Multiply by a number, or divide by one that is not 0.")
    product = _scaled(left, right[_CONSTANT] if term.head == "*" else 1 / Fraction(right[_CONSTANT]))
    if any(_bits(x) > 4 * limits.VNNLIB_DIGITS for x in product.values()):
        _refuse(term.line, "this product has too many digits. Multiply its numbers out, and round the result.")
    return product


def _scaled(form: Linear, factor: Any) -> Linear:
    return Counter({name: weight * factor for name, weight in form.items()})


def _comparison(line: int, sign: str, difference: Linear) -> Formula:
    """`difference` compared with 0."""
    weights = {name: Fraction(weight) for name, weight in difference.items() if weight and name != _CONSTANT}
    limit, ranges = -Fraction(difference[_CONSTANT]), {}
    if len(weights) == 1:
        ((name, weight),) = weights.items()
        limit, weights, sign = _shortened(limit / weight), {name: Fraction(1)}, sign if weight > 0 else _MIRRORED[sign]
        if name.startswith("X"):
            ranges[name] = (None if sign[0] == "<" else limit, None if sign[0] == ">" else limit)
    numbers = (limit, *weights.values())
    if max(map(_bits, numbers)) > _MOST_BITS:
        _refuse(line, "a comparison of several variables has a number of more than 300 digits. Round it.")
    if not all(map(_is_plain_decimal, numbers)):
        for scale in accumulate((number.denominator for number in numbers), math.lcm):
            if scale.bit_length() > _MOST_SCALE_BITS:
                _refuse(line, "a comparison's common denominator has more than 3,000 digits. Write decimals.")
        limit, weights = limit * scale, {name: weight * scale for name, weight in weights.items()}
    terms = (name if weight == 1 else f"{exact_text(weight)} * {name}" for name, weight in weights.items())
    left = " + ".join(terms).replace("+ -", "- ").replace("- 1 * ", "- ") or "0"
    return Formula(f"{left} {sign} {exact_text(limit)}", ranges, any(name.startswith("Y") for name in weights))


def _is_plain_decimal(number: Fraction) -> bool:
    """Whether it can be written in an expression unscaled. Expressions have no division, but allow long integers."""
    tiny = Fraction(1, 10**limits.NUMBER_DIGITS)
    return number.denominator == 1 or (tiny <= abs(number) < 10**10 and 10**_PLACES % number.denominator == 0)


def _joined(joint: str, parts: list[Formula]) -> Formula:
    if len(parts) <= 1:
        return parts[0] if parts else Formula(str(joint == "and"), {}, False)
    lows: dict[str, list[Fraction]] = {}
    highs: dict[str, list[Fraction]] = {}
    for name, ends in (pair for part in parts for pair in part.ranges.items()):
        for found, end in zip((lows, highs), ends, strict=True):
            found.setdefault(name, []).extend([] if end is None else [end])
    if joint == "and":
        ranges = {name: (max(lows[name], default=None), min(highs[name], default=None)) for name in lows}
    else:  # every case must give a limit
        whole = len(parts)
        ranges = {
            name: (min(low) if len(low) == whole else None, max(high) if len(high) == whole else None)
            for name, low, high in zip(lows, lows.values(), highs.values(), strict=True)
        }
    text = f" {joint} ".join(f"({p.text})" if " or " in p.text or " and " in p.text else p.text for p in parts)
    return Formula(text, ranges, any(part.has_outputs for part in parts))


def _is_range(formula: Formula, ranges: Ranges) -> bool:
    """Whether the formula is just a non-strict limit on one input, which that input's range already enforces."""
    if not re.fullmatch(r"X_\d+ [<>=]= \S+", formula.text):
        return False
    low, high = ranges[formula.text.split()[0]]
    return low is not None and high is not None and low <= high
