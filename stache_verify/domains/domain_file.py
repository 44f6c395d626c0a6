"""Domain files. Every key is checked: a misspelt `valid` that was ignored would change what is proved."""

from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from stache_verify.domains.domain import Domain
from stache_verify.domains.encoders.standard import spelling
from stache_verify.kernel.factors import KINDS
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError, choices
from stache_verify.space.factor import Factor, grid_factor, listed_factor

_KEYS = ("name", "env_args", "actions", "controls", "valid", "factor", "shorthands", "observation", "plant")
_FACTOR_KEYS = ("name", "type", "low", "high", "step", "real", "values")
_OBSERVATION_KEYS = ("encoding", "items", "shape")


def read_domain_file(path: files.PathLike) -> Domain:
    table = files.read_toml(path, "domain file")
    try:
        return domain_from_table(table)
    except InputError as error:
        raise InputError(f"{Path(path)}: {error}") from None


def data_domain(factors: Sequence[Factor], encodings: Sequence[str], **declared: Any) -> Domain:
    """A domain that is data alone, as a file is. `declared` goes to `Domain`."""
    domain = Domain(factors, list(encodings), **declared)
    domain.origin = {"source": "file"}
    domain.no_dynamics = (
        "a domain file cannot hold those on a grid. Use a built-in, or write a Python Domain with `dynamics=` and "
        "`initial=` and pass it as --domain file.py:name. For `prove` on a continuous system, give the file a [plant]"
    )
    return domain


def domain_from_table(table: dict[str, Any]) -> Domain:
    if "property" in table and "factor" not in table:
        raise InputError("This is a property file, not a domain. Pass it as --spec.")
    _require_keys(table, _KEYS, "the file")
    listed = table.get("factor")
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise InputError("It lists no factors. Start each with a line [[factor]], in double brackets.")
    if len(listed) > limits.FACTORS:
        raise InputError(f"There are {len(listed):,} factors. Give from 1 to the limit of {limits.FACTORS}.")
    factors = [_factor(entry, number) for number, entry in enumerate(listed, 1)]
    observation = table.get("observation", {})
    if not isinstance(observation, dict):
        raise InputError('`observation` is not a table. Write a line [observation], then encoding = "vector".')
    _require_keys(observation, _OBSERVATION_KEYS, "[observation]")
    shorthands = table.get("shorthands")
    if isinstance(shorthands, dict) and "valid" in shorthands:
        raise InputError(_misplaced("valid", "[shorthands]"))
    return data_domain(
        factors,
        [spelling(observation.get("encoding", "vector"))],
        items=observation.get("items"),
        shape=observation.get("shape"),
        name=table.get("name", "domain"),  # not the file's name: renaming a file must not change its certificates
        actions=table.get("actions"),
        controls=table.get("controls"),
        valid=table.get("valid"),
        shorthands=shorthands,
        plant=table.get("plant"),
        env_args=_with_floats(table.get("env_args")),
    )


def _with_floats(value: Any) -> Any:
    """The file's decimals are read exactly, and an environment expects floats."""
    if isinstance(value, dict):
        return {key: _with_floats(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return float(value) if isinstance(value, Decimal) else value


def _factor(entry: dict[str, Any], number: int) -> Factor:
    name = entry.get("name")
    place = f"factor {name!r}" if isinstance(name, str) else f"factor number {number}"
    _require_keys(entry, _FACTOR_KEYS, place)
    if not isinstance(name, str):
        raise InputError(f'The {place} has no name. Give it one, such as name = "speed".')
    kind = next((kind for kind in KINDS if kind == str(entry.get("type")).strip().lower()), None)
    if kind is None:
        given = f"the type {str(entry['type'])[:80]!r}" if "type" in entry else "no `type`"
        raise InputError(f"The {place} has {given}. {choices(str(entry.get('type', '')), KINDS)}")
    if entry.get("real", False) is not False and (kind != "numerical" or "values" in entry):
        raise InputError(f"The {place} has `real`, which needs a numerical factor with `low` and `high`. Remove it.")
    if "values" in entry:
        if extra := [key for key in ("low", "high", "step") if key in entry]:
            raise InputError(f"The {place} has both `values` and `{extra[0]}`. Give the values or a range, not both.")
        return listed_factor(name, kind, entry["values"]).declared(entry.get("real"))  # type: ignore[arg-type]
    if missing := [key for key in ("low", "high") if key not in entry]:
        raise InputError(f"The {place} has no `{missing[0]}`. Give it `low` and `high`, or a list of `values`.")
    if kind == "numerical":
        return Factor.numerical(name, entry["low"], entry["high"], entry.get("step"), real=entry.get("real"))
    return grid_factor(name, kind, entry["low"], entry["high"], entry.get("step", 1))  # type: ignore[arg-type]


def _require_keys(table: dict[str, Any], known: Sequence[str], place: str) -> None:
    for key in table:
        if key in _KEYS and key not in known:
            raise InputError(_misplaced(key, place))
        if key not in known:
            raise InputError(f"There is an unknown key {key[:80]!r} in {place}. {choices(key, known)}")


def _misplaced(key: str, place: str) -> str:
    return f"`{key}` stands below a table's heading, so TOML makes it part of {place}. Move it to the top of the file."
