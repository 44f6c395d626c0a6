"""The last steps of SB3's `predict`, from what the network's last linear layer gives to the action.

Each kind of action space has an `Ending`, which runs those steps in float32 as SB3 does, and adds them to the graph.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from stache_verify.kernel.arrays import Array, Mask
from stache_verify.kernel.heads import head_columns, joint_code
from stache_verify.kernel.network.graph import Network, Node
from stache_verify.kernel.network.operations import Clip, Tanh
from stache_verify.network.readers.tensor import Tensor, diagonal
from stache_verify.policies.answers import binary_network, binary_scores
from stache_verify.policies.formats.gym_spaces import Declared
from stache_verify.policies.formats.sb3.weights import WITH_CRITIC
from stache_verify.policies.policy import Output
from stache_verify.runtime import limits
from stache_verify.runtime.errors import PolicyError

if TYPE_CHECKING:
    import torch

_BARRED_LOGIT = -1e8  # the logit of a masked action, as in `MaskableCategorical.apply_masking`


class Ending(ABC):
    @abstractmethod
    def takes(self, width: int) -> bool:
        """Whether it can follow a linear layer with this many outputs."""

    @abstractmethod
    def signature(self) -> object:
        """All its settings, for the hash."""

    @abstractmethod
    def output(self, last: torch.Tensor, allowed: Mask | None) -> Output:
        """Run its steps on the last layer's results. `allowed` is MaskablePPO's mask."""

    @abstractmethod
    def network(self, last: Tensor) -> Network:
        """The whole network: the graph of `last`, the last layer's results, followed by this ending's steps."""


@dataclass(frozen=True)
class Choice(Ending):
    """The first best action, of one head or of each."""

    sizes: tuple[int, ...]
    has_heads: bool
    softmax: bool

    def takes(self, width: int) -> bool:
        return width == sum(self.sizes)

    def signature(self) -> object:
        return ["heads", self.sizes] if self.has_heads else self.sizes[0]

    def output(self, last: torch.Tensor, allowed: Mask | None) -> Output:
        best = [self._best(last[:, p], None if allowed is None else allowed[:, p]) for p in head_columns(self.sizes)]
        return Output(joint_code(np.column_stack(best), self.sizes), last.numpy(), allowed)

    def network(self, last: Tensor) -> Network:
        return replace(last.network(), softmax=self.softmax)

    def _best(self, scores: torch.Tensor, allowed: Mask | None) -> Array:
        if self.softmax:
            scores = _normalised(scores)
            if allowed is not None:
                scores = _normalised(scores.masked_fill(scores.new_tensor(allowed) == 0, _BARRED_LOGIT))
            scores = scores.softmax(dim=-1)
        return np.asarray(scores.numpy().argmax(axis=1))


class Quantiles(Choice):
    """QRDQN's scores are the means of its quantiles."""

    def takes(self, width: int) -> bool:
        return width % self.sizes[0] == 0

    def output(self, last: torch.Tensor, allowed: Mask | None) -> Output:
        return super().output(last.view(len(last), -1, self.sizes[0]).mean(dim=1), allowed)

    def network(self, last: Tensor) -> Network:
        quantiles = last.width // self.sizes[0]
        return super().network(last.linear(np.tile(np.eye(self.sizes[0]), quantiles) / quantiles, None))


@dataclass(frozen=True)
class BinaryHeads(Ending):
    """MultiBinary: one logit for each head, whose sigmoid is rounded."""

    count: int

    def takes(self, width: int) -> bool:
        return width == self.count

    def signature(self) -> object:
        return ["switches", self.count]

    def output(self, last: torch.Tensor, allowed: Mask | None) -> Output:
        on = (last.sigmoid() > 0.5).numpy().astype(np.int64)  # SB3 rounds a probability of exactly 0.5 down to 0
        return Output(joint_code(on, (2,) * self.count), binary_scores(last.numpy()))

    def network(self, last: Tensor) -> Network:
        return replace(binary_network(last.network()), softmax=True)


@dataclass(frozen=True, eq=False)
class Control(Ending):
    """For a Box of actions. A policy that `squashes` applies tanh and rescales to the Box. Any other clips to it."""

    low: Array  # flat, in the space's own precision
    high: Array
    squashes: bool
    clip_mean: float  # the tanh's input is first clipped to plus or minus this; 0 for no clip

    def takes(self, width: int) -> bool:
        return width == len(self.low)

    def signature(self) -> object:
        return ["controls", self.low, self.high, self.squashes, self.clip_mean]

    def output(self, last: torch.Tensor, allowed: Mask | None) -> Output:
        if not self.squashes:
            return Output.of_controls(np.clip(last.numpy(), self.low, self.high))
        if self.clip_mean:
            last = last.clamp(-self.clip_mean, self.clip_mean)
        return Output.of_controls(self._rescaled(last.tanh().numpy()))

    def network(self, last: Tensor) -> Network:
        network = last.network()
        node, count = network.output, len(self.low)
        if not self.squashes:
            return replace(network, output=_clipped(node, self.low, self.high))
        if self.clip_mean:
            limit = float(np.float32(self.clip_mean))
            node = node.then(Clip(-limit, limit))
        node = node.then(Tanh()).then(diagonal(np.ones(count), np.ones(count)))
        node = node.then(diagonal(0.5 * (self.high - self.low).astype(np.float64), self.low))
        # torch's tanh stays within -1..1, and rounding is monotone. So this clip changes no value, but without it the
        # error bounds would keep us from proving that a control stays in its range.
        least, most = self._rescaled(np.array([[-1], [1]], np.float32))
        return replace(network, output=_clipped(node, least, most))

    def _rescaled(self, squashed: Array) -> Array:
        """Map controls from -1..1 to the Box, as SB3's `BasePolicy.unscale_action` does."""
        return np.asarray(self.low + 0.5 * (squashed + 1.0) * (self.high - self.low))


def ending_of(actions: Declared, family: str, *, squashes: bool, clip_mean: float) -> Ending:
    if actions.bounds is not None:
        low, high = (bound.ravel() for bound in actions.bounds)
        with np.errstate(all="ignore"):
            sound = (low <= high).all() and (not squashes or (np.isfinite(high - low) & (high - low >= 0)).all())
        if not sound:
            raise PolicyError(
                "The policy's action space has no finite range to rescale its controls to, so it has no action. "
                "Train it in an environment whose Box of actions is bounded."
            )
        return Control(low, high, squashes, clip_mean)
    if actions.kind == "MultiBinary" and family != "MaskablePPO":  # MaskablePPO gives each head two logits
        return BinaryHeads(len(heads_of(actions)))
    kind = Quantiles if family == "QRDQN" else Choice
    return kind(heads_of(actions) or actions.sizes, bool(heads_of(actions)), family in WITH_CRITIC)


def heads_of(actions: Declared) -> tuple[int, ...]:
    """How many actions each head of an action space has; empty for a Discrete or a Box."""
    if actions.kind == "Dict":
        raise PolicyError("The policy's action space is a Dict, which SB3 does not train. Give a Python function.")
    sizes = {"MultiDiscrete": actions.sizes, "MultiBinary": (2,) * min(actions.width, 64)}.get(actions.kind, ())
    if math.prod(sizes) > limits.ACTIONS:
        raise PolicyError(
            f"The policy's heads have more combinations of actions than the limit of {limits.ACTIONS:,}. "
            "Give a function that returns only the heads in question."
        )
    return sizes


def _clipped(node: Node, low: Array, high: Array) -> Node:
    return node.then(Clip(low.astype(np.float64), high.astype(np.float64)))


def _normalised(logits: torch.Tensor) -> torch.Tensor:
    """Normalise logits as `torch.distributions.Categorical` does."""
    return logits - logits.logsumexp(dim=-1, keepdim=True)
