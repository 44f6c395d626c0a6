"""Reading a domain from a TOML file."""

from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from stache_verify.domains.domain import Domain
from stache_verify.kernel.factors import KINDS
from stache_verify.runtime import files
from stache_verify.runtime.errors import InputError, prefixed
from stache_verify.runtime.table_forms import Key, TableForm, misplaced, name_in_quotes, one_of, place_of
from stache_verify.space.factor import Factor, grid_factor, listed_factor

_TOP_KEYS = ("name", "env_args", "actions", "controls", "valid", "factor", "shorthands", "observation", "plant")
_FILE = TableForm(dict.fromkeys(_TOP_KEYS, Key()), "Give a TOML file.")
_FACTOR = TableForm(
    {
        "name": Key(name_in_quotes, 'Give it one, such as name = "speed".'),
        "type": Key(one_of(*KINDS), f"Give it one of {', '.join(KINDS)}."),
        **dict.fromkeys(("low", "high", "step", "real", "values", "tolerance"), Key()),
    },
    "Start each factor with a line [[factor]].",
    _TOP_KEYS,
)
_OBSERVATION = TableForm(
    dict.fromkeys(("encoding", "items", "shape"), Key()),
    'Write a line [observation], then encoding = "vector".',
    _TOP_KEYS,
)


def read_domain_file(path: files.PathLike) -> Domain:
    table = files.read_toml(path, "domain file")
    with prefixed(str(Path(path))):
        return domain_from_table(table)


def data_domain(factors: Sequence[Factor], encodings: Sequence[str], **declared: Any) -> Domain:
    """A domain without Python code, from a domain file or a certificate. `declared` are arguments of `Domain`."""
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
    given = _FILE.read(table, "the file")  # the keys that are left in it are arguments of `Domain`
    listed = given.pop("factor", None)
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise InputError("It lists no factors. Start each with a line [[factor]], in double brackets.")
    factors = [factor_from_table(entry, n).off_by(entry.get("tolerance", 0)) for n, entry in enumerate(listed, 1)]
    given |= _OBSERVATION.read(given.pop("observation", {}), "[observation]")
    if isinstance(given.get("shorthands"), dict) and "valid" in given["shorthands"]:
        raise InputError(misplaced("valid", "[shorthands]"))
    encoding, env_args = given.pop("encoding", "vector"), _with_floats(given.pop("env_args", None))
    return data_domain(factors, [encoding], env_args=env_args, **given)


def _with_floats(value: Any) -> Any:
    """The value with its decimals as floats. The file is read exactly, but an environment expects floats."""
    if isinstance(value, dict):
        return {key: _with_floats(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_with_floats, value))
    return float(value) if isinstance(value, Decimal) else value


def factor_from_table(entry: dict[str, Any], number: int) -> Factor:
    entry = _FACTOR.read(entry, place := place_of(entry, "factor", number))
    name, kind, place = entry["name"], entry["type"], place.removeprefix("the ")
    if entry.get("real", False) is not False and (kind != "numerical" or "values" in entry):
        raise InputError(f"The {place} has `real`, which needs a numerical factor with `low` and `high`. Remove it.")
    if "values" in entry:
        if extra := [key for key in ("low", "high", "step") if key in entry]:
            raise InputError(f"The {place} has both `values` and `{extra[0]}`. Give the values or a range, not both.")
        return listed_factor(name, kind, entry["values"]).declared(entry.get("real"))
    if missing := [key for key in ("low", "high") if key not in entry]:
        raise InputError(f"The {place} has no `{missing[0]}`. Give it `low` and `high`, or a list of `values`.")
    if kind == "numerical":
        return Factor.numerical(name, entry["low"], entry["high"], entry.get("step"), real=entry.get("real"))
    return grid_factor(name, kind, entry["low"], entry["high"], entry.get("step", 1))
