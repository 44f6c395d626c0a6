"""`why` from 4 to 24 factors: how many sets it tries, beside all subsets. Run as python -m tests.benchmarks.why."""

import sys
import time

from stache_verify import why
from stache_verify.runtime.budget import Undecided
from tests.benchmarks.cases import Untrained, random_states
from tests.benchmarks.markdown import TARGET_HEADINGS, table, verdict

FACTORS, TARGET_FACTORS = (4, 8, 12, 16, 20, 24), 16
_WIDTH, _SECONDS = 32, 25
_HEADINGS = "factors", "reach", "sufficient", "contrastive", "complete", "sets tried", "all subsets", "queries", "cells"


def _limited():
    """A progress callback that ends the search by the processor's time, which other work does not use up."""
    ends = time.process_time() + _SECONDS

    def progress(text):
        if text.startswith("reasons") and time.process_time() > ends:
            raise Undecided("the benchmark's limit was reached")

    return progress


def row(factors):
    """At the least reach, of 1, 2, 4 and so on, within which the action can change."""
    source = Untrained(factors, _WIDTH)
    (policy, domain), (state,) = source.load(), random_states(source, 1)
    for reach in (2**power for power in range(8)):
        result = why(policy, domain, state, reach=reach, attribution=False, progress=_limited())
        if result.sufficient != ((),):
            break
    counts = result.sets_tried, 2**factors, result.queries, result.context.cells_bounded
    found = factors, reach, len(result.sufficient), len(result.contrastive)
    return *(f"{n:,}" for n in found), "yes" if result.complete else "**no**", *(f"{n:,}" for n in counts)


def target(found):
    """From that number of factors' row."""
    _, _, sufficient, contrastive, complete, *_ = found
    measured = f"{sufficient} sufficient and {contrastive} contrastive sets"
    return f"`why`, {TARGET_FACTORS} factors", measured, f"complete in {_SECONDS} s", verdict(complete == "yes")


if __name__ == "__main__":
    rows = {factors: row(factors) for factors in map(int, sys.argv[1:] or FACTORS)}
    print(table(_HEADINGS, rows.values()))
    if TARGET_FACTORS in rows:
        print(f"\n{table(TARGET_HEADINGS, [target(rows[TARGET_FACTORS])])}")
