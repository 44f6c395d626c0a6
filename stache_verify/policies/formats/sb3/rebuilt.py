"""A standard SB3 policy, rebuilt from its weights. It takes the very steps that `predict` takes, in the same order."""

import math
from dataclasses import replace
from typing import Any

from stache_verify.kernel.arrays import Array, Floats
from stache_verify.kernel.network.graph import Network, Unreadable
from stache_verify.network.evaluation import one_hot
from stache_verify.network.readers.tensor import Tensor
from stache_verify.network.remembered import network_to
from stache_verify.policies.answers import require_actions
from stache_verify.policies.digest import digest
from stache_verify.policies.formats.gym_spaces import Declared
from stache_verify.policies.formats.memory_ports import MemoryPorts, Slot
from stache_verify.policies.formats.ports import CHANNELS_MOVED, NOT_WHOLE
from stache_verify.policies.formats.sb3.endings import Ending, heads_of
from stache_verify.policies.formats.sb3.reading import read_tower
from stache_verify.policies.formats.sb3.weights import WAY_ROUND, WITH_CRITIC, Tower, Weights
from stache_verify.policies.policy import Output, Policy, wrong_input
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.actions import Actions
from stache_verify.space.observation import Observations, ObservationSpec
from stache_verify.space.space import Space


class SB3Policy(Policy):
    """The base of `RebuiltPolicy`, and of `OpaquePolicy`, which runs the user's own SB3 object."""

    memory_ports: MemoryPorts | None = None  # set only for RecurrentPPO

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
        forms = spec.by_key
        parts, bound = self.space.by_key.items(), self.variant()
        if moved := [key for key, part in parts if part.transposes(forms[key].shape)]:
            bound.assume(CHANNELS_MOVED)
            bound.read_network(channels_last=moved)
        if any(part.kind == "MultiDiscrete" and forms[key].whole is None for key, part in parts):
            bound.network, bound.unreadable = None, NOT_WHOLE
        return bound

    def read_network(self, channels_last: list[str | None]) -> None:
        """Set `network`, if there is one, so that it takes the images under these keys with their channels last."""

    def add_lstm_memory(self, layers: int, width: int) -> None:
        names = ("its LSTM's hidden state", "cell state")
        self.memory_ports = MemoryPorts.of_zeros([Slot(name, name, (layers, None, width), "float32") for name in names])
        self.first_memory = self.memory_ports.first
        self.assume(self.memory_ports.assumption)

    def guess_vecnormalize(self, *, off_policy: bool, kept_original: bool) -> None:
        """Set `vecnormalize_hint`. `kept_original` is whether the model has a `_last_original_obs`.

        An on-policy model has one only under VecNormalize. An off-policy model always does, so there it tells nothing.
        """
        self.vecnormalize_hint = "unknown" if off_policy else "used" if kept_original else "unused"


class RebuiltPolicy(SB3Policy):
    def __init__(
        self, algorithm: str, family: str, weights: Weights, actions: Declared, ending: Ending, normalize_images: bool
    ) -> None:
        super().__init__(algorithm, family, weights.space, actions)
        self.ending = ending
        self.actor, self.critic = weights.towers(family)
        self.scales_images = normalize_images and any(part.image for part in self.space.by_key.values())
        self._require_fit()
        self.sha256 = digest(
            "SB3", family, self.space.signature(), self.scales_images, ending.signature(), self.actor.signature()
        )
        if lstm := self.actor.lstm:
            self.add_lstm_memory(len(lstm), self.actor.lstm_width)
            self.sha256 = digest(self.sha256, [[step.signature() for step in layer] for layer in lstm])
        self.rebuilt = not lstm  # with an LSTM, torch must give the next memory, so our float32 pass cannot be used
        self.read_network(channels_last=[])

    def evaluate(self, observations: Observations) -> Output:
        ports = self.memory_ports
        last, states = self._run(self.actor, observations, ports.split(self.memory_for(observations)) if ports else [])
        output = self.ending.output(last, self.allowed)
        return replace(output, memory=ports.joined(states, len(last))) if ports else output

    def values(self, observations: Observations) -> Floats | None:
        return None if self.critic is None else self._run(self.critic, observations, [])[0].numpy()[:, 0]

    def read_network(self, channels_last: list[str | None]) -> None:
        self.channels_last = channels_last
        try:
            self.network = self.ending.network(self._read_actor()[0])
        except Unreadable as reason:
            self.network, self.unreadable = None, str(reason)

    def memory_networks(self) -> list[Network]:
        return list(map(network_to, self._read_actor()[1:]))

    def _read_actor(self) -> list[Tensor]:
        return read_tower(self.actor, self.space, self.scales_images, self.channels_last, self.memory_ports)

    def _run(self, tower: Tower, observations: Observations, states: list[Array]) -> tuple[Any, list[Array]]:
        """SB3's `preprocess_obs`, and then `run_tower`."""
        from stache_verify.policies.formats.sb3.in_torch import run_tower

        batches: dict[Any, Any] = observations if isinstance(observations, dict) else {None: observations}
        arrays, scaled = [], []
        for key, part in self.space.by_key.items():
            arranged = part.arrange(batches.get(key))
            arrays.append(one_hot(arranged.reshape(len(arranged), -1), part.sizes) if part.sizes else arranged)
            scaled.append(part.image and self.scales_images)
        return run_tower(tower, arrays, scaled, states)

    def _require_fit(self) -> None:
        """Check the shapes of the layers. This also catches weights of another policy."""
        shapes = [(part.width,) if part.sizes else part.shape for part in self.space.by_key.values()]
        try:
            widths = [tower.width(shapes) for tower in (self.actor, self.critic) if tower]
            fits = bool(self.actor.head) and self.ending.takes(widths[0])
        except (ValueError, ZeroDivisionError):
            fits = False
        if not fits:
            raise PolicyError(f"The policy's weights do not fit the spaces that it declares. {WAY_ROUND}")
