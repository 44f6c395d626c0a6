"""Rebuilding the layers of an SB3 policy from the names in its state dict. An unknown weight is refused."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.policies.formats.gym_spaces import Declared
from stache_verify.runtime.errors import PolicyError

ACTIVATIONS = (
    *("ReLU", "Tanh", "LeakyReLU", "PReLU", "RReLU", "ReLU6", "ELU", "SELU", "CELU", "GELU", "SiLU", "Mish"),
    *("Sigmoid", "LogSigmoid", "Softplus", "Softsign", "Softshrink", "Tanhshrink", "Identity"),
    *("Hardtanh", "Hardswish", "Hardsigmoid", "Hardshrink"),
)
WAY_ROUND = (
    "Load the model yourself and give it live (in Python, or as file.py:name), or give a function or an ONNX file."
)

# The policy classes whose forward pass we know, by module.
_ACTOR_CRITICS = ("ActorCriticPolicy", "ActorCriticCnnPolicy", "MultiInputActorCriticPolicy")
_MASKABLES = ("MaskableActorCriticPolicy", "MaskableActorCriticCnnPolicy", "MaskableMultiInputActorCriticPolicy")
_RECURRENTS = ("RecurrentActorCriticPolicy", "RecurrentActorCriticCnnPolicy", "RecurrentMultiInputActorCriticPolicy")
RECURRENT = "RecurrentPPO"
FAMILIES = {
    f"{module}.{name}": family
    for family, module, names in (
        ("DQN", "stable_baselines3.dqn.policies", ("DQNPolicy", "CnnPolicy", "MultiInputPolicy")),
        ("QRDQN", "sb3_contrib.qrdqn.policies", ("QRDQNPolicy", "CnnPolicy", "MultiInputPolicy")),
        ("actor-critic", "stable_baselines3.common.policies", _ACTOR_CRITICS),
        ("MaskablePPO", "sb3_contrib.common.maskable.policies", _MASKABLES),
        (RECURRENT, "sb3_contrib.common.recurrent.policies", _RECURRENTS),
        ("ARS", "sb3_contrib.ars.policies", ("ARSPolicy", "ARSLinearPolicy")),
        ("SAC", "stable_baselines3.sac.policies", ("SACPolicy", "CnnPolicy", "MultiInputPolicy")),
        ("TQC", "sb3_contrib.tqc.policies", ("TQCPolicy", "CnnPolicy", "MultiInputPolicy")),
        ("TD3", "stable_baselines3.td3.policies", ("TD3Policy", "CnnPolicy", "MultiInputPolicy")),
    )
    for name in names
}
WITH_CRITIC = ("actor-critic", "MaskablePPO", RECURRENT)
WITH_ACTOR = ("SAC", "TQC", "TD3")  # off-policy controllers, which always end in a tanh; DDPG has TD3's policy
EXTRACTORS = tuple(
    f"stable_baselines3.common.torch_layers.{name}" for name in ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
)
_NATURE_STRIDES = (4, 2, 1)  # of the three convolutions of SB3's NatureCNN
# Weights that only training and exploration use.
_FOR_TRAINING = re.compile(
    r"(q_net_target|quantile_net_target|actor_target|critic|critic_target|lstm_critic)\.|(actor\.)?log_std\b"
)


@dataclass(frozen=True, eq=False)
class Sb3Layer:
    name: str  # "Linear", "Conv2d", "Flatten" or an activation
    weight: Any = None
    bias: Any = None
    stride: int = 1

    def shape_after(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of its result for one input of this shape. Raises ValueError if the weights do not fit."""
        if self.name == "Flatten":
            return (math.prod(shape),)
        if self.name == "Linear":
            fits, after = shape == self.weight.shape[1:], self.weight.shape[:1]
        elif self.name == "Conv2d":
            outputs, channels, *kernel = self.weight.shape
            sides = [(side - size) // self.stride + 1 for side, size in zip(shape[1:], kernel, strict=True)]
            fits, after = shape[0] == channels, (outputs, *sides)
        else:
            fits, after = self.name != "PReLU" or np.shape(self.weight) in ((1,), shape[:1]), shape
        if not fits or min(after) < 1 or (self.bias is not None and self.bias.shape != after[:1]):
            raise ValueError(f"a {self.name} layer does not fit its input")
        return after

    def signature(self) -> list[object]:
        return [self.name, self.stride, *(part for part in (self.weight, self.bias) if part is not None)]


@dataclass(frozen=True, eq=False)
class Tower:
    """The layers from an observation to the last linear layer of the actor, or of the critic."""

    extractors: tuple[tuple[Sb3Layer, ...], ...]  # the features extractor of each part of a Dict, or the only one
    head: tuple[Sb3Layer, ...]  # the layers after the features (not a head in the sense of one of several choices)
    # RecurrentPPO's LSTM, before the head. Each of its layers has weights on its input, and on its hidden state.
    lstm: tuple[tuple[Sb3Layer, Sb3Layer], ...] = ()

    @property
    def lstm_width(self) -> int:
        return int(self.lstm[0][1].weight.shape[1])

    def width(self, shapes: list[tuple[int, ...]]) -> int:
        """How many outputs it has, for parts of these shapes. Raises ValueError if the weights do not fit."""
        features = [_shape_after(steps, shape) for steps, shape in zip(self.extractors, shapes, strict=True)]
        shape = (sum(width for (width,) in features),)
        for from_input, from_state in self.lstm:
            hidden = (self.lstm_width,)
            if {from_input.shape_after(shape), from_state.shape_after(hidden)} != {(4 * self.lstm_width,)}:
                raise ValueError("the LSTM does not have four gates")
            shape = hidden
        return _shape_after(self.head, shape)[0]

    def signature(self) -> list[object]:
        """Its layers apart from the LSTM, for the hash."""
        return [[step.signature() for step in steps] for steps in (*self.extractors, self.head)]


def _shape_after(steps: tuple[Sb3Layer, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    for step in steps:
        shape = step.shape_after(shape)
    return shape


@dataclass
class Weights:
    """A policy's state dict. It records which tensors were `used`, so that any left over can be refused."""

    tensors: dict[str, Floats]  # float32
    activation: str
    space: Declared
    used: set[str] = field(default_factory=set)

    def towers(self, family: str) -> tuple[Tower, Tower | None]:
        """The actor, and the critic if there is one."""
        critic = None
        if family == RECURRENT:
            actor = replace(self._beside_critic("pi", "policy_net", "action_net"), lstm=self._lstm())
            # Only mark the critic's weights as used. It is not run, since it has a memory of its own.
            self._beside_critic("vf", "value_net", "value_net")
        elif family in WITH_CRITIC:
            actor = self._beside_critic("pi", "policy_net", "action_net")
            critic = self._beside_critic("vf", "value_net", "value_net")
        elif family == "ARS":
            old_linear = "action_net.weight" in self.tensors
            head = (self._layer("action_net"),) if old_linear else self._stack("action_net")[:-1]
            actor = Tower(self._extractors("features_extractor"), head)
        elif family == "TD3":
            actor = Tower(self._extractors("actor.features_extractor"), self._stack("actor.mu")[:-1])
        elif family in WITH_ACTOR:
            mean = self._layer("actor.mu.0" if self.clips_mean(family) else "actor.mu")
            actor = Tower(self._extractors("actor.features_extractor"), (*self._stack("actor.latent_pi"), mean))
        else:
            net = "q_net" if family == "DQN" else "quantile_net"
            actor = Tower(self._extractors(f"{net}.features_extractor"), self._stack(f"{net}.{net}")[:-1])
        # SB3 saves a shared features extractor a second time, as "features_extractor.*".
        shared = any(len(steps) > 1 for steps in actor.extractors)
        for key in self.tensors:
            if key not in self.used and not (
                _FOR_TRAINING.match(key) or (shared and key.startswith("features_extractor."))
            ):
                raise PolicyError(f"The policy has the weight {key!r}, which no standard SB3 network has. {WAY_ROUND}")
        return actor, critic

    def clips_mean(self, family: str) -> bool:
        """Whether a clip follows the last layer, as in SAC and TQC with gSDE. Only that layer's name shows it."""
        return family in ("SAC", "TQC") and "actor.mu.0.weight" in self.tensors

    def _beside_critic(self, role: str, hidden: str, last: str) -> Tower:
        """One half of an actor-critic network: the actor for the role "pi", or the critic for "vf"."""
        own = f"{role}_features_extractor"
        extractors = self._extractors(own if any(key.startswith(own) for key in self.tensors) else "features_extractor")
        shared = self._stack("mlp_extractor.shared_net")
        return Tower(extractors, (*shared, *self._stack(f"mlp_extractor.{hidden}"), self._layer(last)))

    def _lstm(self) -> tuple[tuple[Sb3Layer, Sb3Layer], ...]:
        layers: list[Any] = []
        while not layers or f"lstm_actor.weight_ih_l{len(layers)}" in self.tensors:
            ends = [f"_{side}_l{len(layers)}" for side in ("ih", "hh")]
            parts = [(self._take(f"lstm_actor.weight{end}"), self._take(f"lstm_actor.bias{end}")) for end in ends]
            layers.append([Sb3Layer("Linear", weight, bias) for weight, bias in parts])
            if any(np.ndim(step.weight) != 2 for step in layers[-1]):
                raise PolicyError(f"The policy lacks the standard SB3 layer 'lstm_actor'. {WAY_ROUND}")
        return tuple(layers)

    def _extractors(self, prefix: str) -> tuple[tuple[Sb3Layer, ...], ...]:
        prefixes = [f"{prefix}.extractors.{key}" for key, _ in self.space.parts] or [prefix]
        return tuple(
            self._nature(p) if f"{p}.cnn.0.weight" in self.tensors else (Sb3Layer("Flatten"),) for p in prefixes
        )

    def _nature(self, prefix: str) -> tuple[Sb3Layer, ...]:
        convolutions = [self._layer(f"{prefix}.cnn.{2 * i}", "Conv2d", s) for i, s in enumerate(_NATURE_STRIDES)]
        steps = (step for convolution in convolutions for step in (convolution, Sb3Layer("ReLU")))
        return (*steps, Sb3Layer("Flatten"), self._layer(f"{prefix}.linear.0"), Sb3Layer("ReLU"))

    def _stack(self, prefix: str) -> tuple[Sb3Layer, ...]:
        """Linear layers at positions 0, 2, 4 ..., each with the activation after it."""
        steps: list[Sb3Layer] = []
        while f"{prefix}.{len(steps)}.weight" in self.tensors:
            steps.append(self._layer(f"{prefix}.{len(steps)}"))
            slope = self._take(f"{prefix}.{len(steps)}.weight") if self.activation == "PReLU" else None
            steps.append(Sb3Layer(self.activation, slope))
        return tuple(steps)

    def _layer(self, prefix: str, name: str = "Linear", stride: int = 1) -> Sb3Layer:
        weight = self._take(f"{prefix}.weight")
        if weight is None or weight.ndim != (2 if name == "Linear" else 4):
            raise PolicyError(f"The policy lacks the standard SB3 layer {prefix!r}. {WAY_ROUND}")
        return Sb3Layer(name, weight, self._take(f"{prefix}.bias"), stride)

    def _take(self, key: str) -> Floats | None:
        self.used.add(key)
        return self.tensors.get(key)
