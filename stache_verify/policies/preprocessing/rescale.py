"""Gymnasium's RescaleAction: a controller's outputs, mapped from its own range to the environment's."""

from dataclasses import replace
from typing import Self

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.network.graph import Network
from stache_verify.kernel.network.operations import Clip
from stache_verify.network.readers.tensor import diagonal
from stache_verify.policies.policy import Output, Policy
from stache_verify.policies.preprocessing.wrapper import Wrapper
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.actions import Actions, Controls, range_text
from stache_verify.space.observation import Observations, ObservationSpec
from stache_verify.space.space import Space

RESCALED = "rescaled controls"  # added to the policy's `kind`, where the checker looks for it


class RescaledPolicy(Wrapper):
    """`ranges` is text such as "-2..2" or "-2..2,0..1". A policy that declares no range is taken to have -1..1."""

    def __init__(self, inner: Policy, ranges: object) -> None:
        self.target = _read_ranges(ranges)
        self.source = inner.control_range or (np.array([-1], np.float32), np.array([1], np.float32))
        if inner.control_count is not None:
            self._require_count(inner.control_count)
        # The linear map's gradient and intercept are float32, as in Gymnasium's `rescale_box`.
        with np.errstate(all="ignore"):
            width = self.target[1].astype(np.float64) - self.target[0]
            self.gradient = ((self.source[1] - self.source[0]) / width).astype(np.float32)
            self.intercept = (self.gradient * -self.target[0] + self.source[0]).astype(np.float32)
        if not (np.isfinite(self.intercept) & (self.gradient >= np.finfo(np.float32).tiny)).all():
            raise PolicyError(
                f"The policy's range {range_text(*self.source)} cannot be rescaled to {range_text(*self.target)} in "
                "float32. Give the range of the environment's action space."
            )
        super().__init__(inner, RESCALED, [*self.source, *self.target])

    def adopt(self, inner: Policy) -> None:
        super().adopt(inner)
        self.control_range = self.target
        self.assumptions = (
            *inner.assumptions,
            f"The controls are rescaled from {range_text(*self.source)} to {range_text(*self.target)}, "
            "as Gymnasium's RescaleAction does it.",
        )

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Self:
        if not isinstance(action, Controls):
            raise PolicyError("--rescale-actions is for a controller, but the domain has no `controls`. Leave it out.")
        self._require_count(len(action.names))
        bound = super().bind(space, action, spec)
        bound.network = bound.inner.network and self._after(bound.inner.network)
        return bound

    def evaluate(self, observations: Observations) -> Output:
        output = self.inner.evaluate(observations)
        return output if output.controls is None else replace(output, controls=self._rescaled(output.controls))

    def values(self, observations: Observations) -> Floats | None:
        return self.inner.values(observations)

    def _rescaled(self, controls: Floats) -> Floats:
        return (controls - self.intercept) / self.gradient

    def _after(self, network: Network) -> Network:
        ones = np.ones(network.width)
        shifted = network.output.then(diagonal(ones, -self.intercept * ones))
        node = shifted.then(diagonal(ones / self.gradient, 0 * ones))
        if isinstance(network.output.operation, Clip):
            # Rounding is monotone, so this clip changes no value. Without it the error bounds would keep us from
            # proving that a control stays in its range. The runtime's controls may be float32 or float64.
            limits = np.array(network.limits)
            ends = np.vstack([self._rescaled(limits), self._rescaled(limits.astype(np.float32))])
            node = node.then(Clip(ends.min(axis=0), ends.max(axis=0)))
        return replace(network, output=node)

    def _require_count(self, controls: int) -> None:
        if (given := len(self.target[0])) not in (1, controls):
            raise PolicyError(
                f"--rescale-actions has {given} ranges for {controls} control(s). Give one for all, or one for each."
            )


def _read_ranges(text: object) -> tuple[Floats, Floats]:
    """The lows and the highs, in float32 as a Box keeps them."""
    try:
        with np.errstate(over="ignore"):
            low, high = np.array([part.split("..") for part in str(text).split(",")], np.float32).T
        if (np.isfinite(low) & np.isfinite(high) & (low < high)).all():
            return low, high
    except ValueError:
        pass
    raise PolicyError(
        f"--rescale-actions is {text!r:.80}. Give the environment's range as LOW..HIGH, such as -2..2, or one for each "
        "control, as in -2..2,0..1."
    )
