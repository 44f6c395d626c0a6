"""What a claim is about: a domain, and each policy joined to it through an encoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.claims.tolerance import ActionTolerance
from stache_verify.domains.domain import Domain
from stache_verify.domains.encoder_choice import choose_encoder, encoder_named
from stache_verify.domains.encoders.standard import IndexEncoder
from stache_verify.domains.real_environment import check_control_range, check_encoder, check_observation_range
from stache_verify.kernel.arrays import Ints, Mask, States
from stache_verify.kernel.language.conditions import Condition
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.policies.policy import Policy
from stache_verify.policies.recurrent import RecurrentPolicy
from stache_verify.runtime import limits
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.space.actions import Actions, Answer, Heads, NamedAction, range_text
from stache_verify.space.factor import action_factor
from stache_verify.space.observation import Encoder
from stache_verify.space.space import Space

Action = str | int | NamedAction  # an action's name, its index if it has none, or a value for each head or control

HIGHEST_ASSUMPTION = "Where the policy returns scores, the action is the first highest."
GRID_ASSUMPTION = "The claim is about the states of the grid, not the points between them; distances count its steps."


@dataclass(frozen=True)
class Subject:
    domain: Domain
    oracles: tuple[Oracle, ...]
    budget: Budget
    tolerance: ActionTolerance | None = None  # for controls, in a task that asks whether the action changes

    @property
    def space(self) -> Space:
        return self.domain.space

    @property
    def oracle(self) -> Oracle:
        """The first policy's oracle. Only a task that compares policies has another."""
        return self.oracles[0]

    @property
    def action(self) -> Any:
        """The action as a Factor, for expressions; None if neither domain nor policy says how many there are."""
        count = self.oracle.action_count if self.oracles else None
        return self.domain.action or (action_factor(count) if count else None)

    @property
    def returns(self) -> Actions:
        """What the policy returns, and so what a property may refer to: the controls, or else the action."""
        return self.domain.controls or self.action

    @property
    def has_memory(self) -> bool:
        return any(oracle.policy.first_memory is not None for oracle in self.oracles)

    def refuse_memory(self, question: str, remedy: str) -> None:
        """Raise if a policy has memory, since `question` assumes that the state alone decides the action."""
        if self.has_memory:
            raise InputError(
                f"{question} takes the action to depend on the state alone, but the policy has memory. {remedy}"
            )

    def answer_name(self, answer: Answer) -> Action:
        controls = self.domain.controls
        return self.action_name(answer.action) if controls is None else controls.named(answer.outputs)

    def action_at(self, state: States, action: int) -> Action:
        """The name of the `action` taken in a state. For a controller, its controls, found by running it there."""
        controls = self.domain.controls
        return self.action_name(action) if controls is None else self.answer_name(self.oracle.answer(state))

    def meets(self, condition: Condition, true: States, seen: States) -> Mask:
        """Whether the condition holds in each `true` state, with the policy's answer to the matching `seen` state."""
        actions = self.oracle.ask(seen) if condition.spoken_heads else None
        return condition.holds(true, actions, self.oracle.enclose(seen) if condition.forms else None)

    def compare(self, states: States) -> Ints:
        """For each state, the two policies' actions; for controls, the two codes of `ActionTolerance.outcomes`."""
        if self.tolerance is None:
            return np.column_stack([oracle.ask(states) for oracle in self.oracles])
        return self.tolerance.outcomes(*(oracle.enclose(states) for oracle in self.oracles))

    def differ(self, old: Answer, new: Answer) -> bool:
        """Whether two answers count as different actions."""
        return old.action != new.action if self.tolerance is None else self.tolerance.separates(old, new)

    def stated_tolerance(self) -> dict[str, Any]:
        """The entry that records a controller's action tolerance in a claim; empty for discrete actions."""
        return {} if self.tolerance is None else {"action_tolerance": self.tolerance.describe()}

    def change_names(self, old: int, new: int) -> tuple[Action, Action]:
        """The old and the new action in words, for a row of `compare` whose two entries differ."""
        if self.tolerance is not None:
            return self.tolerance.move_names(new)
        return self.action_name(old), self.action_name(new)

    def action_name(self, action: int) -> Action:
        named = self.domain.action
        if isinstance(named, Heads):
            return named.named(action)
        return named.labels[action] if named is not None and named.labels else int(action)

    def action_index(self, action: Action) -> int:
        """The index of an action that the user typed, by name or by number."""
        if self.domain.controls is not None:
            raise InputError(
                "A controller has no action to aim for. Leave --target out, or prove a property such as "
                f"{self.domain.controls.names[0]} <= 0."
            )
        factor = self.action or action_factor(limits.ACTIONS)
        if factor.labels is None and isinstance(action, str) and not action.strip().isdigit():
            raise InputError(f"The domain does not name its actions, so {action!r} is unknown. Give the index.")
        return factor.nearest(factor.reading(action))

    def assumptions(self, grid: bool = True) -> list[str]:
        found = [*self.domain.assumptions]
        for oracle in self.oracles:
            if not oracle.policy.by_rank:
                found.append(f"The policy sees the {oracle.encoder.name} encoding: {oracle.encoder.spec}.")
            if oracle.encoder.formulas is not None:
                found.append("The observation's expressions are computed in float64, and then rounded to float32.")
            found += [*oracle.policy.assumptions, *oracle.guard.assumptions]
            if oracle.policy.control_count is None and oracle.policy.score_sign > 0:
                found.append(HIGHEST_ASSUMPTION)
        if self.tolerance is not None:
            found.append(self.tolerance.sentence)
        if grid and any(factor.fractional for factor in self.space.factors):
            found.append(GRID_ASSUMPTION)
        return list(dict.fromkeys(found))

    def compare_with_environment(self) -> None:
        """Refuse an encoding or a range unlike the environment's, and policies whose control ranges differ."""
        for oracle in self.oracles:
            check_control_range(self.domain, oracle.policy.control_range)
            check_observation_range(self.domain, oracle.policy.observation_range)
            if not oracle.policy.by_rank:
                check_encoder(self.domain, oracle.encoder)
        ranges = list(dict.fromkeys(range_text(*own) for each in self.oracles if (own := each.policy.control_range)))
        if len(ranges) > 1:
            raise PolicyError(
                f"One policy's controls range over {ranges[0]} and another's over {ranges[1]}. Give --rescale-actions "
                "once for each: the environment's range if it was trained under RescaleAction, or else `none`."
            )

    def identities(self) -> list[dict[str, Any]]:
        return [
            oracle.policy.identity() | {"encoding": oracle.encoder.name, "black_box": oracle.black_box}
            for oracle in self.oracles
        ]


def join(
    domain: Domain,
    policies: Sequence[Policy],
    budget: Budget,
    black_box: bool = False,
    encodings: Sequence[str | None] | None = None,
    compare: bool = True,
) -> Subject:
    """Make the Subject: give each policy the encoding that fits it, or the one named in `encodings`.

    If `compare`, the encodings and ranges are also tested against the real environment.
    """
    named = encodings or [None] * len(policies)
    oracles = tuple(_oracle(domain, *pair, budget, black_box) for pair in zip(policies, named, strict=True))
    subject = Subject(domain, oracles, budget)
    if compare:
        subject.compare_with_environment()
    return subject


def _oracle(domain: Domain, policy: Policy, encoding: str | None, budget: Budget, black_box: bool) -> Oracle:
    if policy.by_rank:
        encoder: Encoder = IndexEncoder(domain.space)
    else:
        encoder = encoder_named(domain, encoding) if encoding else choose_encoder(domain, policy.accepts, policy.takes)
        if not policy.accepts(encoder.spec):
            raise PolicyError(
                f"The policy's input is {policy.takes}, but the {encoder.name} encoding gives {encoder.spec}. "
                "Choose another --encoding, or the domain that it was trained on."
            )
    count = domain.action.size if domain.action else None
    plain = not (policy.by_rank or policy.head_sizes or isinstance(domain.action, Heads))
    if plain and count and policy.action_count not in (None, count):
        raise PolicyError(
            f"The policy has {policy.action_count} actions, but the {domain.called} has {count}. "
            "Use the domain that it was trained on, or correct `actions`."
        )
    with budget.watching(loading=True), budget.calling("policy"):  # binding runs and traces a PyTorch module
        bound = policy.bind(domain.space, domain.returns, encoder.spec)
    if bound.first_memory is not None:
        bound = RecurrentPolicy(bound, encoder.spec)
    return Oracle(domain.space, encoder, bound, count, budget, black_box)
