"""How a result shows in a notebook and saves its report: the one import that points upward, made only on use."""

from stache_verify.claims.document import Json, save_certificate
from stache_verify.runtime.files import PathLike, write_atomically


class Displayed:
    def _repr_html_(self) -> str:
        from stache_verify.report.html.page import fragment

        return fragment(self)

    def save_report(self, path: PathLike) -> None:
        """Write the report: one HTML file that needs no network."""
        from stache_verify.report.html.page import page

        write_atomically(path, page(self))

    def save_figure(self, path: PathLike, figure: str | None = None) -> None:
        """Write one figure of the report (by default its first) as SVG or PNG, by the file's ending."""
        from stache_verify.report.exports.figure_file import save_figure

        save_figure(self, path, figure)


class Certified(Displayed):
    certificate: Json

    def save_certificate(self, path: PathLike) -> None:
        """Write the certificate, for `check`."""
        save_certificate(self.certificate, path)


class Tested:
    def save_junit(self, path: PathLike) -> None:
        """Write the result as JUnit XML, for a CI system."""
        from stache_verify.report.exports.junit import junit

        write_atomically(path, junit(self))


class Tabulated:
    def save_csv(self, path: PathLike) -> None:
        """Write a row for each state, riskiest first. No cell can run as a formula in a spreadsheet."""
        from stache_verify.report.exports.csv import audit_csv

        write_atomically(path, audit_csv(self))  # type: ignore[arg-type]
