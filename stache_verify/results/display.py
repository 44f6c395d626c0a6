"""The methods by which a result shows itself and saves its files.

Results do not import the reports. They call `Result.forms`, which the package's `__init__` sets to `report.forms`.
So this module is loaded by every `import stache_verify`, and must import nothing slow.
"""

from __future__ import annotations

import dataclasses
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from stache_verify.claims.document import Json
    from stache_verify.runtime.files import PathLike

_REPR_LINE, _REPR_VALUE = 130, 40  # the most characters for all the fields in a result's repr, and for one value


class Result:
    forms: ClassVar[Any]  # the module `report.forms`

    def __init_subclass__(cls) -> None:
        """Give each result a short repr. Otherwise `dataclass` would generate one of many pages."""
        cls.__repr__ = vars(cls).get("__repr__", _short_repr)  # type: ignore[method-assign]

    def __str__(self) -> str:
        """The summary that the command prints."""
        return self.forms.summary(self)

    def to_dict(self) -> Json:
        """What --json prints."""
        return json_fields(self)

    def to_frame(self, table: str | None = None) -> Any:
        """A pandas data frame of the list of objects under the key `table` in `to_dict()`.

        By default it is the first such list that has rows, or for an audit the table that `save_csv` writes.
        """
        return self.forms.to_frame(self, table)

    def _unless_input(self, path: PathLike) -> PathLike:
        """Return the path to save to, or raise if it is one of the result's input files."""
        from stache_verify.runtime.overwrites import require_no_input

        require_no_input(path, getattr(getattr(self, "context", self), "input_files", ()))
        return path


class Placed:
    """A finding whose `place` is a row of a log. In JSON, `place` is flattened into its line, episode and step."""

    def to_dict(self) -> Json:
        found: Json = {}
        for name, value in json_fields(self).items():
            found |= (value or {}) if name == "place" else {name: value}
        return found


def json_fields(data: Any, **replaced: Any) -> Json:
    """The fields of a dataclass as JSON. Those declared with `repr=False`, such as a certificate, are left out."""
    names = (field.name for field in dataclasses.fields(data) if field.repr)
    return {name: replaced[name] if name in replaced else _json(getattr(data, name)) for name in names}


def _json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return value.to_dict() if hasattr(value, "to_dict") else json_fields(value)
    if isinstance(value, tuple):
        return [_json(part) for part in value]
    if type(value) is dict:  # a subclass, such as `NamedAction`, is kept, since it has its own way to print
        return {key: _json(part) for key, part in value.items()}
    return value.value if isinstance(value, Enum) else value


def _short_repr(result: Any) -> str:
    """As many of the short fields as fit on a line. A list is shown by its length."""
    text = ""
    for field in dataclasses.fields(result):
        value = getattr(result, field.name)
        if not field.repr or value is None:
            continue
        if isinstance(value, tuple | dict):
            shown = f"[{len(value)}]" if isinstance(value, tuple) else str(value)
        else:
            shown = f"{value:.6g}" if isinstance(value, float) else str(value)
        if len(shown) <= _REPR_VALUE:
            if len(text) + len(part := f" {field.name}={shown}") > _REPR_LINE:
                return f"<{type(result).__name__}{text} …>"
            text += part
    return f"<{type(result).__name__}{text}>"


class Displayed(Result):
    def _repr_html_(self) -> str:
        return self.forms.notebook_html(self)

    def save_report(self, path: PathLike) -> None:
        """Write the report: one HTML file that needs no network."""
        self.forms.save_report(self, self._unless_input(path))

    def save_figure(self, path: PathLike, figure: str | None = None, *, caption: bool = False) -> None:
        """Write one figure of the report (by default the main one) as PDF, SVG or PNG, by the file's ending.

        The verdict and the caption are in the file's metadata. With `caption` they are drawn too.
        """
        self.forms.save_figure(self, self._unless_input(path), figure, caption)


class Certified(Displayed):
    certificate: Json

    def save_certificate(self, path: PathLike) -> None:
        """Write the certificate, for `check`."""
        from stache_verify.claims.document import save_certificate

        save_certificate(self.certificate, self._unless_input(path))


class Tested(Result):
    def save_junit(self, path: PathLike) -> None:
        """Write the result as JUnit XML, for a CI system."""
        self.forms.save_junit(self, self._unless_input(path))


class Tabulated(Result):
    def save_csv(self, path: PathLike) -> None:
        """Write a row for each state, riskiest first; under a tolerance, one for each row of the log, in its order.

        No cell can run as a formula in a spreadsheet.
        """
        self.forms.save_csv(self, self._unless_input(path))
