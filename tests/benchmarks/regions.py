"""How fast a region's bracket closes on the fine grids. Run as python -m tests.benchmarks.regions POLICIES DOMAINS."""

import sys
from pathlib import Path

from tests.benchmarks import measures
from tests.benchmarks.cases import Folders
from tests.benchmarks.harness import isolated
from tests.benchmarks.markdown import TARGET_HEADINGS, table, verdict

SECONDS = (3, 10, 40)
TARGET_GAP, TARGET_PASSES = 0.02, 20_000_000
DQN_GAP, DQN_SECONDS = 0.15, 40
_UNREACHED_GAP = 1e-6

_CARTPOLE, _LANDER = ("cartpole-fine", "0,0,0.1,1"), ("lunarlander-fine", "-0.064,1.04,-0.194,0.158,0.38,0.584,up,up")
AGENTS = {f"cartpole-{name}": _CARTPOLE for name in ("ppo", "trpo", "dqn")}
AGENTS |= {f"lunarlander-{name}": _LANDER for name in ("ppo", "dqn")}


def row(folders, agent):
    grid, state = AGENTS[agent]
    source = folders.stored(f"{agent}.zip", grid)
    runs = [isolated(measures.ours, source, state, limit, region=None, gap=_UNREACHED_GAP) for limit in SECONDS]
    most = min(run["region"]["size_at_most"] for run in runs if run.get("region"))
    return agent, f"{most:.1e}", *map(_gap, runs)


def _gap(run):
    if not (region := run.get("region")):
        return run["status"]
    return f"{1 - region['size'] / region['size_at_most']:.2%} in {run['seconds']:.1f} s"


def target(folders):
    source = folders.stored("cartpole-ppo.zip", _CARTPOLE[0])
    run = isolated(measures.ours, source, _CARTPOLE[1], 60, region=None, gap=TARGET_GAP)
    passes = run["seconds"] * isolated(measures.forward_rate, source)["rate"]
    met = verdict(run["status"] == "proved" and passes <= TARGET_PASSES)
    return "cartpole-ppo to a gap of 2%", f"{_gap(run)}: {passes / 1e6:.1f} million forward passes", "20 million", met


def dqn_target(folders):
    source = folders.stored("cartpole-dqn.zip", _CARTPOLE[0])
    run = isolated(measures.ours, source, _CARTPOLE[1], DQN_SECONDS, region=None, gap=_UNREACHED_GAP)
    met = (region := run.get("region")) and region["size"] >= (1 - DQN_GAP) * region["size_at_most"]
    return f"cartpole-dqn with `--time {DQN_SECONDS}`", _gap(run), f"a gap of {DQN_GAP:.0%}", verdict(met)


if __name__ == "__main__":
    folders = Folders(*map(Path, sys.argv[1:3]))
    head = "agent", "states, at most", *(f"gap with `--time {limit}`" for limit in SECONDS)
    print(table(head, [row(folders, agent) for agent in sys.argv[3:] or AGENTS]), end="\n\n")
    print(table(TARGET_HEADINGS, [target(folders), *([] if sys.argv[3:] else [dqn_target(folders)])]))
