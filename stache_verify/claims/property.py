"""Properties, as users write them and as certificates state them. Unknown keys are refused, never ignored."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from stache_verify.claims.subject import Subject
from stache_verify.domains.plant.plant import Plant
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.plant.model import RunProperty
from stache_verify.kernel.probabilities import READING
from stache_verify.kernel.reading import Rejected
from stache_verify.kernel.sensors import Sensors
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError, prefixed
from stache_verify.runtime.table_forms import Key, TableForm, name_in_quotes, one_of, place_of
from stache_verify.space.actions import Actions
from stache_verify.space.numbers import exact, exact_text
from stache_verify.space.space import Space
from stache_verify.space.tolerances import by_place, is_pattern, sensor_amount

SCOPES = ("valid", "reachable", "reals")
EDGE_ASSUMPTION = (
    "A factor on a grid is misread only within its range: misreadings past the domain's edge are left out."
)


@dataclass(frozen=True)
class Property:
    """One property, made by `load_properties`. Exactly one of `always` and `eventually` is set."""

    name: str
    always: str | None = None
    when: str | None = None
    eventually: str | None = None
    over: str = "valid"
    within: int | None = None
    at_least: Fraction | None = None
    noise: int = 0
    freeze: tuple[str, ...] = ()
    tolerance: Mapping[str, Fraction] = field(default_factory=dict, hash=False)
    of_one_state: bool = field(default=False, compare=False)  # whether its `when` fixes every factor to one value

    def describe(self) -> dict[str, Any]:
        """Exact JSON, for certificates. `property_from_description` reverses it."""
        return {key: getattr(self, key) for key in _PROPERTY.keys} | {
            "at_least": None if self.at_least is None else exact_text(self.at_least),
            "freeze": list(self.freeze),
            "tolerance": {name: exact_text(amount) for name, amount in self.tolerance.items()},
        }

    def spelled_out(self, space: Space) -> "Property":
        """With the factors' names in place of any patterns in `tolerance`. A certificate states only names."""
        if not any(map(is_pattern, self.tolerance)):
            return self
        with self._naming():
            amounts = by_place(self.tolerance.items(), space.names, "`tolerance`", "factor")
        return replace(self, tolerance=dict(sorted((space.names[i], amount) for i, amount in amounts.items())))

    def condition(self, space: Space, action: Actions) -> Condition:
        """The parsed expression of `always` or of `eventually`, whichever the property has."""
        key = "always" if self.eventually is None else "eventually"
        return space.expression(getattr(self, key), f"`{key}` of the property {self.name!r}", action)

    def premise(self, space: Space, action: Actions) -> Condition:
        if self.when is None:
            return Condition.always(space.factors)
        return space.expression(self.when, f"`when` of the property {self.name!r}", action)

    def on_plant(self, plant: Plant) -> RunProperty:
        return RunProperty(plant, plant.space, self.describe())

    def is_about_plant(self, subject: Subject) -> bool:
        return self.over == "reachable" and subject.domain.plant is not None

    def space_of(self, grid: Space) -> Space:
        """The space of the states that the policy may see. Over the reals, a tolerance extends it past the ranges."""
        if self.over != "reals":
            return grid
        with self._naming():
            return grid.over_reals(self.tolerance_in(grid))

    def tolerance_in(self, space: Space) -> dict[int, Fraction]:
        """The tolerance of each factor that is not frozen, by column."""
        amounts = by_place(self.tolerance.items(), space.names, "`tolerance`", "factor")
        frozen = {space.column(name) for name in self.freeze}
        return {column: amount for column, amount in amounts.items() if column not in frozen}

    def noise_in(self, space: Space) -> Sensors:
        with self._naming():
            if not self.tolerance:
                return Sensors.within(space, self.noise, [space.column(name) for name in self.freeze])
            try:
                return Sensors.tolerating(space, self.tolerance_in(space))
            except Rejected as fault:
                raise InputError(f"{fault}. Use `noise` with `freeze` for it.") from None

    def _naming(self) -> AbstractContextManager[None]:
        return prefixed(f"In the property {self.name!r}")

    def require_fit(self, subject: Subject) -> None:
        """Refuse a property that has no meaning in this domain, such as one that names an unknown factor."""
        if self.over == "reachable" and (plant := subject.domain.plant) is not None:
            return self._require_fit_plant(subject, plant)
        remedy = 'Prove it on a [plant], with over = "reachable" and `within`, or test it with `simulate`.'
        subject.refuse_memory(f"A proof of the property {self.name!r}", remedy)
        if self.always is not None and self.within is not None:
            raise InputError(
                f"In the property {self.name!r}: `always` takes `within` only on a domain with a [plant]. Remove it."
            )
        space = self.space_of(subject.space)
        self.condition(space, subject.returns)
        self.premise(space, subject.returns)
        self.noise_in(space)
        if self.over == "reachable":
            subject.domain.require_dynamics(f"The property {self.name!r}")
        elif self.over == "valid":
            space.require_grid(f"The property {self.name!r}")

    def require_provable(self, subject: Subject) -> None:
        """`require_fit`, and refuse a proof that would cover less than it seems to. Not applied to stored proofs."""
        self.require_fit(subject)
        if self.over == "reals" and not self.of_one_state:
            for factor in subject.space.factors:
                factor.require_declared(f'The property {self.name!r}, with over = "reals",')
        elif self.over == "reachable" and subject.domain.plant is not None:
            return subject.domain.plant.require_disturbances_used()
        space = self.space_of(subject.space)
        reach = self.noise_in(space).reach
        for column, amount in self.tolerance_in(space).items():
            if amount and not reach[column] and space.sizes[column] > 1:
                raise InputError(
                    f"In the property {self.name!r}, the tolerance of {space.names[column]} is less than a step of the "
                    "grid, so that sensor would never be off. Give a step or more, a finer grid, or for a real "
                    'factor over = "reals".'
                )

    def _require_fit_plant(self, subject: Subject, plant: Plant) -> None:
        self.on_plant(plant)
        with self._naming():
            self.tolerance_in(subject.space)
            if self.noise:
                raise InputError("`noise` counts grid steps, and a plant's runs have none. Use `tolerance`.")
            if self.at_least is not None:
                raise InputError("a plant has no probabilities, only the worst case. Remove `at_least`.")
        for oracle in subject.oracles:
            subject.domain.require_plant_fits(oracle.encoder)


def assumptions_of(subject: Subject, props: Sequence[Property]) -> list[str]:
    """What verdicts on these properties rest on."""
    of_plant = any(prop.is_about_plant(subject) for prop in props)
    props = [prop for prop in props if not prop.is_about_plant(subject)]
    found = subject.assumptions(grid=any(prop.over != "reals" for prop in props))
    if subject.domain.plant is not None and of_plant:
        found += subject.domain.plant.assumptions()
    if subject.domain.dynamics is not None and any(prop.over == "reachable" for prop in props):
        found.append(subject.domain.dynamics.origin)
    whole = [factor.name for factor in subject.space.factors if factor.skips_reals and factor.size > 2]
    if whole and any(prop.over == "reals" for prop in props):
        found.append(f"Even over the reals, no number between the grid's values is covered for {', '.join(whole)}.")
    if any(_stops_at_the_edge(prop, subject.space) for prop in props):
        found.append(EDGE_ASSUMPTION)
    return [*found, READING] if any(prop.at_least is not None for prop in props) else found


def _stops_at_the_edge(prop: Property, grid: Space) -> bool:
    """Whether the property lets a numerical factor be misread by grid steps, which stop at the ends of its range."""
    space = prop.space_of(grid)
    columns = zip(space.factors, space.reals, prop.noise_in(space).reach, strict=True)
    return any(reach and factor.kind == "numerical" and not real for factor, real, reach in columns)


def property_from_description(description: Any) -> Property:
    """Rebuild a certificate's property. Raises InputError unless `describe` would give exactly this description."""
    if isinstance(description, dict):
        found = _property({key: value for key, value in description.items() if value not in (None, [], {})}, 1)
        if repr(sorted(found.describe().items())) == repr(sorted(description.items())):
            return found
    raise InputError("A property is not in the form that certificates use. Prove it afresh.")


def is_vnnlib(source: Any) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return is_path and os.fspath(source).lower().removesuffix(".gz").endswith((".vnnlib", ".smt2"))


def load_properties(source: Any) -> list[Property]:
    """From the path of a TOML file, or from a dict with the same keys, a Property, or a list of these."""
    if not isinstance(source, str | os.PathLike):
        return _properties(source)
    if isinstance(source, str) and "[[property]]" in source:
        raise InputError("The properties are given as TOML text. Give the path of a file, or a list of dicts.")
    if is_vnnlib(source):
        raise InputError(f"{source} is VNN-LIB, which only `prove` and `check` take. Give properties in TOML.")
    table = files.read_toml(source, "property file")
    with prefixed(str(source)):
        if "factor" in table and "property" not in table:
            raise InputError("This is a domain file, not a property file. Pass it as --domain.")
        return _properties(_listed_in(table))


def _listed_in(table: Mapping[str, Any]) -> Any:
    for key in table:
        if key in _PROPERTY.keys:
            raise InputError(f"`{key}` stands outside any property. Put it below a line [[property]].")
        if key != "property":
            raise InputError(f"There is an unknown key {str(key)[:80]!r}. Start each property with [[property]].")
    return table.get("property", [])


def _properties(given: Any) -> list[Property]:
    if isinstance(given, Mapping) and "property" in given:
        given = _listed_in(given)
    listed = [given] if isinstance(given, Mapping | Property) else given
    if not isinstance(listed, list | tuple) or not all(isinstance(entry, Mapping | Property) for entry in listed):
        raise InputError("The properties are not tables. Start each with [[property]]; in Python, give dicts.")
    if not listed:
        raise InputError("There are no properties, so nothing would be proved. Start each with a line [[property]].")
    if len(listed) > limits.PROPERTIES:
        raise InputError(f"There are {len(listed):,} properties; the limit is {limits.PROPERTIES:,}. Give fewer.")
    found = [
        property_from_description(entry.describe()) if isinstance(entry, Property) else _property(entry, number)
        for number, entry in enumerate(listed, 1)
    ]
    name, count = Counter(prop.name for prop in found).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} properties are named {name!r}. Give each its own name.")
    return found


def _property(entry: Mapping[str, Any], number: int) -> Property:
    given = _PROPERTY.read(entry, place := place_of(entry, "property", number))
    with prefixed(f"In {place}"):
        _require_meaning(found := Property(**given), set(given))
    return found if found.eventually is None else replace(found, over="reachable")


def _require_meaning(prop: Property, keys: set[str]) -> None:
    """Refuse keys that do not go together. `keys` are those that the user gave."""
    always = prop.always is not None
    faults = {
        "it has neither `always` nor `eventually`. Give one of them.": not keys & {"always", "eventually"},
        "it has both `always` and `eventually`. Make two properties of it.": keys >= {"always", "eventually"},
        "`at_least` belongs to `eventually`, not `always`. Remove it.": always and "at_least" in keys,
        '`within` counts the steps of a run. Remove it, or on a [plant] add over = "reachable".': (
            always and "within" in keys and prop.over != "reachable"
        ),
        "`when` belongs to `always`; `eventually` starts from the initial states. Remove it.": (
            not always and "when" in keys
        ),
        "`eventually` is about paths from the initial states. Remove `over`.": (
            not always and "over" in keys and prop.over != "reachable"
        ),
        "it has both `noise` and `tolerance`. Keep one of them.": prop.noise and prop.tolerance,
        "`noise` counts grid steps, and the reals have none. Use `tolerance`.": prop.noise and prop.over == "reals",
        "`freeze` lists the factors that noise leaves alone, and there is none. Add `noise`, or remove `freeze`.": (
            prop.freeze and not keys & {"noise", "tolerance"}
        ),
    }
    for message, found in faults.items():
        if found:
            raise InputError(message)


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f'`{key}` is not an expression in quotes. Write one such as {key} = "x < 3".')
    return value


def _steps(value: Any, key: str) -> int:
    number = exact(value, f"`{key}`")
    if number.denominator != 1 or not 0 <= number <= limits.PROPERTY_STEPS:
        hint = " For an amount in a sensor's own units, use `tolerance`." if key == "noise" else ""
        raise InputError(f"`{key}` is {value}. Give a whole number of steps from 0 to {limits.PROPERTY_STEPS:,}.{hint}")
    return int(number)


def _probability(value: Any, key: str) -> Fraction:
    if not 0 <= (number := exact(value, f"`{key}`")) <= 1:
        raise InputError(f'`{key}` is {value}. Give a probability from 0 to 1, such as 0.95 or "2/3".')
    return number


def _names(value: Any, key: str) -> tuple[str, ...]:
    listed = [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value
    if not isinstance(listed, list | tuple | set | frozenset) or not all(isinstance(name, str) for name in listed):
        raise InputError(f'`{key}` is not a list of factor names. Write one such as {key} = ["row", "col"].')
    return tuple(sorted(set(listed)))


def _amounts(value: Any, key: str) -> dict[str, Fraction]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise InputError(f"`{key}` is not a table of factors. Write one such as {key} = {{ angle = 0.01, x = 0.1 }}.")
    in_order = value if any(map(is_pattern, value)) else sorted(value)  # a later pattern overrides an earlier entry
    return {name: sensor_amount(name, value[name]) for name in in_order}


_PROPERTY = TableForm(
    {
        "name": Key(name_in_quotes, 'Give it one, such as name = "never falls in".'),
        **dict.fromkeys(("always", "when", "eventually"), Key(_text)),
        "over": Key(one_of(*SCOPES)),
        "within": Key(_steps),
        "at_least": Key(_probability),
        "noise": Key(_steps),
        "freeze": Key(_names),
        "tolerance": Key(_amounts),
    },
    "Start each with [[property]]; in Python, give dicts.",
)
