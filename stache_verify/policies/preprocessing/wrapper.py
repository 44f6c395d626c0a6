"""A policy around another, which adds a step before or after it."""

from typing import Self

from stache_verify.kernel.arrays import Floats, Mask
from stache_verify.kernel.network.graph import Network
from stache_verify.policies.digest import digest
from stache_verify.policies.policy import Policy
from stache_verify.space.actions import Actions
from stache_verify.space.observation import ObservationSpec
from stache_verify.space.space import Space

_INHERITED = (
    *("pinned", "assumptions", "rowwise", "mixes_rows", "rebuilt", "by_rank", "needs_mask", "takes", "unreadable"),
    *("action_count", "head_sizes", "control_count", "control_range", "observation_range"),
    *("first_memory", "score_kind", "score_sign"),
)


class Wrapper(Policy):
    def __init__(self, inner: Policy, addition: str, signature: object) -> None:
        """`addition` names the step in the policy's `kind`, and `signature` has its settings, for the hash."""
        self.addition = addition
        self.signature = digest(addition, signature)
        self.adopt(inner)

    def adopt(self, inner: Policy) -> None:
        """Wrap `inner` and copy its attributes. Called again after `bind`, which may change them."""
        self.inner = inner
        for name in _INHERITED:
            setattr(self, name, getattr(inner, name))
        self.kind = f"{inner.kind} {'and' if isinstance(inner, Wrapper) else 'with'} {self.addition}"
        self.sha256 = digest(inner.sha256, self.signature)

    def before_softmax(self) -> Policy:
        inner = self.inner.before_softmax()
        return self if inner is self.inner else self.variant(inner=inner)

    def at(self, memory: Floats) -> Policy:
        return self.variant(inner=self.inner.at(memory))

    def within(self, allowed: Mask) -> Policy:
        return self.variant(inner=self.inner.within(allowed))

    def memory_networks(self) -> list[Network]:
        return self.inner.memory_networks()

    def accepts(self, spec: ObservationSpec) -> bool:
        return self.inner.accepts(spec)

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Self:
        bound = self.variant()
        bound.adopt(self.inner.bind(space, action, spec))
        return bound
