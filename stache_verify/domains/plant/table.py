"""A plant from its table: `[plant]` in a domain file, or a dict with the same keys."""

import keyword
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from stache_verify.domains.plant.plant import EnvSource, Plant, answer_names
from stache_verify.kernel.plant.model import Equations, Limits
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, prefixed
from stache_verify.runtime.table_forms import Key, TableForm
from stache_verify.space.actions import Actions
from stache_verify.space.numbers import exact, exact_text
from stache_verify.space.space import Space

KEYS = ("env", "env_args", "initial", "ends", "disturbance", "slack", "let", "next")
_FREE_KEYS = ("period", "parameters", "rates")  # keys of [plant] that, with `next`, are also allowed as names in `let`
_PLANT = TableForm(
    dict.fromkeys((*KEYS, *_FREE_KEYS), Key()), "Write a line [plant], then `initial`; in Python, give a dict."
)
_RESERVED = ("action", "pi", "true", "false")


def read_plant(table: Any, space: Space, returns: Actions, env_args: Mapping[str, Any]) -> Plant:
    """Validate the table and make the plant. `env_args` are those at the top of the domain."""
    table = _PLANT.read(table, "[plant]")
    if returns is None:
        raise InputError("The domain has a plant, but neither `actions` nor `controls`. Give what the policy returns.")
    for factor in space.factors:
        if factor.kind != "numerical" or factor.labels:
            raise InputError(
                f"A plant's state is real numbers, but the factor {factor.name!r} is {factor.kind} or has labels. "
                'Give it type = "numerical", with `low` and `high`.'
            )
    taken = {*space.names, *space.shorthands, *answer_names(returns), *_RESERVED}
    disturbance, let = _new_names(table, "disturbance", taken), _new_names(table, "let", taken)
    parameters, continuous = _new_names(table, "parameters", taken), table.get("rates") is not None
    if continuous == (table.get("next") is not None):
        raise InputError(
            f"[plant] has {'both `next` and' if continuous else 'neither `next` nor'} `rates`. Give [plant.rates] for "
            "each factor's rate of change, or else [plant.next] for its value after one step."
        )
    key, example = ("rates", '"speed"') if continuous else ("next", '"{name} + 0.1 * speed"')
    following = _for_each_factor(table, key, space, example)
    if (period := exact(table.get("period", 1), "`period` of [plant]")) <= 0:
        raise InputError(
            "`period` of [plant] is not positive. Give the time from one decision to the next, as in 0.05."
        )
    initial = _for_each_factor(table, "initial", space, "[-0.1, 0.1]")
    if (slack := exact(table.get("slack", 0), "`slack` of [plant]")) < 0:
        raise InputError("`slack` of [plant] is negative. Give how far a step may be from the equations, either way.")
    plant = Plant(
        space,
        returns,
        Equations(_texts(let, "let"), _texts(following, key), table.get("ends"), continuous, period),
        list(_ranges(initial, "initial").values()),
        _ranges(disturbance, "disturbance"),
        slack,
        _ranges(parameters, "parameters"),
        _env(table, env_args),
    )
    uses_time = any(own and plant.clock in own.used for own in (plant.next, plant.ends))
    if plant.env is not None and (parameters or uses_time):
        raise InputError(
            "[plant] has `env`, but an environment cannot be given `parameters` or the `time`, so the two cannot be "
            "compared. Remove `env`."
        )
    return plant


def table_of(description: Any) -> Any:
    """Undo `Plant.describe`, to give a table again. Anything malformed is left for `read_plant` to refuse."""
    if not isinstance(description, dict) or not isinstance(let := description.get("let"), list):
        return description
    if all(isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str) for pair in let):
        return description | {"let": dict(let)}
    return description


def _inner_table(table: Mapping[str, Any], key: str) -> Mapping[Any, Any]:
    inner = {} if table.get(key) is None else table[key]
    if not isinstance(inner, Mapping):
        raise InputError(f"`{key}` of [plant] is not a table of names. Write it as {key} = {{ name = ... }}.")
    if len(inner) > limits.PLANT_NAMES:
        raise InputError(f"`{key}` of [plant] has {len(inner):,} names; the limit is {limits.PLANT_NAMES:,}.")
    return inner


def _misplaced(name: str, key: str) -> InputError:
    return InputError(
        f"`{name}` stands below the heading [plant.{key}], so TOML makes it part of that. Move it up, below [plant]."
    )


def _new_names(table: Mapping[str, Any], key: str, taken: set[str]) -> Mapping[str, Any]:
    """The table [plant.`key`], none of whose names may be in `taken`. They are then added to `taken`."""
    inner = _inner_table(table, key)
    for name in inner:
        if name in KEYS or (name in _FREE_KEYS and key == "let" and table.get("rates") is not None):
            raise _misplaced(name, key)
        if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
            raise InputError(f"`{key}` of [plant] has the name {name!r:.80}. Give a plain name, such as side_wind.")
        if name in taken:
            raise InputError(f"The name {name!r} in `{key}` of [plant] is taken already. Choose another.")
        taken.add(name)
    return inner


def _for_each_factor(table: Mapping[str, Any], key: str, space: Space, example: str) -> dict[str, Any]:
    """The entry for each factor, in order. All are required, since a default could silently change what is proved."""
    given: dict[str, Any] = {}
    for name, value in _inner_table(table, key).items():
        if name in (*KEYS, *_FREE_KEYS) and name not in space.names:
            raise _misplaced(name, key)
        if name in _inner_table(table, "parameters"):
            raise InputError(f"`{key}` of [plant] names {name}, which is a parameter and so never changes. Remove it.")
        with prefixed(f"In `{key}` of [plant]"):
            factor = space.names[space.column(name)]
        if factor in given:
            raise InputError(f"`{key}` of [plant] names {factor} twice. Give it once.")
        given[factor] = value
    for name in space.names:
        if name not in given:
            raise InputError(
                f"`{key}` of [plant] says nothing of {name}. Give every factor, as in "
                f"{name} = {example.format(name=name)}."
            )
    return {name: given[name] for name in space.names}


def _texts(given: Mapping[str, Any], key: str) -> dict[str, str]:
    """Each equation as text. A number becomes a constant expression."""
    texts = {}
    for name, value in given.items():
        if callable(value):
            raise InputError(f"`{name}` of [plant.{key}] is a function. A proof reads the equation, so give its text.")
        texts[name] = value if isinstance(value, str) else exact_text(exact(value, f"`{name}` of [plant.{key}]"))
    return texts


def _ranges(given: Mapping[str, Any], key: str) -> dict[str, Limits]:
    ranges = {}
    for name, value in given.items():
        what = f"{name} in `{key}` of [plant]"
        ends = list(value) if isinstance(value, list | tuple | np.ndarray) else [value, value]
        if len(ends) != 2:
            raise InputError(f"The range of {what} has {len(ends)} ends. Write it as [-0.1, 0.1], or as one number.")
        low, high = (exact(end, f"An end of {what}") for end in ends)
        if high < low:
            raise InputError(f"The range of {what} has {exact_text(high)} after {exact_text(low)}. Swap them.")
        ranges[name] = low, high
    return ranges


def _env(table: Mapping[str, Any], env_args: Mapping[str, Any]) -> EnvSource | None:
    """The plant's environment. A certificate's table is untrusted, so an id must not import a module (`module:Env`).

    The arguments in [plant] must be numbers. Top-level `env_args` that are not numbers go in `other_arguments`.
    """
    source, given = table.get("env"), _inner_table(table, "env_args")
    if given and not isinstance(source, str):
        raise InputError("`env_args` of [plant] goes with a Gymnasium id. Give `env` one, or remove the arguments.")
    if given and env_args:
        raise InputError("`env_args` stands both at the top of the domain and in [plant]. Keep all at the top.")
    if source is None:
        return None
    given = given or {name: value for name, value in env_args.items() if type(value) in (int, float)}
    if not callable(source) and (not isinstance(source, str) or ":" in source or not source.strip()):
        raise InputError(
            f"`env` of [plant] is {source!r:.80}. Give a registered Gymnasium id without a module, such as "
            '"CartPole-v1"; in Python, a function that makes the environment will do too.'
        )
    arguments: dict[str, Fraction] = {str(name): exact(given[name], f"{name} in `env_args`") for name in given}
    others = {name: value for name, value in env_args.items() if name not in given}
    return EnvSource(source, dict(sorted(arguments.items())), others)
