"""The real environment behind a domain: making it, running it, and reading its state."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Floats, States
from stache_verify.runtime.budget import Undecided, users_code
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.user_code import about_to_run
from stache_verify.space import named_states
from stache_verify.space.factor import Factor
from stache_verify.space.observation import Encoder, ObservationSpec
from stache_verify.space.space import Space

View = Callable[[Any, Any], Any]  # from (env, its observation) to the observation under some wrappers

HORIZON = 1000  # an episode is cut off after this many steps, where the environment sets no limit


def registered(text: str) -> str | None:
    """The id under which Gymnasium registers `text`, in any letter case; None if it does not."""
    import gymnasium

    if text.casefold().startswith(("minigrid-", "babyai-")):
        import minigrid  # noqa: F401  (importing it registers its ids)
    same = (known for known in gymnasium.registry if known.casefold() == text.strip().casefold())
    return text if text in gymnasium.registry else next(same, None)


def make(env_id: str, arguments: Mapping[str, Any] | None = None) -> Any:
    """`gymnasium.make`, with any failure raised as InputError. In `module:Id`, the module may be the user's file."""
    import gymnasium

    module, _, name = env_id.rpartition(":")
    if module:
        file = Path(module)
        about_to_run(str(file.parent.resolve()))
        env_id = f"{file.name.removesuffix('.py')}:{name}"
    with users_code("environment"), warnings.catch_warnings(action="ignore"):
        try:
            return gymnasium.make(registered(env_id) or env_id, **{"disable_env_checker": True, **(arguments or {})})
        except Exception as error:
            cause = str(error).strip() or type(error).__name__
            cause += "" if cause[-1] in ".?!" else "."
            raise InputError(f"Gymnasium cannot make {env_id}: {cause} Check the id and its arguments.") from error


def make_from(source: str | Callable[[], Any], arguments: Mapping[str, Any] | None = None) -> Any:
    """Make an environment from a Gymnasium id and its `arguments`, or from the user's function, which takes none."""
    if isinstance(source, str):
        return make(source, arguments)
    env = named_states.call(source, "`env`", lambda: "called without arguments")
    if not all(hasattr(env, part) for part in ("reset", "step", "close", "action_space", "observation_space")):
        raise InputError(f"The domain's `env` gave {str(env)[:80]}. Return a Gymnasium environment.")
    return env


def step_limit(env: Any) -> int | None:
    """The most steps of an episode, if Gymnasium's TimeLimit or MiniGrid's `max_steps` sets that."""
    own = getattr(getattr(env, "unwrapped", env), "max_steps", None)
    limit = getattr(getattr(env, "spec", None), "max_episode_steps", None) or own
    return int(limit) if isinstance(limit, Integral) else None


def reset(env: Any, seed: int | None) -> tuple[Any, ...]:
    """`env.reset`, with any failure raised as InputError."""
    return _checked("reset", 2, lambda: env.reset(seed=seed), lambda: "in reset")


def step(env: Any, action: Any, where: Callable[[], str] = lambda: "in step") -> tuple[Any, ...]:
    """`env.step`, with any failure raised as InputError. `where()` says in the message where the step failed."""
    return _checked("step", 5, lambda: env.step(action), where)


def _checked(name: str, length: int, method: Callable[[], Any], where: Callable[[], str]) -> tuple[Any, ...]:
    given = named_states.call(method, "environment", where)
    if not isinstance(given, tuple) or len(given) != length:
        raise InputError(f"The environment's {name} does not return {length} values. Use Gymnasium's interface.")
    return given


@contextmanager
def closing(env: Any) -> Iterator[Any]:
    """Close the environment afterwards. If `close` hangs until the budget ends, the finished work is not lost."""
    try:
        yield env
    finally:
        with suppress(Undecided), users_code("environment"):
            env.close()


class Environment:
    """Makes the real environment and reads its state.

    Without `read_state`, the state is read from the observation. With `by_rank`, the observation is the state's rank.
    Otherwise it holds the factors' values, in their order or at the places where `encoder` puts them.
    """

    def __init__(
        self,
        space: Space,
        source: str | Callable[[], Any],
        read_state: View | None,
        by_rank: bool,
        encoder: Encoder | None = None,
    ) -> None:
        self.space, self._source, self._read_state, self._by_rank = space, source, read_state, by_rank
        self._encoder = encoder

    def make(self) -> Any:
        return make_from(self._source)

    def index_count(self) -> int | None:
        """The size of its observation space, if that is Discrete."""
        with closing(self.make()) as env:
            return int(env.observation_space.n) if type(env.observation_space).__name__ == "Discrete" else None

    def values(self, env: Any, observation: Any) -> Floats:
        if self._read_state is not None:
            state = named_states.call(
                self._read_state,
                "`read_state`",
                lambda: f"on the observation {str(observation)[:120]}",
                env,
                observation,
            )
        elif self._by_rank and isinstance(observation, int | np.integer) and 0 <= observation < self.space.size:
            return self.space.floats(self.space.unrank(np.array([observation])))[0]
        elif self._by_rank or isinstance(observation, Mapping) or (state := self._from_array(env, observation)) is None:
            raise InputError(
                f"The environment's observation {str(observation)[:120]} is not a state of the domain. "
                "Give the Domain `read_state=`, a function of (env, observation)."
            )
        plain = isinstance(state, np.ndarray) and state.shape == (len(self.space),) and state.dtype.kind == "f"
        if plain and not any(factor.labels for factor in self.space.factors) and np.isfinite(state).all():
            return np.array(state, np.float64)  # a fast path: this runs at every step of a rollout
        return named_states.as_row(self.space, state, "The state from the environment or from `read_state`")

    def _from_array(self, env: Any, observation: Any) -> Any:
        """Recover the state from an array observation. None if that cannot be done."""
        encoder, factors = self._encoder, range(len(self.space))
        entries = encoder.spec.entries(observation) if encoder else np.ravel(observation)
        columns = encoder.columns or () if encoder else ()
        if len(entries) == len(columns) and set(factors) <= set(columns):
            return _unrounded(env, entries[[columns.index(column) for column in factors]])
        if encoder is None or encoder.formulas is None:
            return _unrounded(env, entries) if len(entries) == len(factors) else None
        # Expressions cannot be inverted. Use classic control's `state` attribute, if it gives this observation.
        if (state := _unwrapped_state(env, len(factors))) is None or len(entries) != len(columns):
            return None
        formulas = encoder.formulas

        def explains(values: Floats) -> bool:
            return bool(np.allclose(formulas.evaluate(values[None])[0], entries, 1e-5, 1e-6))

        if not explains(state):
            return None
        # Pendulum never wraps its angle. Take whole turns off a value out of range, if that keeps the observation.
        for i, factor in enumerate(self.space.factors):
            if not factor.ends[0] <= state[i] <= factor.ends[1]:
                turned = state.copy()
                turned[i] = centred_angle(factor, state[i])
                state = turned if explains(turned) else state
        return state

    def state(self, env: Any, observation: Any) -> States:
        values = self.values(env, observation)
        states, on_grid = named_states.snap_states(self.space, values[None])
        for i in np.flatnonzero(~on_grid[0]):
            factor = self.space.factors[i]
            if factor.kind == "categorical" or not factor.extremes[0] <= values[i] <= factor.extremes[1]:
                raise InputError(
                    f"The environment reached {named_states.values_text(self.space, values)}, where {factor.name} is "
                    "outside the domain. Give the factor that value too."
                )
        return states[0]

    def in_form_of(self, encoder: Encoder, env: Any, observation: Any) -> Any:
        """The observation in the encoder's types, and made one-hot by Gymnasium if the encoding is one-hot."""
        import gymnasium

        discrete = gymnasium.spaces.Discrete | gymnasium.spaces.MultiDiscrete | gymnasium.spaces.Tuple
        if encoder.name in ("one_hot", "one_hot_index") and isinstance(env.observation_space, discrete):
            observation = gymnasium.spaces.flatten(env.observation_space, observation)
        return _typed(observation, encoder.spec)


def centred_angle(factor: Factor, angle: Any) -> Any:
    """The angle, moved by whole turns to be as near as it can to the middle of the factor's range."""
    return angle + 2 * np.pi * np.round((float(sum(factor.ends)) / 2 - angle) / (2 * np.pi))


def _unwrapped_state(env: Any, width: int) -> Floats | None:
    """`env.unwrapped.state`, where classic control keeps its state in float64. None unless it has `width` numbers."""
    try:
        state = np.array(getattr(env, "unwrapped", env).state, np.float64).ravel()
    except (AttributeError, TypeError, ValueError):
        return None
    return state if len(state) == width else None


def _unrounded(env: Any, observed: Any) -> Any:
    """The environment's float64 state if `observed` is that state rounded to float32; otherwise `observed`."""
    state = _unwrapped_state(env, len(observed))
    with np.errstate(over="ignore"):
        return state if state is not None and np.array_equal(state.astype(np.float32), observed) else observed


def _typed(observation: Any, spec: ObservationSpec) -> Any:
    """Cast to the spec's type, unless more than float rounding would be lost, so that a real mismatch still shows."""
    if isinstance(observation, Mapping):
        parts = dict(spec.parts)
        # Drop text that the spec does not list, such as MiniGrid's mission.
        kept = (key for key, part in observation.items() if key in parts or not isinstance(part, str))
        return {key: _typed(observation[key], parts[key]) if key in parts else observation[key] for key in kept}
    try:
        array = np.asarray(observation)
        cast = array.astype(spec.dtype)
    except (TypeError, ValueError):
        return observation
    return (cast if cast.dtype.kind == "f" or np.array_equal(cast, array) else array)[()]
