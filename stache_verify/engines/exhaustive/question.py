"""The question that `explain` puts to an engine, and the answers that both engines give."""

from dataclasses import dataclass

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.claims.tolerance import ActionTolerance
from stache_verify.engines.bounds.threats import AnyMove, Threats
from stache_verify.kernel.arrays import Ints, Mask, Ranks, States
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.heads import head_actions, head_columns
from stache_verify.kernel.language.outputs import Outputs
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.space.actions import Answer
from stache_verify.space.cells import Frame


@dataclass(frozen=True)
class Question:
    """A seed state to explain. Engines see an answer as an outcome: the action, or which control moved which way."""

    oracle: Oracle
    frame: Frame  # its centre is the seed
    action: int  # the seed's outcome
    target: int | None  # the action that a counterfactual must take; None for any other
    tolerance: ActionTolerance | None = None
    controls: tuple[float, ...] = ()  # the seed's controls

    @staticmethod
    def at(subject: Subject, frame: Frame, target: int | None = None) -> "Question":
        answer = subject.oracle.answer(np.asarray(frame.centre))
        return Question(subject.oracle, frame, answer.action, target, subject.tolerance, answer.outputs)

    @property
    def answer(self) -> Answer:
        """The policy's answer at the seed."""
        return Answer(self.action, self.controls)

    def ask(self, states: States) -> Ints:
        """The outcome in each valid state."""
        if self.tolerance is None:
            return self.oracle.ask(states)
        own = Outputs.exactly(np.tile(self.controls, (len(states), 1)))
        return self.tolerance.moves(own, self.oracle.enclose(states))

    @property
    def seed(self) -> States:
        return self.frame.centre  # type: ignore[return-value]

    def changes(self, actions: Ints) -> Mask:
        """Which of these outcomes make a state a counterfactual."""
        return actions != self.action if self.target is None else actions == self.target

    def threats(self, moves: type[AnyMove] = AnyMove) -> Threats:
        """The ways for a state to be a counterfactual: a control moves, the target wins, or any other action wins."""
        heads = self.oracle.heads
        if self.tolerance is not None:
            amounts = list(map(float, self.tolerance.amounts))
            return moves.beyond(amounts, np.eye(len(amounts)), np.array(self.controls))
        if self.target is not None:
            return self.winning(self.target)
        return Threats.of_actions(heads, np.delete(np.arange(sum(heads)), self._scores(self.action))[:, None].tolist())

    def winning(self, action: int) -> Threats:
        """The one threat that the policy takes this action."""
        return Threats.of_actions(self.oracle.heads, [self._scores(action).tolist()])

    def _scores(self, action: int) -> Ints:
        """For each head, the index of the score that belongs to this action."""
        heads = self.oracle.heads
        return head_actions(np.array(action), heads) + [part.start for part in head_columns(heads)]


@dataclass(frozen=True)
class Nearest:
    """No counterfactual is nearer than `at_least`. If `reason` is None, `states` are all the minimal ones."""

    at_least: int
    distance: int | None  # the distance of the nearest counterfactual found
    states: States  # in rank order
    actions: Ints
    cover: list[Entry]
    reason: str | None = None  # why the search stopped early
    only_queries: str | None = None  # why bounds could not be used

    @staticmethod
    def in_rank_order(question: Question, found: list[tuple[States, Ints]]) -> tuple[States, Ints]:
        space = question.frame.space
        states = np.concatenate([np.zeros((0, len(space)), np.int64), *(states for states, _ in found)])
        actions = np.concatenate([np.zeros(0, np.int64), *(actions for _, actions in found)])
        first = np.unique(space.key(states), return_index=True)[1]
        return states[first], actions[first]


@dataclass(frozen=True)
class Extent:
    """A connected part of the region and some of its boundary, as sorted ranks. Both are whole if `reason` is None."""

    region: Ranks
    boundary: Ranks
    reason: str | None = None
