"""What a claim is about: a domain, and each policy joined to it through an encoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stache_verify.domains.conformance import check_encoder
from stache_verify.domains.domain import Domain
from stache_verify.domains.encoder_choice import choose_encoder, encoder_named, rank_encoder
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.policies.policy import Policy
from stache_verify.runtime.budget import Budget
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.space.actions import Heads
from stache_verify.space.factor import action_factor
from stache_verify.space.space import Space

Action = str | int  # its name, or its index where there are no names

GRID_ASSUMPTION = "The claim is about the states of the grid, not the points between them; distances count its steps."


@dataclass(frozen=True)
class Subject:
    domain: Domain
    oracles: tuple[Oracle, ...]
    budget: Budget

    @property
    def space(self) -> Space:
        return self.domain.space

    @property
    def oracle(self) -> Oracle:
        """The first policy's; all tasks but `diff` have only one."""
        return self.oracles[0]

    @property
    def action(self) -> Any:
        """The action as a Factor, for expressions; None if neither domain nor policy says how many there are."""
        count = self.oracle.action_count
        return self.domain.action or (action_factor(count) if count else None)

    def action_name(self, action: int) -> Action:
        named = self.domain.action
        return named.labels[action] if named is not None and named.labels else int(action)

    def action_index(self, action: Action) -> int:
        """Of an action as the user typed it."""
        factor = self.action or action_factor(2**14)
        if factor.labels is None and isinstance(action, str) and not action.strip().isdigit():
            raise InputError(f"The domain does not name its actions, so {action!r} is unknown. Give the index.")
        return factor.nearest(factor.reading(action))

    def assumptions(self, grid: bool = True) -> list[str]:
        found = [*self.domain.assumptions]
        for oracle in self.oracles:
            if not oracle.policy.by_rank:
                found.append(f"The policy sees the {oracle.encoder.name} encoding: {oracle.encoder.spec}.")
            found += [*oracle.policy.assumptions, *oracle.guard.assumptions]
        if grid and any(factor.fractional for factor in self.space.factors):
            found.append(GRID_ASSUMPTION)
        return list(dict.fromkeys(found))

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
) -> Subject:
    """Give each policy the encoding that fits it, or the one that a certificate recorded."""
    named = encodings or [None] * len(policies)
    oracles = tuple(_oracle(domain, *pair, budget, black_box) for pair in zip(policies, named, strict=True))
    return Subject(domain, oracles, budget)


def _oracle(domain: Domain, policy: Policy, encoding: str | None, budget: Budget, black_box: bool) -> Oracle:
    if domain.controls is not None or isinstance(domain.action, Heads):
        raise InputError(f"The domain {domain.name} has heads or controls, which no command takes yet.")
    if policy.by_rank:
        encoder = rank_encoder(domain.space)
    else:
        encoder = encoder_named(domain, encoding) if encoding else choose_encoder(domain, policy.accepts, policy.takes)
        if not policy.accepts(encoder.spec):
            raise PolicyError(
                f"The policy's input is {policy.takes}, but the {encoder.name} encoding gives {encoder.spec}. "
                "Choose another --encoding, or the domain that it was trained on."
            )
    count = domain.action.size if domain.action else None
    if count and policy.action_count not in (None, count) and not policy.by_rank:
        raise PolicyError(
            f"The policy has {policy.action_count} actions, but the domain {domain.name} has {count}. "
            "Use the domain that it was trained on, or correct `actions`."
        )
    bound = policy.bind(domain.space, domain.returns, encoder.spec)
    if not policy.by_rank:
        check_encoder(domain, encoder)
    return Oracle(domain.space, encoder, bound, count, budget, black_box)
