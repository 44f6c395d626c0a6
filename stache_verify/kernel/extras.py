"""The kernel's one way to load code on demand: `extras.fold` is the module `fold.py`, loaded when it is first named.

So a check loads only what its claim, its networks and its hints use, and whoever audits that check may skip the rest.
"""

# ruff: noqa: F401, I001
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import distances, listing, queries, sensors
    from .covers import cuts, factor_terms, listed, sight, sums, violations, volumes
    from .kinds import bracket, closed_loop, deviation, reachable, region, runs, shares, witnesses  # parts of a claim
    from .kinds import difference, explanation, proof, reasons  # the kinds of certificate
    from .language import equations, intervals, outputs, values
    from .network import ball, case_trees, cases, fold, hull, ledger, products, slopes, twins
else:

    def __getattr__(name: str) -> object:
        for folder in ("", ".covers", ".kinds", ".language", ".network"):
            if find_spec(path := f"{__package__}{folder}.{name}"):
                return globals().setdefault(name, import_module(path))
        raise AttributeError(name)
