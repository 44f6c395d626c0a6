"""The speed of bounds: VNN-COMP's sets, many factors, and boxes around the readings of wide controllers.

Run as `python -m tests.benchmarks.speed SHARED [PART...]`, where SHARED holds `acasxu/`, `control/` and `policies/`.
"""

import csv
import os
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from stache_verify import Domain, Factor, StacheError, explain, load_policy, prove
from stache_verify.policies.preprocessing.normalize import read_statistics
from stache_verify.runtime.workers.job import ONE_THREAD
from tests.benchmarks.cases import SEED, Folders, Untrained, random_states, sequential
from tests.benchmarks.commands import PROGRAM
from tests.benchmarks.markdown import TARGET_HEADINGS, table, verdict
from tests.benchmarks.measures import SEARCH_ONLY

_HARDEST = ("ACASXU_run2a_3_3_batch_2000.onnx", "prop_2.vnnlib")
_INSTANCE_SECONDS = 116


def timed(task, *arguments, **options):
    started = time.process_time()
    return task(*arguments, **options), time.process_time() - started


def _verdict_of(folder, row):
    """As VNN-COMP words it. None if it is undecided or refused."""
    try:
        result = prove(folder / row["network"], None, folder / row["property"], time=_INSTANCE_SECONDS)
    except StacheError:
        return None
    return {"proved": "unsat", "violated": "sat"}.get(result.status.value)


def _radius(result):
    return str(result.radius) if result.status == "proved" else f"{result.radius_at_least} to {result.radius_at_most}"


def _instances(work, folder):
    """The row of the verdicts, the instances, their CPU seconds and the forward rate.

    That rate is taken between the instances, since the machine's pace drifts.
    """
    widths, random = (5, *[50] * 6, 5), np.random.default_rng(SEED)
    yardstick = sequential((random.normal(size=(b, a)), np.zeros(b), b != 5 and "relu") for a, b in pairwise(widths))
    batch, rates, times, wrong, undecided = torch.randn(2048, 5), [], [], 0, 0
    rows = list(csv.DictReader((folder / "verdicts.csv").read_text().splitlines()))
    for row in rows:
        found, seconds = timed(_verdict_of, folder, row)
        wrong, undecided = wrong + (found not in (None, row["verdict"])), undecided + (found is None)
        times.append(seconds)
        with torch.inference_mode():
            rates.append(20 * len(batch) / timed(lambda: [yardstick(batch) for _ in range(20)])[1])
    verdicts = work, f"{wrong} wrong and {undecided} undecided of {len(rows)}", "none", verdict(not wrong + undecided)
    return verdicts, rows, times, statistics.median(rates)


def _took(times):
    return f"{sum(times):.0f} s, median {statistics.median(times):.2f} s"


def acas(shared):
    verdicts, _, times, rate = _instances(work := "ACAS Xu", shared / "acasxu")
    passes = sum(times) * rate
    yield verdicts
    yield work, f"{_took(times)}: {passes / 1e6:.0f} million forward passes", "60 million", verdict(passes <= 6e7)


def control(shared):
    verdicts, rows, times, _ = _instances(work := "VNN-COMP's control sets", shared / "control")
    half = sum(float(row["best_seconds"]) for row in rows) / 2
    yield verdicts
    yield work, _took(times), f"{half:.0f} s: half the best tools' published total", verdict(sum(times) <= half)


def factors(shared):
    for count, wanted in ((32, 4), (64, 3)):
        source = Untrained(count, 64)
        runs = [timed(explain, *source.load(), state, time=60, **SEARCH_ONLY) for state in random_states(source, 4)]
        exact = sum(result.status == "proved" for result, _ in runs)
        each = (_radius(r) + (f" in {s:.1f} s" if r.status == "proved" else "") for r, s in runs)
        yield source.name, f"{exact} of 4 exact; radii {', '.join(each)}", f"{wanted} of 4", verdict(exact >= wanted)


def far_state(shared):
    source = Folders(shared / "policies", shared / "cases/domains").stored("cartpole-dqn.zip", "cartpole-fine")
    result, seconds = timed(explain, *source.load(), random_states(source, 2)[1], time=120, **SEARCH_ONLY)
    found = f"radius {_radius(result)} in {seconds:.0f} s"
    yield "the CartPole DQN's farthest seeded state", found, "exact", verdict(result.status == "proved")


def readings(shared, count=20):
    """Readings are drawn from the policy's own statistics. A sensor's scale is a hundredth of its deviation."""
    for name in ("halfcheetah-trpo", "bipedalwalker-ppo"):
        saved = shared / "policies" / f"{name}-stats.pkl"
        scaling, policy = (
            read_statistics(saved)[None],
            load_policy(shared / "policies" / f"{name}.zip", vecnormalize=saved),
        )
        ends = np.round(scaling.mean + np.outer((-8, 8), scaling.deviation), 3).T.tolist()
        sensors = [Factor.numerical(f"s{i}", *pair, real=True) for i, pair in enumerate(ends)]
        domain = Domain(sensors, controls=[f"u{i}" for i in range(policy.control_count)])
        scale = {sensor.name: float(f"{d / 100:.2g}") for sensor, d in zip(sensors, scaling.deviation, strict=True)}
        states = np.random.default_rng(SEED).normal(scaling.mean, scaling.deviation, (count, len(sensors))).round(4)
        runs = [
            timed(explain, policy, domain, state, tolerance=scale, action_tolerance=0.1, time=10) for state in states
        ]
        ratios = [result.radius_at_least / (result.radius_at_most or np.inf) for result, _ in runs]
        near, seconds = (
            sum(q >= 0.9 and s <= 10 for q, (_, s) in zip(ratios, runs, strict=True)),
            statistics.median(s for _, s in runs),
        )
        found = f"{near} of {count} within 10% in 10 s (least ratio {min(ratios):.2f}), median {seconds:.1f} s"
        yield f"`explain --tolerance`, {name}", found, "18 of 20 in 10 s", verdict(near >= 0.9 * count)


def two_cores(shared, rounds=3):
    """The whole command, by the wall clock. The runs take turns, since the machine's pace drifts."""
    network, rule = (shared / "acasxu" / name for name in _HARDEST)
    unlimited = {name: value for name, value in os.environ.items() if name not in ONE_THREAD}

    def seconds(environment):
        started = time.monotonic()
        subprocess.run([*PROGRAM, "prove", network, "--spec", rule], env=environment, capture_output=True, check=True)
        return time.monotonic() - started

    one, two = np.array([(seconds(unlimited | ONE_THREAD), seconds(unlimited)) for _ in range(rounds)]).T
    gain = np.median(one / two)
    found = f"{np.median(one):.1f} s on one, {np.median(two):.1f} s on two: {gain:.2f} times as fast"
    yield "ACAS Xu, property 2 on 3_3", found, "1.6 times", verdict(gain >= 1.6)


ON_ONE_CORE = acas, control, factors, far_state, readings

if __name__ == "__main__":
    threadpool_limits(1)  # As in the full benchmark: CPU time would otherwise add up over the cores.
    named = {part.__name__: part for part in (*ON_ONE_CORE, two_cores)}
    rows = [row for part in [named[name] for name in sys.argv[2:]] or ON_ONE_CORE for row in part(Path(sys.argv[1]))]
    print(table(TARGET_HEADINGS, rows))
