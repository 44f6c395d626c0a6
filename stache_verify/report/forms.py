"""The forms that a result can take, as `results.display.ResultForms` asks for them. Each is loaded on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stache_verify.runtime.files import PathLike


def summary(result: Any) -> str:
    from stache_verify.report import terminal

    return terminal.summary(result)


def notebook_html(result: Any) -> str:
    from stache_verify.report import page

    return page.fragment(result)


def save_report(result: Any, path: PathLike) -> None:
    from stache_verify.report import page

    page.save(result, path)


def save_figure(result: Any, path: PathLike, figure: str | None, caption: bool) -> None:
    from stache_verify.report.exports import figure_file

    figure_file.save(result, path, figure, caption)


def save_junit(result: Any, path: PathLike) -> None:
    from stache_verify.report.exports import junit

    junit.save(result, path)


def save_csv(result: Any, path: PathLike) -> None:
    from stache_verify.report.exports import csv

    csv.save(result, path)


def save_violations(result: Any, path: PathLike) -> None:
    from stache_verify.report.exports import violations

    violations.save(result, path)


def to_frame(result: Any, table: str | None) -> Any:
    from stache_verify.report.exports import frames

    return frames.frame(result, table)
