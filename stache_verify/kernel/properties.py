"""Step 9: a property, as a certificate states it."""

from fractions import Fraction
from functools import cached_property
from typing import Any

from . import extras
from .factors import require_grid
from .reading import Json, fields, list_of, on_one_line, quoted_if_odd, require, whole_number
from .space import FactorProduct
from .world import World

_KEYS = "always", "when", "eventually", "over", "within", "at_least", "noise", "freeze", "tolerance"
_TEXTS = "when", "always", "eventually"
_MOST_STEPS = 10**18


class StatedProperty:
    """A parsed property. Its `condition` must hold either `eventually`, or in every state that meets `premise`."""

    def __init__(self, world: World, stated: Any) -> None:
        require_meaning(stated)
        self.name: str = stated["name"]
        self.stated, self.over, self.within = stated, stated["over"], stated["within"]
        self.eventually = stated["eventually"] is not None
        self.at_least = None if stated["at_least"] is None else Fraction(stated["at_least"])
        require(0 <= (self.at_least or 0) <= 1, "`at_least` is not a probability")

        space = world.space
        self._frozen = frozenset(map(space.column, stated["freeze"]))
        self.tolerance = tolerance_of(space, stated)
        if self.over == "reals":
            space = space.over_reals(self.tolerance, world.version)
        else:
            require_grid(space.factors)
        self.space = space
        self.noisy = bool((stated["noise"] or stated["tolerance"]) and self.noise.total)
        text = stated["eventually" if self.eventually else "always"]
        self.condition = space.condition(text, "its condition", world.heads, world.controls)
        self.premise = space.condition(stated["when"], "`when`", world.heads, world.controls)

    @cached_property
    def noise(self) -> "extras.sensors.Sensors":
        if self.stated["tolerance"]:
            return extras.sensors.Sensors.tolerating(self.space, self.tolerance)
        return extras.sensors.Sensors.within(self.space, self.stated["noise"], self._frozen)

    def stops_at_edge(self, version: int) -> bool:
        """Whether misreadings are cut off at the end of some factor's range, which the verdict must then mention."""
        return self.noisy and any(
            reach and factor.kind == "numerical" and not (factor.real and version > 1)
            for factor, reach in zip(self.space.factors, self.noise.reach, strict=True)
        )


def tolerance_of(space: FactorProduct, stated: Json) -> dict[int, Fraction]:
    """Each sensor's tolerance, by the column of its factor. Frozen factors are left out."""
    frozen = set(map(space.column, stated["freeze"]))
    amounts = {space.column(name): Fraction(t) for name, t in stated["tolerance"].items()}
    require(len(amounts) == len(stated["tolerance"]), "`tolerance` names a factor twice")
    require(min(amounts.values(), default=0) >= 0, "a tolerance is negative")
    return {column: t for column, t in amounts.items() if column not in frozen}


def described(stated: Json, finding: str) -> str:
    """One line with the property's name, the finding, and the whole property with its numbers as they were written."""
    parts = [f"{key} {on_one_line(stated[key])}" for key in _TEXTS if stated[key] is not None]
    parts += [f"{key} {stated[key]}" for key in ("over", "within", "at_least") if stated[key] is not None]
    parts += [f"noise {stated['noise']}"] if stated["noise"] else []
    parts += [f"tolerance {name} ±{amount}" for name, amount in stated["tolerance"].items()]
    parts += [f"freeze {', '.join(stated['freeze'])}"] if stated["freeze"] else []
    return f"{quoted_if_odd(stated['name'])}: {finding} [{'; '.join(parts)}]"


def require_meaning(stated: Any, of_plant: bool = False) -> None:
    """Reject a malformed property. A key that this kind of property would ignore must be empty."""
    fields(stated, "a property", "name", *_KEYS)
    given = {key for key in _KEYS if stated[key] is not None}
    texts = [stated[key] for key in ("name", *given & {"always", "when", "eventually", "at_least"})]
    require(list_of(texts, str) and list_of(stated["freeze"], str), "a property is malformed")
    amounts = stated["tolerance"]
    require(isinstance(amounts, dict) and list_of([*amounts.values()], str), "a tolerance is no text")
    whole_number(stated["noise"], "`noise`", 0, _MOST_STEPS)
    if "within" in given:
        whole_number(stated["within"], "`within`", 0, _MOST_STEPS)
    if "always" in given:
        unused, scopes = {"eventually", "within", "at_least"}, ["valid", "reachable", "reals"]
    else:
        unused, scopes = {"when"}, ["reachable"]
    if of_plant:
        unused = unused - {"within"} | {"at_least"}
    known = given & {"always", "eventually"} and stated["over"] in scopes
    require(known and not given & unused, "a property has keys that do not go together")
    mixed = stated["noise"] and (amounts or of_plant or stated["over"] == "reals")
    require(not mixed, "a property has `noise` beside `tolerance`, or over the reals")
