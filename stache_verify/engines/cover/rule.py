"""An `always` property as the kernel's `SeenStates` has it, plus advice on where to split and to seek violations."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import islice

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import Floats, Ints, Mask, States, no_limit
from stache_verify.kernel.cells import SpaceCells
from stache_verify.kernel.covers.seen_states import SeenStates, premise_noise
from stache_verify.kernel.covers.sight import Group
from stache_verify.kernel.covers.volumes import closed_shares
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.language.intervals import Verdicts
from stache_verify.kernel.language.sides import sides_of
from stache_verify.kernel.sensors import Sensors, TooMany
from stache_verify.space.actions import Answer
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.listing import TooHard, at_most, count_states, parts_alone, states_in
from stache_verify.space.space import Space

_VOLUME_ROUNDS = 16  # the most rounds in which `share` improves its bound; fewer than the kernel allows


class Rule(SeenStates):
    """The claim that no valid true state is `bad` with the policy's answer to any state that its sensors may report."""

    space: Space

    def __init__(self, subject: Subject, prop: Property, bad: Condition, noise: Sensors) -> None:
        super().__init__(bad, noise)
        self.subject, self.prop, self.frame = subject, prop, Frame(self.space)

    @staticmethod
    def of(subject: Subject, prop: Property) -> tuple["Rule", "Rule"]:
        """The rule that holds exactly if the property does, and the rule that holds exactly if it is vacuous."""
        space = prop.space_of(subject.space)
        premise, noise = prop.premise(space, subject.returns), prop.noise_in(space)
        broken = premise & ~prop.condition(space, subject.returns)
        heard = premise_noise(premise, noise, prop.over)
        return Rule(subject, prop, broken, noise), Rule(subject, prop, premise, heard)

    def add_groups(self, most: int) -> None:
        """For each group of factors that the condition links, tabulate the values that may be seen, up to `most`."""
        tick = self.subject.budget.tick
        for part, _ in parts_alone(self.space, self.possible):
            columns = sorted(part.root.columns)
            if sides_of(part.root).rest and any(self.noise.reach[column] for column in columns):
                others = self.space.size // math.prod(self.space.factors[column].size for column in columns)
                with suppress(TooHard, TooMany):
                    if count_states(self.space, part, most, tick, patient=False) <= most * others:
                        self.groups.append(Group(columns, self.possible, self.noise, tick, most))

    def over(self, lo: Ints, hi: Ints) -> Verdicts:
        found = super().over(lo, hi)
        if not (self.noise.total and self.space.has_reals and found.split.any()):
            return found
        useful = ~self._seen_throughout(self.possible, lo, hi)[:, None]
        return found._replace(split=np.where(useful, found.split, self.space.valid.over(lo, hi).split * (hi > lo)))

    def _seen_throughout(self, condition: Condition, lo: Ints, hi: Ints) -> Mask:
        """The boxes that no split helps: from each of their states, one that may meet `condition` is within noise."""
        reach = np.array(self.noise.reach) * self.space.reals
        first = np.where(reach > 0, (hi - reach).clip(*self.true_ranges), lo)
        last = np.where(reach > 0, (lo + reach).clip(*self.true_ranges), hi)
        found = condition.over(np.minimum(first, last), last)
        settled = (found.split[:, reach == 0] <= 0).all(axis=1)  # splitting a noiseless factor must not help either
        return np.asarray((first <= last).all(axis=1) & found.may & settled)

    def advice_within_reach(self, condition: Condition, lo: Ints, hi: Ints) -> Floats:
        """How much each factor's split helps to decide whether a condition holds within the sensors' reach of a box."""
        split = condition.over(*self.near(lo, hi)).split
        if self.noise.total and self.space.has_reals and split.any():
            split = split * ~self._seen_throughout(condition, lo, hi)[:, None]
        return split

    def true_states(self, answer: Answer, seen: States) -> Iterator[States]:
        """Some true states that may be misread as `seen` and seem bad with this answer. The search is brief."""
        bad = self.given(*answer)
        if bad.holds(seen[None])[0]:
            yield seen
        lo, hi = self.near(seen[None], seen[None])
        cell = Cells(np.append(lo, 0)[None], np.append(hi, self.noise.total)[None])
        with suppress(TooHard):
            for _, states in states_in(Frame(self.space, seen), cell, bad, at_most(100, self.subject.budget.tick)):
                states = states[self.noise.reaches(states, seen)]
                yield from states[:: max(1, len(states) // 2)]

    def broken_by(self, true: Sequence[Fraction], seen: Sequence[Fraction], answer: Answer) -> bool:
        """Whether this is a real violation, in exact arithmetic: `true` may be misread as `seen`, and is bad."""
        if not self.may_be_misread(true, seen, self.prop.tolerance_in(self.space)):
            return False
        return bool(self.given(*answer).holds_between(np.array([list(true)], object))[0])

    def share(self, closed: Cells, left_open: Cells, seconds: float = math.inf) -> float:
        """A lower bound, to six places, on the share of the scope's volume that lies in the closed cells.

        It is improved in rounds, each longer than the last. None is started after `seconds`.
        """
        ends, best = time.monotonic() + seconds, 0.0
        whole = SpaceCells.whole(self.space)
        undecided, proved = (whole[np.zeros(len(cells), np.int64)].boxes(*cells.box) for cells in (left_open, closed))
        shares = closed_shares(SeenStates(self.bad, self.noise), undecided, [proved], no_limit)
        for share in islice(shares, _VOLUME_ROUNDS):
            best = max(best, share)
            if time.monotonic() > ends:
                break
        return min(best, 0.999999)
