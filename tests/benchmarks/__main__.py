"""Run the benchmark, and rewrite the tables and the plot of docs/internals/benchmarks.md, which gives the method."""

import argparse
import compileall
import json
import os
import platform
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

# Before NumPy and torch load, here and in every process that is started from here.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))

from stache_verify.runtime.files import write_atomically
from tests.benchmarks import plot, tables
from tests.benchmarks.cases import Absent, Folders
from tests.benchmarks.sections import BOTH_CORES, ROOT, SECTIONS

_PAGE, _PLOT = ROOT / "docs" / "internals" / "benchmarks.md", ROOT / "docs" / "images" / "scale.svg"
_RESULTS = ROOT / "build" / "benchmarks"
_PACKAGES = ("numpy", "torch", "z3-solver", "scipy", "maraboupy")


def main():
    options = _options()
    folder = _RESULTS / "quick" if options.quick else _RESULTS
    folder.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(ROOT / "stache_verify", quiet=1)  # as pip does, so that no timed command compiles the source
    chosen = [name for name in SECTIONS if name in (options.sections or SECTIONS)]
    chosen = [] if options.redraw else chosen
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda name: _run(name, options, folder), [name for name in chosen if name not in BOTH_CORES]))
    for name in (name for name in chosen if name in BOTH_CORES):
        _run(name, options, folder)
    if not options.quick:
        _rewrite(
            {name: json.loads(path.read_text()) for name in SECTIONS if (path := folder / f"{name}.json").exists()}
        )


def _options():
    shared = ROOT.parent / "shared"
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--policies", type=Path, default=shared / "policies", metavar="DIR", help="the Zoo's zips")
    parser.add_argument("--domains", type=Path, default=shared / "cases" / "domains", metavar="DIR", help="their grids")
    parser.add_argument("--quick", action="store_true", help="few cases and short limits; leaves the page alone")
    parser.add_argument("--jobs", type=int, choices=(1, 2), default=2, help="sections at a time (default 2)")
    parser.add_argument("--redraw", action="store_true", help="measure nothing; rewrite the page from kept results")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}; choose from {', '.join(SECTIONS)}")
    return options


def _run(name, options, folder):
    started = time.monotonic()
    try:
        results = SECTIONS[name](Folders(options.policies, options.domains), options.quick)
    except Absent as absent:
        print(f"{name} is skipped: {absent}", file=sys.stderr)
        return
    results |= {"machine": _machine(), "minutes": (time.monotonic() - started) / 60, "load": os.getloadavg()[1]}
    write_atomically(folder / f"{name}.json", json.dumps(results, indent=1))
    print(f"## {name} ({results['minutes']:.1f} min)\n\n{tables.ALONE[name](results)}\n", flush=True)


def _machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    installed = {package.name: package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in _PACKAGES if name in installed)
    processor = f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores"
    return f"{processor}, {platform.system()}, Python {platform.python_version()}, {versions}."


def _rewrite(results):
    """A block stays as it is until every section that it needs has results."""
    page = _PAGE.read_text(encoding="utf-8")
    for name, (draw, needed) in tables.BLOCKS.items():
        if all(section in results for section in needed):
            before, start, rest = page.partition(f"<!-- {name} -->\n")
            block = draw(*(results[section] for section in needed))
            page = f"{before}{start}{block}\n{rest[rest.index(f'<!-- /{name} -->') :]}"
    write_atomically(_PAGE, page)
    if "sweeps" in results:
        plot.draw(results["sweeps"], _PLOT)


if __name__ == "__main__":
    main()
