"""Action masks: the policy takes its best action among those that the user's function allows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from stache_verify.kernel.arrays import Floats, Mask
from stache_verify.policies.answers import action_code, allows_an_action, as_array, best_allowed
from stache_verify.policies.formats.function import call
from stache_verify.policies.policy import Output, Policy
from stache_verify.policies.preprocessing.wrapper import Wrapper
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.actions import Actions, Controls
from stache_verify.space.factor import Factor
from stache_verify.space.named_states import is_batched
from stache_verify.space.observation import Observations, ObservationSpec, count, take
from stache_verify.space.space import Space

_REMEDY = "Return one true or false per action, as `action_masks()` does, or a set of the allowed actions."


class MaskedPolicy(Wrapper):
    """The mask sees the environment's own observation, before any normalisation."""

    def __init__(self, inner: Policy, mask: Callable[..., Any], sha256: str) -> None:
        self.mask = mask
        self.action: Factor | None = None
        super().__init__(inner, "a mask", sha256)

    def adopt(self, inner: Policy) -> None:
        super().adopt(inner)
        self.pinned = self.needs_mask = False
        self.rowwise = inner.rowwise and not is_batched(self.mask)
        self.unreadable = "its mask is a Python function"

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Self:
        if isinstance(action, Controls):
            raise PolicyError("A mask chooses among actions, but the domain has controls. Leave out --mask.")
        bound = super().bind(space, action, spec)
        bound.action = action
        return bound

    def evaluate(self, observations: Observations) -> Output:
        if self.inner.needs_mask:
            flags = sum(self.head_sizes) or self.action_count or 0
            return self.inner.within(self._allowed(observations, flags)).evaluate(observations)
        output = self.inner.evaluate(observations)
        if output.scores is None:
            raise PolicyError(
                "A mask needs scores to choose among, but the policy gives only its action. "
                "Make it return a score per action, or leave out --mask."
            )
        allowed = self._allowed(observations, output.scores.shape[1], output.allowed)
        return replace(output, actions=best_allowed(output.scores, allowed, self.head_sizes), allowed=allowed)

    def values(self, observations: Observations) -> Floats | None:
        return self.inner.values(observations)

    def _allowed(self, observations: Observations, actions: int, among: Mask | None = None) -> Mask:
        """The actions that the mask allows, and the policy too (`among`). A masked NumPy entry counts as false."""
        answers = call(self.mask, observations, "mask")
        try:
            if isinstance(answers, list):
                answers = [self._flags(answer, actions) for answer in answers]
            flags = np.ma.filled(as_array(answers), 0)
        except PolicyError as error:
            raise PolicyError(f"The mask's answer cannot be read. {_REMEDY}") from error
        if flags.shape != (count(observations), actions) or not np.isin(flags, (0, 1)).all():
            raise PolicyError(f"The mask did not return {actions:,} flags for each observation. {_REMEDY}")
        allowed = flags.astype(bool) if among is None else flags.astype(bool) & among
        if not (possible := allows_an_action(allowed, self.head_sizes)).all():
            seen = " ".join(str(take(observations, int(possible.argmin()))).split())
            raise PolicyError(
                f"The mask allows no action for the observation {seen:.200}. "
                "Allow at least one, or leave such states out with the domain's `valid`."
            )
        return allowed

    def _flags(self, answer: Any, actions: int) -> Any:
        """Turn a set of actions, or a list of names, into flags. A list of numbers is already flags, as in SB3."""
        names = isinstance(answer, list | tuple) and all(isinstance(item, str) for item in answer)
        if not names and not isinstance(answer, set | frozenset):
            return answer
        if self.head_sizes:
            raise PolicyError("With heads, a mask is one flag for each action of each head.")
        codes = {action_code(item, self.action) for item in answer}
        return [code in codes for code in range(max(actions, max(codes, default=0) + 1))]
