"""From what a policy returns to what an environment's `step` takes."""

import math
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.heads import head_actions
from stache_verify.runtime.errors import InputError
from stache_verify.space.actions import Actions, Controls, head_sizes, range_text


def require_same_range(own: tuple[Floats, Floats] | None, space: Any, env: str) -> None:
    """Refuse a policy whose `control_range` is not that of the action space, as SB3's own `load` does."""
    if own is None or type(space).__name__ != "Box" or len(own[0]) not in (1, math.prod(space.shape)):
        return
    low, high = space.low.ravel(), space.high.ravel()
    bounded = np.isfinite(low) & np.isfinite(high)  # nothing can be rescaled to an infinite range
    if (bounded & ~(np.isclose(own[0], low, 1e-6, 0) & np.isclose(own[1], high, 1e-6, 0))).any():
        raise InputError(
            f"The policy's controls range over {range_text(*own)}, but {env} takes {range_text(low, high)}. "
            f"If it was trained under RescaleAction or RLlib's normalize_actions, "
            f"give --rescale-actions {range_text(low, high)}. "
            "If its controls reach the environment as they are, give --rescale-actions none."
        )


class EnvActions:
    """Translates a policy's actions for an environment's action space, which must fit the domain.

    With several heads, a Discrete space gets the one number that encodes all their choices.
    """

    def __init__(self, returns: Actions, space: Any) -> None:
        self.space, self._sizes = space, head_sizes(returns)
        kind = type(space).__name__
        if isinstance(returns, Controls):
            fits = kind == "Box" and math.prod(space.shape) == len(returns.names)
            ours = f"has the controls {', '.join(returns.names):.200}"
        else:
            if kind == "Discrete":
                fits = returns is None or returns.size == space.n
            elif kind == "MultiDiscrete":
                fits = self._sizes == tuple(space.nvec.ravel())
            else:
                fits = kind == "MultiBinary" and self._sizes == (2,) * math.prod(space.shape)
            counts = " and ".join(map(str, self._sizes or ([returns.size] if returns else [])))
            ours = f"has {'heads of ' if self._sizes else ''}{counts or 'discrete'} actions that count from 0"
        if not fits or np.any(getattr(space, "start", 0)):
            raise InputError(
                f"The environment's actions are {space}, but the domain {ours}. "
                "Correct its `actions` or `controls`, or wrap the environment to take them."
            )

    @property
    def count(self) -> int:
        """The number of discrete actions, or of combinations of the heads' actions."""
        return math.prod(self._sizes) if self._sizes else int(self.space.n)

    def of(self, action: int, controls: Floats | None = None) -> Any:
        """The argument for `env.step`. Controls are passed on unclipped, as they would be in deployment."""
        if controls is not None:
            return np.array(controls).reshape(self.space.shape)
        if type(self.space).__name__ == "Discrete":
            return int(action)
        return head_actions(np.asarray(action), self._sizes).astype(self.space.dtype).reshape(self.space.shape)
