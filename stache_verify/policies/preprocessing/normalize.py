"""SB3's VecNormalize: frozen statistics in front of a policy."""

import os
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stache_verify.kernel.arrays import Array, Floats
from stache_verify.kernel.network.graph import Network, Node, Unreadable
from stache_verify.kernel.network.operations import Clip
from stache_verify.network.readers.tensor import diagonal
from stache_verify.policies.formats.gym_spaces import Declared, declared_space
from stache_verify.policies.formats.patches import keeps_methods
from stache_verify.policies.policy import Output, Policy
from stache_verify.policies.preprocessing.wrapper import Wrapper
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.space.actions import Actions
from stache_verify.space.observation import Observations, ObservationSpec
from stache_verify.space.space import Space
from stache_verify.tables import safe_pickle

_CLASS = "stable_baselines3.common.vec_env.vec_normalize.VecNormalize"
_STACKED = "The VecNormalize statistics are those of one frame, and are applied to each frame of the stack."


@dataclass(frozen=True, eq=False)
class Scaling:
    """The statistics of the observation, or of one part of a dict."""

    mean: Array
    deviation: Array
    clip: float
    dtype: str  # the type of the environment's observation if that is a float type, else float64
    bounds: tuple[Array, Array] | None  # the observation's lows and highs, as the environment declares them

    def __call__(self, batch: Array) -> Array:
        """`VecNormalize.normalize_obs`: float64 arithmetic on the environment's own numbers, cast to float32 last."""
        scaled = (batch.astype(self.dtype, copy=False) - self.mean) / self.deviation
        return np.clip(scaled, -self.clip, self.clip).astype(np.float32)

    def for_stack(self, stack: Declared) -> "Scaling | None":
        """These statistics tiled for `VecFrameStack(VecNormalize(env))`, or None if `stack` is not such a stack.

        The stack's bounds must be one frame's bounds repeated. Otherwise any file for a smaller observation would pass.
        """
        frames, shape = stack.width // self.mean.size, self.mean.shape
        if self.bounds is None or stack.bounds is None or not shape or frames < 2:
            return None
        for repeats in ((*[1] * (len(shape) - 1), frames), (frames, *[1] * (len(shape) - 1))):
            if stack.shape == tuple(np.multiply(shape, repeats)) and all(
                np.array_equal(np.sort(np.tile(ours, repeats), axis=None), np.sort(theirs, axis=None))
                for ours, theirs in zip(self.bounds, stack.bounds, strict=True)
            ):
                return replace(self, mean=np.tile(self.mean, repeats), deviation=np.tile(self.deviation, repeats))
        return None


Statistics = dict[str | None, Scaling]  # by key for a Dict, else under None; empty if only rewards were normalised


def read_statistics(source: Any) -> Statistics:
    """From the file that `VecNormalize.save` wrote, or from the live wrapper."""
    if not isinstance(source, str | os.PathLike):
        return _live_statistics(source)
    data = files.read_bytes(source, "VecNormalize file", limits.POLICY_BYTES)
    if data.startswith(b"PK") or os.fspath(source).lower().endswith(".onnx"):
        raise PolicyError(
            f"{source} looks like a saved model, not its statistics. Give --vecnormalize the file that "
            "`VecNormalize.save` wrote, often vecnormalize.pkl, or `none` if it was trained without."
        )
    try:
        record = safe_pickle.unpickle(data)
        if safe_pickle.name_of(record) != _CLASS:
            raise PolicyError(
                f"{source} holds {safe_pickle.name_of(record)}, not SB3's own VecNormalize. "
                "Give the file that `VecNormalize.save` wrote."
            )
        return _statistics(record.state)
    except InputError:
        raise
    except safe_pickle.MALFORMED:
        raise PolicyError(
            f"{source} is damaged, or is not a VecNormalize file. Give the file that `VecNormalize.save` wrote."
        ) from None


def _live_statistics(wrapper: Any) -> Statistics:
    if not keeps_methods(wrapper, "normalize_obs", "_normalize_obs"):
        raise PolicyError(
            f"vecnormalize is a {type(wrapper).__name__}, which does not normalise as SB3's VecNormalize does. "
            'Give a VecNormalize, the path of its file, or "none".'
        )
    return _statistics(vars(wrapper))


def _statistics(fields: dict[str, Any]) -> Statistics:
    """From the attributes of a VecNormalize, live or unpickled."""
    if not fields["norm_obs"]:
        return {}
    space = declared_space(fields["observation_space"], "observation")
    epsilon, clip = (float(safe_pickle.array(fields[name])) for name in ("epsilon", "clip_obs"))
    running: dict[Any, Any] = {None: fields["obs_rms"]}
    parts = space.by_key
    if space.kind == "Dict":
        running, keys = safe_pickle.mapping(fields["obs_rms"]), fields.get("norm_obs_keys")
        running = running if keys is None else {key: running[key] for key in keys}
    statistics = {}
    for key, rms in running.items():
        mean, variance = (safe_pickle.array(safe_pickle.attributes(rms)[name]).copy() for name in ("mean", "var"))
        sound = np.isfinite(mean).all() and np.isfinite(variance).all() and (variance + epsilon > 0).all() and clip > 0
        if not sound or not mean.shape == variance.shape == parts[key].shape:
            raise PolicyError(
                "The VecNormalize statistics hold NaN, a variance that is not positive, or the wrong shape. "
                "Give the file that was saved with this policy."
            )
        dtype = parts[key].dtype if parts[key].dtype.startswith("float") else "float64"
        statistics[key] = Scaling(mean, np.sqrt(variance + epsilon), clip, dtype, parts[key].bounds)
    return statistics


def _steps(scaling: Scaling | None, width: int) -> Floats:
    """The scale, shift and clipping limit that normalise each entry. Without statistics they change nothing."""
    if scaling is None:
        return np.repeat([[1], [0], [np.inf]], width, axis=1)
    if scaling.mean.size != width:
        raise Unreadable("its statistics do not apply to a plain vector")
    if scaling.mean.dtype != np.float64 or scaling.deviation.dtype != np.float64:
        raise Unreadable("its statistics are not float64")
    if scaling.dtype == "float16":
        raise Unreadable("it normalises float16 observations")
    limit = float(np.float32(scaling.clip)) if scaling.clip < np.finfo(np.float32).max else np.inf
    deviation = scaling.deviation.ravel()
    return np.array([1 / deviation, -scaling.mean.ravel() / deviation, np.full(width, limit)])


class NormalizedPolicy(Wrapper):
    def __init__(self, inner: Policy, statistics: Statistics) -> None:
        self.statistics = statistics
        self.stacked = False  # whether the statistics of one frame are applied to a stack of frames
        if isinstance(space := getattr(inner, "space", None), Declared):
            self._fit_to(space)
        by_key = sorted(self.statistics.items(), key=lambda item: str(item[0]))
        signature = [[key, own.mean, own.deviation, own.clip, own.dtype] for key, own in by_key]
        super().__init__(inner, "VecNormalize", signature)

    def _fit_to(self, space: Declared) -> None:
        """Check the statistics against an SB3 policy's observation space, and tile them if it stacks frames."""
        fitted = {}
        for key, scaling in self.statistics.items():
            part = space.by_key.get(key)
            if part is not None and (part.kind, part.shape) == ("Box", scaling.mean.shape):
                fitted[key] = scaling
            elif part is not None and (stacked := scaling.for_stack(part)):
                fitted[key], self.stacked = stacked, True
            else:
                raise self._misfit(f"the policy's input is {space}")
        self.statistics = fitted

    def adopt(self, inner: Policy) -> None:
        super().adopt(inner)
        if self.stacked:
            self.assumptions = (*inner.assumptions, _STACKED)
        self.takes = inner.takes or self._shapes()
        try:
            self.network = None if inner.network is None else self._before(inner.network)
        except Unreadable as reason:
            self.network, self.unreadable = None, str(reason)

    def memory_networks(self) -> list[Network]:
        return list(map(self._before, self.inner.memory_networks()))

    def _before(self, network: Network) -> Network:
        """The network with the normalisation put in front of it."""
        if network.one_hot and None in self.statistics:
            raise Unreadable("its statistics do not apply to a plain vector")
        parts: list[tuple[str | None, int]] = [*network.parts] or [(None, network.input_width)]
        steps = np.hstack([_steps(self.statistics.get(key), width) for key, width in parts])
        steps = steps if network.order is None else steps[:, network.order]
        scale, shift, limit = np.repeat(steps, np.maximum(network.one_hot or 1, 1), axis=1)
        scaled = Node(network.input_width).then(diagonal(scale, shift))
        if np.isfinite(limit).any():
            limit = limit[0] if (limit == limit[0]).all() else limit
            scaled = scaled.then(Clip(-limit, limit))
        return network.after(scaled)

    def accepts(self, spec: ObservationSpec) -> bool:
        return self._fits(spec) and self.inner.accepts(self._after(spec))

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Self:
        if not self._fits(spec):
            raise self._misfit(f"the observation is {spec}")
        return super().bind(space, action, self._after(spec))

    def evaluate(self, observations: Observations) -> Output:
        return self.inner.evaluate(self._normalize(observations))

    def values(self, observations: Observations) -> Floats | None:
        return self.inner.values(self._normalize(observations))

    def _normalize(self, observations: Any) -> Observations:
        if None in self.statistics:
            return self.statistics[None](observations)
        return {
            key: self.statistics[key](part) if key in self.statistics else part for key, part in observations.items()
        }

    def _fits(self, spec: ObservationSpec) -> bool:
        parts = spec.by_key
        return all(
            key in parts and (parts[key].kind, parts[key].shape) == ("array", scaling.mean.shape)
            for key, scaling in self.statistics.items()
        )

    def _after(self, spec: ObservationSpec) -> ObservationSpec:
        """The form of such observations once they are normalised."""
        if spec.kind != "dict":
            return ObservationSpec("array", spec.shape)
        return replace(spec, parts=tuple((k, self._after(p) if k in self.statistics else p) for k, p in spec.parts))

    def _shapes(self) -> str:
        return ", ".join(
            f"{key or 'an array'} of shape {scaling.mean.shape}" for key, scaling in self.statistics.items()
        )

    def _misfit(self, other: str) -> PolicyError:
        return PolicyError(
            f"The VecNormalize statistics are for {self._shapes()}, but {other}. "
            "Give the file that was saved with this policy."
        )
