"""A standard SB3 policy, rebuilt from its weights. It takes the very steps that `predict` takes, in the same order."""

import copy
import math
from typing import Any

from stache_verify.kernel.arrays import Floats, Mask
from stache_verify.kernel.network.graph import Unreadable, one_hot
from stache_verify.policies.answers import require_actions
from stache_verify.policies.digest import digest
from stache_verify.policies.formats.gym_spaces import Declared
from stache_verify.policies.formats.ports import CHANNELS_MOVED, NOT_WHOLE
from stache_verify.policies.formats.sb3.endings import Ending, heads_of
from stache_verify.policies.formats.sb3.reading import read_tower
from stache_verify.policies.formats.sb3.weights import WAY_ROUND, WITH_CRITIC, Tower, Weights
from stache_verify.policies.policy import Output, Policy, TakesMask, wrong_input
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.actions import Actions
from stache_verify.space.observation import Observations, ObservationSpec
from stache_verify.space.space import Space


class SB3Policy(TakesMask):
    """The base of `RebuiltPolicy`, and of `OpaquePolicy`, which runs the user's own SB3 object."""

    def __init__(self, algorithm: str, family: str, space: Declared, actions: Declared) -> None:
        self.kind = f"SB3 {algorithm}"
        self.family = family
        self.space = space
        self.takes, self.observation_range = str(space), space.bounds
        self.head_sizes = heads_of(actions)
        if actions.bounds is not None:
            self.control_count = actions.width
            self.control_range = actions.bounds[0].ravel(), actions.bounds[1].ravel()
        else:
            self.action_count = math.prod(self.head_sizes or actions.sizes)
        self.needs_mask = family == "MaskablePPO"
        self.score_kind = "logits" if family in WITH_CRITIC else "Q-values" if "DQN" in family else "scores"

    def accepts(self, spec: ObservationSpec) -> bool:
        return self.space.accepts(spec)

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Policy:
        if not self.accepts(spec):
            raise wrong_input(self, spec)
        require_actions(self, action)
        given = dict(spec.parts)
        parts: list[Any] = [(key, part, given[key]) for key, part in self.space.parts] or [(None, self.space, spec)]
        bound = copy.copy(self)
        if moved := [key for key, part, form in parts if part.transposes(form.shape)]:
            bound.assume(CHANNELS_MOVED)
            bound.read_channels_last(moved)
        if any(part.kind == "MultiDiscrete" and form.whole is None for _, part, form in parts):
            bound.network, bound.unreadable = None, NOT_WHOLE
        return bound

    def read_channels_last(self, keys: list[str | None]) -> None:
        """Rebuild `network` so that it takes the images under these keys with their channels last."""


class RebuiltPolicy(SB3Policy):
    rebuilt = True

    def __init__(
        self, algorithm: str, family: str, weights: Weights, actions: Declared, ending: Ending, normalize_images: bool
    ) -> None:
        super().__init__(algorithm, family, weights.space, actions)
        self.ending = ending
        self.actor, self.critic = weights.towers(family)
        self.parts = [part for _, part in self.space.parts] or [self.space]
        self.scales_images = normalize_images and any(part.image for part in self.parts)
        self._require_fit()
        self.sha256 = digest(
            "SB3", family, self.space.signature(), self.scales_images, ending.signature(), self.actor.signature()
        )
        self._read(channels_last=[])

    def evaluate_masked(self, observations: Observations, allowed: Mask | None) -> Output:
        return self.ending.output(self._run(self.actor, observations), allowed)

    def values(self, observations: Observations) -> Floats | None:
        return None if self.critic is None else self._run(self.critic, observations).numpy()[:, 0]

    def _run(self, tower: Tower, observations: Observations) -> Any:
        """The tower's result as a torch tensor, after SB3's `preprocess_obs`."""
        from stache_verify.policies.formats.sb3.in_torch import run_tower

        batches: list[Any] = [observations]
        if isinstance(observations, dict) and self.space.parts:
            batches = [observations.get(key) for key, _ in self.space.parts]
        arrays = []
        for part, batch in zip(self.parts, batches, strict=False):
            arranged = part.arrange(batch)
            arrays.append(one_hot(arranged.reshape(len(arranged), -1), part.sizes) if part.sizes else arranged)
        return run_tower(tower, arrays, [part.image and self.scales_images for part in self.parts])

    def _require_fit(self) -> None:
        """Check the shapes of the layers. This also catches weights of another policy."""
        shapes = [(part.width,) if part.sizes else part.shape for part in self.parts]
        try:
            widths = [self._output_width(tower, shapes) for tower in (self.actor, self.critic) if tower]
            fits = bool(self.actor.head) and self.ending.takes(widths[0])
        except (ValueError, ZeroDivisionError):
            fits = False
        if not fits:
            raise PolicyError(f"The policy's weights do not fit the spaces that it declares. {WAY_ROUND}")

    def _output_width(self, tower: Tower, shapes: list[tuple[int, ...]]) -> int:
        return tower.width(shapes)

    def read_channels_last(self, keys: list[str | None]) -> None:
        self._read(channels_last=keys)

    def _read(self, *, channels_last: list[str | None]) -> None:
        try:
            self.network = self.ending.network(read_tower(self.actor, self.space, self.scales_images, channels_last))
        except Unreadable as reason:
            self.network, self.unreadable = None, str(reason)
