"""Time and peak memory of `prove` as the number of reachable states grows tenfold.

    python -m tests.benchmarks.closed_loop [CASE ...]

A robot crosses a square floor, slipping sideways one time in five, and so reaches every square. Each size runs in a
fresh process. The figures cover exploring, deciding, the checker's confirmation and writing the certificate.
"""

import argparse
import math
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from tests.benchmarks.markdown import table

# By name: the property, and the two sizes. A chain is one square wide, so each layer of the search has one state.
CASES = {
    "always": ({"always": "home or action == 'east' or y > 0", "over": "reachable"}, (10**6, 10**7)),
    "eventually": ({"eventually": "home"}, (10**6, 10**7)),
    "noise": ({"eventually": "home", "noise": 1}, (10**5, 10**6)),
    "probability": ({"eventually": "far and y == x", "at_least": 0.1}, (10**5, 10**6)),
    "chain": ({"eventually": "home"}, (10**4, 10**5)),
}


def floor(width, height):
    from stache_verify.domains.domain import Domain
    from stache_verify.space.factor import Factor

    def dynamics(state, action):
        outcomes = []
        for probability, east in ((0.8, action == "east"), (0.2, action != "east")):
            east = (east & (state["x"] < width - 1)) | (state["y"] == height - 1)
            x, y = state["x"] + east, state["y"] + ~east
            outcomes.append((probability, {"x": x, "y": y}, 0.0, (x == width - 1) & (y == height - 1)))
        return outcomes

    dynamics.batched = True
    return Domain(
        [Factor.numerical("x", 0, width - 1), Factor.numerical("y", 0, height - 1)],
        actions=["east", "south"],
        shorthands={"home": f"x == {width - 1} and y == {height - 1}", "far": f"x == {width - 2}"},
        dynamics=dynamics,
        initial={"x": 0, "y": 0},
    )


def policy(observations):
    return np.asarray(observations[:, 1] > observations[:, 0], np.int64)


policy.batched = True


def peak_mebibytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(case, size):
    from stache_verify.tasks.prove import prove

    width = size if case == "chain" else math.ceil(math.sqrt(size))
    height, prop = math.ceil(size / width), CASES[case][0] | {"name": case}
    prove(policy, floor(4, 4), prop)  # imports are no part of the growth
    resting, started, used = peak_mebibytes(), time.perf_counter(), time.process_time()
    proof = prove(policy, floor(width, height), prop)
    with tempfile.TemporaryDirectory() as folder:
        proof.save_certificate(path := Path(folder, "certificate.json"))
        written = path.stat().st_size / 2**20
    return {
        "states": len(proof.certificate["proof"]["parts"][0]["reachable"]["depth"]),
        "status": proof.status.value,
        "wall s": time.perf_counter() - started,
        "CPU s": time.process_time() - used,
        "peak MiB": peak_mebibytes(),
        "added MiB": peak_mebibytes() - resting,
        "file MiB": written,
    }


def case_rows(case, small, large):
    """The larger run's row also says how many times its time and its memory grew."""
    before, after = ({key: _cell(value) for key, value in run.items()} for run in (small, large))
    for key in ("CPU s", "added MiB"):
        after[key] += f" ({large[key] / max(small[key], 1e-9):.1f} times)"
    return [(case, *before.values()), (case, *after.values())]


def _cell(value):
    return value if isinstance(value, str) else f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    cases = parser.parse_args().cases or CASES
    if unknown := set(cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    rows = []
    for case in cases:
        runs = []
        for size in CASES[case][1]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                runs.append(fresh.submit(measure, case, size).result())
        rows += case_rows(case, *runs)
    print(table(("property", *runs[0]), rows))


if __name__ == "__main__":
    main()
