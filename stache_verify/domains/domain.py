"""A domain: the states, what the policy sees of each, and, where known, what follows an action."""

import copy
import json
import keyword
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from stache_verify.domains.conformance import check_dynamics
from stache_verify.domains.dynamics.function import FunctionDynamics
from stache_verify.domains.dynamics.transitions import Dynamics
from stache_verify.domains.encoders.function import FunctionEncoder
from stache_verify.domains.encoders.standard import IndexEncoder, give_shape, standard_encoder
from stache_verify.domains.encoders.vector import VectorEncoder
from stache_verify.domains.environment import Environment, View
from stache_verify.domains.grid_map import GridMap
from stache_verify.domains.plant.plant import as_floats
from stache_verify.domains.plant.real import compare_with_env
from stache_verify.domains.plant.table import read_plant
from stache_verify.kernel.arrays import Floats, States
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError
from stache_verify.space import named_states
from stache_verify.space.actions import Actions, Heads, describe_action, read_action, read_controls
from stache_verify.space.factor import Factor
from stache_verify.space.observation import Encoder, take
from stache_verify.space.space import Space

EncoderSource = str | Callable[[Any], Any] | Encoder


class Domain:
    """The states that a policy is asked about, and how it sees them.

    factors: each made by `Factor.numerical`, `Factor.categorical` or `Factor.cyclic`.
    encoder: "vector" (the default), "index", "one_hot_index", "one_hot", or a function from a state (a dict from
        factor name to value) to its observation. Of a list of these, the one that fits the policy is chosen.
    items: the entries of the vector: factor names, numbers, and real expressions such as "cos(angle)".
    shape: of a vector or a one-hot, if it is not flat. The entries fill it row by row.
    actions: their names, or how many there are; for several actions at once, a dict from each head to either.
    controls: in place of `actions`, the names of the real numbers that the policy returns.
    valid, shorthands: an expression that valid states meet, and named expressions for use in others.
    dynamics: `dynamics(state, action)` gives a successor, (successor, reward, terminated), or a list of
        (probability, successor, reward, terminated).
    initial: a state, a list of states or of (weight, state), or an expression that the initial states meet.
    plant: in place of those two, equations over the reals: a dict with the keys of a domain file's [plant].
    env, read_state: a Gymnasium id or a function that makes the real environment, and `read_state(env, observation)`
        to tell its state. The encoder and the dynamics are then compared with its rollouts.
    env_args: for `gymnasium.make`, whenever the environment that `name` or the plant names is made.
    terminal_value, discount: for attributions, the value of a terminal state (a number or a function) and gamma.

    A function whose attribute `batched` is true takes a dict of arrays in place of a state.
    """

    def __init__(
        self,
        factors: Iterable[Factor],
        encoder: EncoderSource | Sequence[EncoderSource] | None = None,
        *,
        items: Sequence[str | float] | None = None,
        shape: Sequence[int] | Mapping[str, Sequence[int] | int] | None = None,
        actions: Sequence[str] | int | Mapping[str, Sequence[str] | int] | None = None,
        controls: Sequence[str] | None = None,
        valid: str | None = None,
        shorthands: Mapping[str, str] | None = None,
        name: str = "domain",
        dynamics: Callable[..., Any] | Dynamics | None = None,
        initial: Any = None,
        plant: Mapping[str, Any] | None = None,
        env: str | Callable[[], Any] | None = None,
        read_state: Callable[[Any, Any], Any] | None = None,
        env_args: Mapping[str, Any] | None = None,
        terminal_value: float | Callable[[Any], Any] = 0.0,
        discount: float | None = None,
        assumptions: Iterable[str] = (),
    ) -> None:
        _require(isinstance(name, str) and bool(name.strip()), "name", name, 'text, such as "lander"')
        _require(np.iterable(factors), "factors", factors, "a list, such as [Factor.numerical('x', 0, 9)]")
        self.name = name
        self.space = Space(factors, valid, _checked_shorthands(shorthands))
        self.action, self.controls = read_action(actions), read_controls(controls)
        self._require_free_names()
        for shorthand in self.space.shorthands:  # parse each, to report a fault now and not at its first use
            self.space.expression(f"{shorthand} == {shorthand}", f"the shorthand {shorthand}", self.returns)
        self.assumptions = (assumptions,) if isinstance(assumptions, str) else tuple(assumptions)
        self.encoding: str | None = None  # the name that the user gave with --encoding
        self.origin: dict[str, Any] = {"source": "python", "sha256": None}  # where it came from, for `describe()`
        # The cause and the remedy, for the message that a task needs dynamics and the domain has none.
        self.no_dynamics = "it gives none. Pass `dynamics=` and `initial=` to its Domain"
        # For each encoding's name, a function that computes that observation from the real environment.
        self.views: Mapping[str, View] = {}
        self.map: GridMap | Callable[[States], GridMap] | None = None  # a grid world's map, fixed or by state

        if plant is not None and (dynamics is not None or initial is not None):
            raise InputError(
                "The domain has `plant`, which gives its own start and steps. Remove `dynamics`, `initial`."
            )
        _require(isinstance(env_args, Mapping | None), "env_args", env_args, "a table, such as { g = 9.81 }")
        self.env_args = dict(env_args or {})
        self.plant = None if plant is None else read_plant(plant, self.space, self.returns, self.env_args)
        parameters = {} if self.plant is None else self.plant.parameters

        listed = encoder if isinstance(encoder, list | tuple) else ["vector" if encoder is None else encoder]
        self.encoders = {made.name: made for made in map(self._encoder, listed)}  # the first is the default
        _require(0 < len(self.encoders) == len(listed), "encoder", encoder, "one function at most, and each name once")
        if items is not None or (parameters and "vector" in self.encoders):
            if "vector" not in self.encoders:
                raise InputError('`items` belongs to the encoding "vector" only. Remove it, or change the encoding.')
            self.encoders["vector"] = vector = VectorEncoder(self.space, items, parameters)
            self.assumptions += vector.assumptions
        self._shape = None if shape is None else give_shape(next(iter(self.encoders.values())), shape)
        self._environment = self._real_environment(env, read_state)
        self._dynamics = self._given_dynamics(dynamics, initial)
        self._dynamics_checked = False
        self._encodings_fitting_plant: set[str] = set()  # those that `require_plant_fits` has passed

        fits = discount is None or (isinstance(discount, Real) and 0 <= float(discount) <= 1)
        _require(fits, "discount", discount, "a number from 0 to 1")
        fits = callable(terminal_value) or isinstance(terminal_value, Real)
        _require(fits, "terminal_value", terminal_value, "a number, or a function of the state")
        self.discount = None if discount is None else float(discount)
        self._terminal_value = terminal_value

    def __repr__(self) -> str:
        return f"<Domain {self.name}: {', '.join(self.space.names)}>"

    @property
    def returns(self) -> Actions:
        """What a policy returns in this domain: its controls, or else its actions."""
        return self.controls or self.action

    @property
    def called(self) -> str:
        """The domain's name for use after "the" in a message: "domain Taxi-v4", or just "domain"."""
        return "domain" if self.name == "domain" else f"domain {self.name}"

    def with_other_states(self, space: Space) -> "Domain":
        """A copy on another space. It has no dynamics, plant or environment, since those belong to the old space."""
        other = copy.copy(self)
        other.space, other._dynamics, other.plant, other._environment = space, None, None, None
        return other

    def _require_free_names(self) -> None:
        if self.controls is not None and self.action is not None:
            raise InputError("The domain has both `actions` and `controls`. Keep the one that the policy returns.")
        heads = self.action.names if isinstance(self.action, Heads) else ()
        taken = {*self.space.names, *self.space.shorthands, "true", "false"}
        for name in heads if self.controls is None else self.controls.names:
            if name in taken:
                what = "head" if heads else "control"
                raise InputError(f"The {what} {name!r} has the name of a factor, a shorthand or a truth. Rename it.")

    def _encoder(self, source: Any) -> Encoder:
        if isinstance(source, Encoder):
            return source
        if callable(source):
            return FunctionEncoder(self.space, source, self._index_count)
        return standard_encoder(self.space, source)

    def _index_count(self) -> int | None:
        return None if self._environment is None else self._environment.index_count()

    def _real_environment(self, env: Any, read_state: Any) -> Environment | None:
        if env is None:
            _require(read_state is None, "env", env, "a Gymnasium id or a function, for `read_state` to read")
            return None
        _require(isinstance(env, str) or callable(env), "env", env, "a Gymnasium id, or a function that makes one")
        default = next(iter(self.encoders.values()))
        observes_state = read_state is None and isinstance(default, VectorEncoder | IndexEncoder)
        _require(observes_state or callable(read_state), "read_state", read_state, "a function of (env, observation)")
        return Environment(self.space, env, read_state, isinstance(default, IndexEncoder), default)

    def _given_dynamics(self, dynamics: Any, initial: Any) -> Dynamics | None:
        if dynamics is None:
            _require(initial is None, "dynamics", dynamics, "a function of (state, action), to go with `initial`")
            return None
        if (returns := self.returns) is None:
            raise InputError("The domain has dynamics but no `actions`. Give their names, or how many there are.")
        self.space.require_grid("A domain with `dynamics`")
        if isinstance(dynamics, Dynamics):
            return dynamics
        _require(callable(dynamics), "dynamics", dynamics, "a function of (state, action)")
        _require(initial is not None, "initial", initial, "the states in which an episode starts")
        evidence = "compared with the real environment on seeded rollouts only" if self.has_env else "taken on trust"
        origin = f"The dynamics are those of the domain's own function, {evidence}."
        return FunctionDynamics(self.space, returns, dynamics, initial, origin)

    @property
    def dynamics(self) -> Dynamics | None:
        return self._dynamics

    def require_dynamics(self, purpose: str) -> Dynamics:
        """The dynamics, or an error that names the `purpose`, such as "A property over reachable states".

        A user's dynamics are first compared with rollouts of the real environment, if the domain has one.
        """
        if self._dynamics is None:
            needs = f"{purpose[:1].upper()}{purpose[1:]} needs dynamics"
            if self.plant is not None:
                raise InputError(
                    f"{needs} on a grid, and the {self.called} has a continuous plant. Ask `prove` about its "
                    'runs, with over = "reachable" or `eventually`.'
                )
            raise InputError(f"{needs}, and the {self.called} has none: {self.no_dynamics}.")
        if self.has_env and self.action and not self._dynamics_checked and self.origin["source"] != "builtin":
            check_dynamics(self.environment, self.action, self._dynamics)
            self._dynamics_checked = True
        return self._dynamics

    def require_plant_fits(self, encoder: Encoder) -> None:
        """Raise unless the encoder works for any real state, and the plant's environment behaves as described."""
        if self.plant is None or encoder.name in self._encodings_fitting_plant:
            return
        if encoder.encode_between(as_floats([*self.plant.starts.values()])[0][None]) is None:
            raise InputError(
                f"A plant's states lie between the grid points, where the {encoder.name} encoding has no meaning. "
                "Give a policy that takes a vector; [observation] `items` can describe its entries."
            )
        compare_with_env(self.plant, encoder)
        self._encodings_fitting_plant.add(encoder.name)

    def terminal_value(self, states: States) -> Floats:
        """The value of each state when an episode terminates in it."""
        given: Any = self._terminal_value
        if callable(function := given):
            values = self.space.floats(states)

            def ask(state: Any) -> Any:
                return named_states.call(function, "`terminal_value`", lambda: f"at {str(state)[:200]}", state)

            if named_states.is_batched(function):
                given = ask(named_states.as_batch(self.space, values))
            else:
                given = [ask(state) for state in named_states.as_dicts(self.space, values)]
        try:
            return np.asarray_chkfinite(np.broadcast_to(np.asarray(given, np.float64), len(states))).copy()
        except (TypeError, ValueError):
            raise InputError("The domain's `terminal_value` is not a finite number for each state. Fix it.") from None

    def grid_map(self, state: States) -> GridMap | None:
        """The map in one state, for a grid world."""
        return self.map(state) if callable(self.map) else self.map

    @property
    def has_env(self) -> bool:
        return self._environment is not None

    @property
    def environment(self) -> Environment:
        if self._environment is None:
            raise InputError(
                f"The {self.called} names no environment to run. Use a built-in, or a Python Domain with `env=`."
            )
        return self._environment

    def make_env(self) -> Any:
        """A fresh copy of the real environment. The caller resets and closes it."""
        return self.environment.make()

    def values_of(self, env: Any, observation: Any) -> Floats:
        """The environment's state in the factors' own units (a label as its index), on the grid or not."""
        return self.environment.values(env, observation)

    def state_of(self, env: Any, observation: Any) -> States:
        """The codes of the grid state nearest to the environment's. Raises InputError if that is out of range."""
        return self.environment.state(env, observation)

    def observation_of(self, encoder: Encoder, env: Any, observation: Any) -> Any:
        """The one observation that a policy with this encoding gets from the real environment, unrounded."""
        if encoder.name in self.views:
            return self.views[encoder.name](env, observation)
        if encoder.name in self.encoders:
            return self.environment.in_form_of(encoder, env, observation)
        between = encoder.encode_between(self.values_of(env, observation)[None])
        return take(encoder.encode(self.state_of(env, observation)[None]) if between is None else between, 0)

    def describe(self) -> dict[str, Any]:
        """Deterministic JSON without paths, for certificates. The user's choice of encoding is no part of it."""
        vector = self.encoders.get("vector")
        items = vector.items() if isinstance(vector, VectorEncoder) else None
        shape = {} if self._shape is None else {"shape": list(self._shape)}
        return {
            **json.loads(json.dumps(self.origin)),
            "name": self.name,
            **json.loads(json.dumps(self.space.describe())),
            "actions": describe_action(self.action),
            **({} if self.controls is None else {"controls": list(self.controls.names)}),
            "observation": {"encodings": list(self.encoders), "items": items, **shape},
            "dynamics": self._dynamics is not None,
            **({} if self.plant is None else {"plant": self.plant.describe()}),
        }


def _require(fits: bool, argument: str, value: object, wanted: str) -> None:
    if not fits:
        shown = "missing" if value is None else repr(value)[:80]
        raise InputError(f"The domain's `{argument}` is {shown}. Give {wanted}.")


def _checked_shorthands(shorthands: Any) -> dict[str, str]:
    if shorthands is None:
        return {}
    _require(isinstance(shorthands, Mapping), "shorthands", shorthands, "a table from names to expressions")
    if len(shorthands) > limits.SHORTHANDS:
        raise InputError(f"There are {len(shorthands):,} shorthands; the limit is {limits.SHORTHANDS:,}. Give fewer.")
    for name, text in shorthands.items():
        if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
            raise InputError(f"A shorthand is named {str(name)[:80]!r}. Give it a plain name, such as at_goal.")
        _require(isinstance(text, str), f"shorthands.{name}", text, 'an expression in quotes, such as "x < 3"')
    return dict(shorthands)
