"""The functions behind a result's methods, such as `save_report`. `results/display.py` calls them by these names.

Each is imported on first use, because rich and matplotlib are slow to load.
"""

from importlib import import_module
from typing import Any

_FUNCTIONS = {
    "summary": ("terminal", "summary"),
    "notebook_html": ("page", "fragment"),
    "save_report": ("page", "save"),
    "save_figure": ("exports.figure_file", "save"),
    "save_junit": ("exports.junit", "save"),
    "save_csv": ("exports.csv", "save"),
    "save_violations": ("exports.violations", "save"),
    "to_frame": ("exports.frames", "frame"),
}


def __getattr__(name: str) -> Any:
    if name not in _FUNCTIONS:
        raise AttributeError(name)
    module, function = _FUNCTIONS[name]
    return getattr(import_module(f"{__package__}.{module}"), function)
