"""A domain from its description in a certificate. The file is untrusted: nothing that it names is imported or run."""

import json
from typing import Any

from stache_verify.domains.builtins import registry
from stache_verify.domains.domain import Domain
from stache_verify.domains.domain_file import data_domain, factor_from_table
from stache_verify.domains.encoders.standard import STANDARD
from stache_verify.domains.plant.table import table_of
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact

_ABSENT = object()


def rebuild_domain(description: Any) -> Domain:
    """Rebuild a built-in from its id and arguments, and any other domain from its data. Check it with `describes`."""
    source = _field(description, "source", str)
    if source == "builtin":
        return registry.load_builtin(_field(description, "id", str), _field(description, "arguments", dict))
    if source not in ("file", "python"):
        raise _malformed("source")
    if needs_code(description):
        raise InputError(
            "The certificate's domain is written in Python, and a certificate cannot hold its "
            "code. Pass it as --domain file.py:name."
        )
    observation = _field(description, "observation", dict)
    items = _field(observation, "items", list | None)
    factors = _field(description, "factors", list)
    if max(len(factors), len(items or ())) > limits.OBSERVATION_ENTRIES:
        raise _malformed("factors" if len(factors) > limits.OBSERVATION_ENTRIES else "items")
    domain = data_domain(
        [_factor(factor, number) for number, factor in enumerate(factors, 1)],
        _encodings(description),
        items=items and [_item(item) for item in items],
        shape=observation.get("shape"),
        name=_field(description, "name", str),
        actions=_actions(_field(description, "actions", list | int | None)),
        controls=description.get("controls"),
        valid=_field(description, "valid", str | None),
        shorthands=_field(description, "shorthands", dict),
        plant=table_of(description.get("plant")),
    )
    if source == "python":
        domain.origin = {"source": "python", "sha256": None}
    return domain


def needs_code(description: Any) -> bool:
    """Whether only the user's own Python can rebuild the domain."""
    if _field(description, "source", str) != "python":
        return False
    if isinstance(plant := description.get("plant"), dict) and "env_in_python" in plant:
        return True
    return _field(description, "dynamics", bool) or not all(name in STANDARD for name in _encodings(description))


def describes(domain: Domain, description: Any) -> str | None:
    """The first difference between the domain and a description, in words; None if there is none.

    Library versions are ignored. So is the hash of a Python domain's source file, if either side has no hash.
    """
    if not isinstance(description, dict):
        return "the certificate's domain is not a JSON object"
    own = domain.describe()
    ignored = {"versions"}
    if own["source"] == "python" and (own["sha256"] is None or description.get("sha256", _ABSENT) is None):
        ignored.add("sha256")
    own, recorded = ({key: side[key] for key in side if key not in ignored} for side in (own, description))
    return _difference(own, recorded, "")


def _difference(own: Any, recorded: Any, path: str) -> str | None:
    if isinstance(own, dict) and isinstance(recorded, dict):
        keys = dict.fromkeys([*own, *recorded])
        parts = [(own.get(key, _ABSENT), recorded.get(key, _ABSENT), f"{path}.{str(key)[:80]}") for key in keys]
    elif isinstance(own, list) and isinstance(recorded, list) and len(own) == len(recorded):
        parts = [(a, b, f"{path}[{i}]") for i, (a, b) in enumerate(zip(own, recorded, strict=True))]
    elif own == recorded and isinstance(own, bool) == isinstance(recorded, bool):
        return None
    else:
        return f"the domain's `{path[1:]}` is {_shown(own)}, but the certificate has {_shown(recorded)}"
    return next(filter(None, (_difference(*part) for part in parts)), None)


def _shown(value: Any) -> str:
    if value is _ABSENT:
        return "absent"
    try:
        text = json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        return "something else"
    return text if len(text) <= 160 else text[:157] + "..."


def _field(table: Any, key: str, kind: Any) -> Any:
    if not isinstance(table, dict) or key not in table or not isinstance(table[key], kind):
        raise _malformed(key)
    return table[key]


def _malformed(key: str) -> InputError:
    return InputError(f"The certificate's domain has a missing or malformed `{key}`. Make the certificate again.")


def _encodings(description: Any) -> list[str]:
    names: list[str] = _field(_field(description, "observation", dict), "encodings", list)
    if len(names) > len(STANDARD) + 1 or not all(isinstance(name, str) for name in names):
        raise _malformed("encodings")
    return names


def _factor(description: Any, number: int) -> Factor:
    """A factor from a certificate. One of whole values that does not say `real` is read as `real = false`."""
    if not isinstance(description, dict):
        raise _malformed("factors")
    table = {"values" if key in ("labels", "numbers") else key: value for key, value in description.items()}
    if "numbers" in description:
        table["values"] = (exact(text, "A factor's value") for text in _field(description, "numbers", list))
    factor = factor_from_table(table, number)
    return factor.declared(False) if factor.skips_reals else factor


def _actions(listed: Any) -> Any:
    if not (isinstance(listed, list) and listed and isinstance(listed[0], dict)):
        return listed
    return {_field(head, "head", str): _field(head, "actions", list | int) for head in listed}


def _item(item: Any) -> Any:
    if isinstance(item, dict) and "expression" in item:
        return _field(item, "expression", str)
    return item if isinstance(item, str) else exact(_field(item, "constant", str), "A constant of the observation")
