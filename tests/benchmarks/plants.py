"""`prove` on the closed loop of each classic-control agent of the Zoo.

    python -m tests.benchmarks.plants POLICIES [AGENT ...]

Each agent runs in a fresh process. The figures cover simulating, proving and the checker's confirmation.
"""

import argparse
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.benchmarks.harness import isolated, metered
from tests.benchmarks.markdown import TARGET_HEADINGS, table, verdict

SECONDS, LONG_SECONDS = 30, 850  # of the processor, for the search. The checker takes what it needs.
TARGET_PASSES, TARGET_STEPS = 20_000_000, 10

# By the start of an agent's name: its environment, and the property.
TASKS = {
    "cartpole": ("CartPole-v1", {"always": "abs(x) <= 2.4 and abs(angle) <= 0.2094"}),
    "mountaincar": ("MountainCar-v0", {"eventually": "position >= 0.5", "within": 200}),
    "mountaincarcontinuous": ("MountainCarContinuous-v0", {"eventually": "position >= 0.45", "within": 999}),
    "pendulum": ("Pendulum-v1", {"always": "abs(angle) <= 0.3"}),
    "acrobot": ("Acrobot-v1", {"eventually": "-cos(angle_1) - cos(angle_1 + angle_2) > 1", "within": 500}),
}
NEAR_THE_TOP = "initial = { angle = [-0.1, 0.1], spin = [-0.2, 0.2] }"


def write_domain(env, path):
    from stache_verify.tasks.init import init

    text = init(env, plant=True)
    if env == "Pendulum-v1":
        text = re.sub(r"(?m)^initial = .*", NEAR_THE_TOP, text)
    path.write_text(text, encoding="utf-8")


def statistics(policy):
    path = policy.with_name(f"{policy.stem}-stats.pkl")
    return {"vecnormalize": path} if path.exists() else {}


def measure(policy, seconds):
    from stache_verify import prove
    from stache_verify.runtime.budget import Undecided

    def stop_when_spent(stage):
        """A limit by the wall clock would depend on the machine's load."""
        if time.process_time() > deadline and not stage.startswith("checking"):
            raise Undecided("the benchmark's time is up")

    env, prop = TASKS[policy.stem.partition("-")[0]]
    with tempfile.TemporaryDirectory() as folder:
        write_domain(env, domain := Path(folder, "plant.toml"))
        deadline, spec = time.process_time() + seconds, [prop | {"name": "p", "over": "reachable"}]
        with metered(4 * seconds) as cost:
            proof = prove(policy, domain, spec, progress=stop_when_spent, **statistics(policy))
        proof.save_certificate(path := Path(folder, "certificate.json"))
        return proof.to_dict()["properties"][0] | cost | {"file": path.stat().st_size}


def forward_rate(policy):
    """Of the agent's own torch network, in batches."""
    from stache_verify.tasks.common.inputs import prepare

    with tempfile.TemporaryDirectory() as folder:
        write_domain(TASKS[policy.stem.partition("-")[0]][0], domain := Path(folder, "plant.toml"))
        oracle = prepare([policy], domain, statistics(policy)).oracle
    seen = oracle.encoder.encode_between(np.zeros((4096, len(oracle.space))))
    oracle.policy.evaluate(seen)
    with metered(60) as cost:
        for _ in range(100):
            oracle.policy.evaluate(seen)
    return {"rate": 100 * len(seen) / cost["seconds"]}


def row(name, run):
    if "seconds" not in run:
        return name, run["status"], *[""] * 5
    steps, sampled = run["steps"], run["sampled_steps"]
    if run["status"] == "violated":
        shown = f"a run of {len(run['witness']['trace']) - 1:,} steps"
    elif run["status"] == "unknown":
        shown = f"{run['proved_share']:.1%} of the starts"
        shown += f"; {steps:,} steps from all" if steps and "always" in TASKS[name.partition("-")[0]][1] else ""
    else:
        parts = "pieces" if run["method"] == "flow" else "cells"
        shown = f"{'all time' if steps is None else f'{steps} steps'}: {run['method']} of {run['size']:,} {parts}"
    costs = f"{run['seconds']:.1f}", f"{run['bytes'] / 2**20:,.0f}", f"{run['file'] / 2**10:,.0f}"
    return name, run["status"], shown, "" if sampled is None else str(sampled), *costs


def targets(policies, runs):
    if (run := runs.get("mountaincar-ppo", {})).get("status") == "proved":
        passes = run["seconds"] * isolated(forward_rate, policies / "mountaincar-ppo.zip")["rate"]
        gap = run["steps"] - run["sampled_steps"]
        yield (
            "MountainCar PPO",
            f"{passes / 1e6:.1f} million forward passes",
            "20 million",
            verdict(passes <= TARGET_PASSES),
        )
        yield "MountainCar PPO", f"{gap} steps past the sampled worst", "10", verdict(gap <= TARGET_STEPS)
    if "seconds" in (run := runs.get("cartpole-ppo", {})):
        met = run["status"] == "proved" and run["seconds"] <= 900 and run["bytes"] <= 8e9 and run["file"] <= 50e6
        measured = (
            f"{run['status']}: {run['seconds'] / 60:.1f} min, {run['bytes'] / 1e9:.2f} GB, {run['file'] / 1e6:.2f} MB"
        )
        yield "CartPole PPO for all time", measured, "15 min, 8 GB, a file of 50 MB", verdict(met)


def report(policies, runs):
    head = ("agent", "verdict", "what is shown", "sampled worst", "CPU s", "added MiB", "file KiB")
    rows = [row(name, run) for name, run in sorted(runs.items())]
    return f"{table(head, rows)}\n\n{table(TARGET_HEADINGS, list(targets(policies, runs)))}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policies", type=Path, help="the folder of the Zoo's zips")
    parser.add_argument("agents", nargs="*", metavar="AGENT", help="such as mountaincar-ppo; by default all")
    options, runs = parser.parse_args(), {}
    present = [path.stem for path in sorted(options.policies.glob("*.zip")) if path.stem.partition("-")[0] in TASKS]
    for name in options.agents or present:
        seconds = LONG_SECONDS if name == "cartpole-ppo" else SECONDS
        runs[name] = isolated(measure, options.policies / f"{name}.zip", seconds)
        print(*row(name, runs[name]), sep="; ", file=sys.stderr, flush=True)
    print(report(options.policies, runs))


if __name__ == "__main__":
    main()
