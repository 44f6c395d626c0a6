"""The methods by which a result shows itself and saves its files.

Results know nothing of reports. They call whatever fills `Result.forms`, and the package's `__init__` puts
`report.forms` there. That runs before any result can exist, an unpickled one too, so this module must load at once.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Protocol

if TYPE_CHECKING:
    from stache_verify.claims.document import Json
    from stache_verify.runtime.files import PathLike


class Forms(Protocol):
    def notebook_html(self, result: Any) -> str: ...
    def save_report(self, result: Any, path: PathLike) -> None: ...
    def save_figure(self, result: Any, path: PathLike, figure: str | None) -> None: ...
    def save_junit(self, result: Any, path: PathLike) -> None: ...
    def save_csv(self, result: Any, path: PathLike) -> None: ...


class Result:
    forms: ClassVar[Forms]


class Displayed(Result):
    def _repr_html_(self) -> str:
        return self.forms.notebook_html(self)

    def save_report(self, path: PathLike) -> None:
        """Write the report: one HTML file that needs no network."""
        self.forms.save_report(self, path)

    def save_figure(self, path: PathLike, figure: str | None = None) -> None:
        """Write one figure of the report (by default its first) as SVG or PNG, by the file's ending."""
        self.forms.save_figure(self, path, figure)


class Certified(Displayed):
    certificate: Json

    def save_certificate(self, path: PathLike) -> None:
        """Write the certificate, for `check`."""
        from stache_verify.claims.document import save_certificate

        save_certificate(self.certificate, path)


class Tested(Result):
    def save_junit(self, path: PathLike) -> None:
        """Write the result as JUnit XML, for a CI system."""
        self.forms.save_junit(self, path)


class Tabulated(Result):
    def save_csv(self, path: PathLike) -> None:
        """Write a row for each state, riskiest first. No cell can run as a formula in a spreadsheet."""
        self.forms.save_csv(self, path)


def module_name(result: Any) -> str:
    """A kind of result has one module name in `results`, in `report.terminal` and in `report.html.views`."""
    return type(result).__module__.rpartition(".")[2]
