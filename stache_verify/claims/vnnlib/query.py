"""A VNN-LIB file as a domain and one property.

The file declares inputs and outputs, and asserts the bad case. Each input becomes a factor over the range that the
assertions leave it, each output a control, and the property says that the assertions never all hold.
"""

import decimal
import math
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.vnnlib.declarations import Declarations, DeclaredNetwork
from stache_verify.claims.vnnlib.formulas import Formula, FormulaReader, Ranges, conjuncts, joined
from stache_verify.claims.vnnlib.syntax import SExpression, commands, refuse
from stache_verify.domains.domain import Domain
from stache_verify.domains.domain_file import data_domain
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError, prefixed
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import float32_from

NAME = "the bad case never occurs"
DOMAIN_NAME = "VNN-LIB inputs"

_IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit")
_LARGEST = 3 * 10**38


@dataclass(frozen=True)
class Query:
    inputs: dict[str, Factor]  # the factor of each input. Inputs that the file equates share one
    outputs: list[str]
    property: Property
    networks: list[DeclaredNetwork]  # none in version 1.0

    def domain(self, shape: Any = None) -> Domain:
        names = [factor.name for factor in self.inputs.values()]
        factors, items = (
            [self.inputs[name] for name in dict.fromkeys(names)],
            None if names == [*self.inputs] else names,
        )
        return data_domain(factors, ["vector"], name=DOMAIN_NAME, controls=self.outputs, items=items, shape=shape)


def read_vnnlib(path: files.PathLike) -> Query:
    text = files.decode(files.read_unzipped(path, "VNN-LIB file", limits.TEXT_FILE_BYTES), f"The VNN-LIB file {path}")
    with prefixed(str(path)):
        return _parsed(text)


@lru_cache(maxsize=1)  # the query is read a second time to write a violation to the --vnn-result file
def _parsed(text: str) -> Query:
    return _query(*_statements(text))


def _statements(text: str) -> tuple[Declarations, list[SExpression]]:
    """The declarations, and the asserted formulas, with each outermost `and` split into its parts."""
    declared, asserted, asked = Declarations(), [], False
    for command in commands(text):
        asked |= command.head in ("check-sat", "exit")
        if command.head == "assert" and asked:
            refuse(command.line, "this comes after check-sat or exit. Move it up, or into a file of its own.")
        elif command.head == "assert" and len(command.parts) == 2:
            asserted += conjuncts(command.parts[1])
        elif not declared.read(command) and command.head not in _IGNORED:
            declare = "(declare-const X_0 Real)" if declared.version == 1 else "(declare-network ...)"
            refuse(command.line, f"this is no command. Write {declare}, or (assert FORMULA).")
    return declared, asserted


def _query(declared: Declarations, terms: list[SExpression]) -> Query:
    reader = FormulaReader(declared)
    terms = [term for term in terms if declared.version == 1 or not reader.equates(term)]
    asserted = [reader.formula(term) for term in terms]
    (inputs, outputs), ranges = declared.in_order(), _with_implied(joined("and", asserted).ranges, asserted)
    # Limits on a single input become its factor's range. Other assertions about inputs alone become the `when`.
    premise = [f for f in asserted if not f.has_outputs and not _is_range(f, ranges)]
    bad = joined("and", [f for f in asserted if f.has_outputs]).text
    when = joined("and", premise).text if premise else None
    if max(len(bad), len(when or "")) + 6 > limits.EXPRESSION_CHARACTERS:
        raise InputError(f"Its assertions pass the limit of {limits.EXPRESSION_CHARACTERS:,} characters. Split it.")
    names = {name: reader.merged(name) for name in inputs}
    factors = {name: _factor(reader, name, ranges) for name in dict.fromkeys(names.values())}
    if (free := sum(factor.size > 1 for factor in factors.values())) > limits.FACTORS:
        raise InputError(f"{free:,} inputs vary, which is past the limit of {limits.FACTORS:,}. Fix some of them.")
    prop = Property(NAME, f"not ({bad})", when, over="reals")
    return Query({name: factors[own] for name, own in names.items()}, outputs, prop, [*declared.networks.values()])


def _with_implied(ranges: Ranges, asserted: list[Formula]) -> Ranges:
    """Fill in missing limits from comparisons of two inputs, such as B <= A + 0.1."""
    ranges = dict(ranges)
    for weights, limit in 2 * [pair for formula in asserted for pair in formula.pairs]:
        for name, other in (weights, reversed(weights)):
            ends, side = list(ranges.get(name, (None, None))), weights[name] > 0
            least = ranges.get(other, (None, None))[weights[other] < 0]
            if ends[side] is None and least is not None:
                ends[side] = (limit - weights[other] * least) / weights[name]
                ranges[name] = ends[0], ends[1]
    return ranges


def _factor(reader: FormulaReader, name: str, ranges: Ranges) -> Factor:
    (low, high), declared = ranges.get(name, (None, None)), reader.declared
    line = declared.inputs[name]
    if low is None or high is None:
        missing = f"(assert ({'>=' if low is None else '<='} {declared.spelling(name)} NUMBER))"
        refuse(line, f"{declared.spelling(name)} is not bounded on both sides in every case. Add {missing}.")
    if max(abs(low), abs(high)) > _LARGEST:
        refuse(line, f"the range of {declared.spelling(name)} goes beyond float32. Give the limits that really occur.")
    # If low > high, the limits stay in the property's `when`, which then holds nowhere.
    if name in declared.whole:
        if low <= high and math.ceil(low) > high:
            refuse(line, f"the range of the integer {declared.spelling(name)} holds no whole number. Widen it.")
        return Factor.numerical(name, math.ceil(low), max(math.ceil(low), math.floor(high)), real=False)
    if declared.version > 1 or low >= high:  # in 2.0, a limit may stand for the float32 nearest to it
        return Factor.numerical(name, low, max(low, high), real=True)
    # Round each end inwards to a float32, unless that would drop a case of an `or` whose range holds no float32. Such a
    # case is kept, and stands for the float32 nearest to it.
    first, last = _inward(low), -_inward(-high)
    lows, highs = zip(*reader.stated[name] or [(None, None)], strict=True)
    first = low if any(end is not None and low <= end < first for end in highs) else first
    last = high if any(end is not None and last < end <= high for end in lows) else last
    return Factor.numerical(name, *((first, last) if first <= last else (low, high)), real=True)


def _inward(low: Fraction) -> Fraction:
    """Raise a lower limit to about the next float32, if rounding it to float32 would land below the limit."""
    if (above := float32_from(low)) == np.float32(float(low)):
        return low
    return Fraction(decimal.Context(prec=10, rounding=decimal.ROUND_FLOOR).plus(decimal.Decimal(above)))


def _is_range(formula: Formula, ranges: Ranges) -> bool:
    """Whether the formula is just a non-strict limit on one input, which that input's range already enforces."""
    if not formula.ranges or not re.fullmatch(r"\w+ [<>=]= \S+", formula.text):
        return False
    low, high = ranges[formula.text.split()[0]]
    return low is not None and high is not None and low <= high
