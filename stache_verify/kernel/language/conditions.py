"""A condition on states, and perhaps on the policy's answer: its action, scores or controls.

It is evaluated exactly, on states and on boxes. On a box the result is two masks (must, may): the condition surely
holds in every state of the box, and it is not ruled out for all of them.
"""

import itertools
import operator
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from .. import extras
from ..arrays import Array, Floats, Ints, Mask, States
from ..factors import Dimension
from ..heads import head_actions, joint_code
from .integers import IntegerTerm, apply, conjuncts, constant, leaf, times
from .linear_forms import LinearForm, forms_in, relaxed
from .logic import BoxLogic, SignsOf
from .lowering import Lowering
from .state_parser import StateParser

# A cache of the last few parsed expressions, keyed by all that their meaning depends on. A task needs each one often.
_PARSED: deque[tuple[object, IntegerTerm]] = deque(maxlen=4)
_DEFINITION = operator.attrgetter(*(field.name for field in fields(Dimension)))


@dataclass(frozen=True)
class Condition:
    """A parsed condition. The columns of `root` are the factors, then the action's heads. Combine with &, | and ~."""

    root: IntegerTerm
    factors: tuple[Dimension, ...]
    heads: tuple[int, ...] = ()  # how many actions each head has; a plain action is one head

    @staticmethod
    def parse(
        text: str,
        what: str,
        factors: Sequence[Dimension],
        shorthands: Mapping[str, str],
        heads: Sequence[Dimension] = (),
        controls: Sequence[str] = (),
    ) -> "Condition":
        """Parse `text`, which errors call `what`. It may mention the policy only if `heads` or `controls` are given."""
        variables = list(map(_DEFINITION, (*factors, *heads)))
        given = text, variables, len(factors), dict(shorthands), list(controls)
        if (root := next((root for known, root in tuple(_PARSED) if known == given), None)) is None:
            parser = StateParser(factors, shorthands, heads, controls)
            place = parser.condition(text, what)
            _PARSED.append((given, root := Lowering(parser.terms, factors, heads, what).condition(place)))
        return Condition(root, tuple(factors), tuple(head.size for head in heads))

    @staticmethod
    def always(factors: Sequence[Dimension]) -> "Condition":
        return Condition(constant(True), tuple(factors))

    @staticmethod
    def between(factors: Sequence[Dimension], column: int, first: Fraction, last: Fraction) -> "Condition":
        """The condition that an evenly spaced factor lies from `first` to `last`, which need not be on its grid."""
        factor, limits = factors[column], []
        position = leaf(factor.axis.leaf, column, factor.size, column)
        low, high = ((end - factor.low) / factor.step for end in (first, last))
        if low > 0:
            limits.append(apply("at_most", constant(low.numerator), times(position, low.denominator)))
        if high < factor.axis.steps:
            limits.append(apply("at_most", times(position, high.denominator), constant(high.numerator)))
        return Condition(apply("and", *limits), tuple(factors))

    def __and__(self, other: "Condition") -> "Condition":
        if self.trivial or other.trivial:
            return other if self.trivial else self
        return replace(self, root=apply("and", self.root, other.root), heads=self.heads or other.heads)

    def __or__(self, other: "Condition") -> "Condition":
        return replace(self, root=apply("or", self.root, other.root), heads=self.heads or other.heads)

    def __invert__(self) -> "Condition":
        return replace(self, root=apply("not", self.root))

    @property
    def trivial(self) -> bool:
        """Whether it is the constant True."""
        return self.root.operation == "constant" and bool(self.root.value)

    @property
    def uses_action(self) -> bool:
        """Whether it speaks of the policy: of its action, a score or a control."""
        return bool(self.spoken_heads or self.forms)

    @cached_property
    def spoken_heads(self) -> list[int]:
        """The heads of the action that it mentions."""
        return sorted(column - len(self.factors) for column in self.root.columns if column >= len(self.factors))

    @cached_property
    def forms(self) -> list[LinearForm]:
        """The linear forms in scores or controls whose signs it compares with zero."""
        return forms_in(self.root)

    @cached_property
    def cases(self) -> list[int]:
        """The actions that it can tell apart: a joint code for each choice in `spoken_heads`, with other heads at 0."""
        choices = (range(size if head in self.spoken_heads else 1) for head, size in enumerate(self.heads))
        return joint_code(np.array(list(itertools.product(*choices))), self.heads).tolist() if self.heads else [0]

    def case_of(self, actions: Ints) -> Ints:
        """For each action, the one among `cases` that agrees with it in the `spoken_heads`."""
        if not self.spoken_heads:
            return np.zeros_like(actions)
        spoken = np.isin(np.arange(len(self.heads)), self.spoken_heads)
        return joint_code(head_actions(actions, self.heads) * spoken, self.heads)

    @cached_property
    def equations(self) -> "list[extras.equations.Equation]":
        """Linear equations that hold in every state that meets the condition."""
        return [] if self.uses_action else extras.equations.equations_of(self.root)

    @property
    def dtype(self) -> type:
        """The type to evaluate it in: int64, or Python integers if int64 could overflow."""
        return np.int64 if self.root.magnitude < 2**62 else object

    def given(self, action: int, outputs: Sequence[float] = ()) -> "Condition":
        """The condition that is left once the action is known, and the scores or controls if they are given."""
        width = len(self.factors)
        own = head_actions(np.array(action), self.heads).tolist() if self.spoken_heads else []

        def fix(node: IntegerTerm) -> IntegerTerm:
            if max(node.columns, default=0) < width:
                return node
            if node.operands:
                return apply(node.operation, *map(fix, node.operands))
            code = own[min(node.columns) - width]
            return constant(node.value[1][code] if node.operation == "table" else code)

        return replace(self, root=extras.values.with_outputs(fix(self.root), outputs) if outputs else fix(self.root))

    def for_some_outputs(self) -> "Condition":
        """A weaker condition, which holds wherever some scores or controls could make this one hold."""
        return replace(self, root=relaxed(self.root))

    def for_some_answer(self) -> "Condition":
        """A condition on states that holds wherever some answer of the policy's could meet this one."""
        if not self.uses_action:
            return self
        parts = [replace(self, root=part) for part in conjuncts(self.root)]
        answered = replace(self, root=apply("and", *(part.root for part in parts if part.uses_action)))
        some = relaxed(apply("or", *(answered.given(action).root for action in self.cases)))
        return replace(self, root=apply("and", *(part.root for part in parts if not part.uses_action), some))

    def holds(
        self, states: States, actions: Ints | None = None, outputs: "extras.outputs.Outputs | None" = None
    ) -> Mask:
        """Whether each grid state meets it. Pass the actions, and the scores or controls, if it mentions them."""
        if self.forms and outputs is not None:
            return extras.values.holds_with_outputs(self, states, actions, outputs)
        if any(factor.real for factor in self.factors):  # a code may be an interval: it counts unless it is ruled out
            return self.may_hold(states, states).copy()
        return extras.values.holds_on_grid(self, states, actions)

    def truth(self, lo: Ints, hi: Ints, signs: SignsOf | None = None) -> tuple[Mask, Mask]:
        """(must, may) for each box. `signs` gives the least and greatest sign of each of `forms` in each box."""
        return BoxLogic(lo, hi, self.dtype, signs).truth(self.root)

    def holds_between(self, values: Array, actions: Ints | None = None, outputs: Floats | None = None) -> Mask:
        """Whether each row of values, which may lie between grid points, meets it. See `values.holds_between`."""
        return extras.values.holds_between(self, values, actions, outputs)

    def over(self, lo: Ints, hi: Ints) -> "extras.intervals.Verdicts":
        """The verdicts for each box of codes. The condition must not mention the policy: apply `given` first."""
        return extras.intervals.evaluate(self.root, lo, hi, self.dtype)

    def may_hold(self, lo: Ints, hi: Ints) -> Mask:
        """The `may` of `over` alone, which is quicker."""
        return self.truth(lo, hi)[1]

    def narrowed(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """Smaller boxes that keep every state which meets it. A box without any may come back with `hi` below `lo`."""
        return extras.equations.narrow(self.equations, lo, hi)

    def necessary(self, lo: Ints, hi: Ints) -> tuple[IntegerTerm, Ints, Ints]:
        """See `listing.Scope`."""
        return self.root, lo, hi
