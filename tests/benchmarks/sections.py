"""The sections of the benchmark. Each returns plain data, which `tables` and `plot` draw."""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from tests.benchmarks import measures
from tests.benchmarks.cases import Absent, Sphere, Untrained, random_states, visited_states
from tests.benchmarks.harness import isolated, typical
from tests.benchmarks.peers import SOLVERS

ROOT = Path(__file__).resolve().parents[2]
LISTED_BALL = 300_000  # states: past it, bare forward passes are extrapolated from their rate
SWEEP_SECONDS = 5
HARD_PASSES = 20_000_000
_Z3_SECONDS = 5

_CARTPOLE_DQN = "cartpole-dqn.zip", "cartpole-fine"
_CARTPOLE_PPO = "cartpole-ppo.zip", "cartpole-fine"
_LANDER_DQN = "lunarlander-dqn.zip", "lunarlander-fine"
_LANDER_PPO = "lunarlander-ppo.zip", "lunarlander-fine"

# By name: the policy and its grid, the state, and the options of `explain`.
_NAMED = {
    "region": (("cartpole-dqn.zip", "cartpole"), "0,0,0.1,1", {"engine": "bfs", "region": True}),
    "warehouse": (("rules.py:warehouse", "warehouse"), "9,9,8,8,9,9,wed,road,plus", {}),
    "lunarlander-ppo": (_LANDER_PPO, "-0.064,1.04,-0.194,0.158,0.38,0.584,up,up", {}),
    "lunarlander-dqn": (_LANDER_DQN, "0.552,0.48,0.69,-0.046,0,-0.204,up,up", {}),
    "cartpole-ppo": (_CARTPOLE_PPO, "-0.095,0.045,0.0712,1.89", {}),
    "cartpole-dqn": (_CARTPOLE_DQN, "-1.435,0.67,-0.0652,-1.07", {}),
}

# How many visited states, and how many random ones.
_PEER_POLICIES = ((("mountaincar-dqn.zip", "mountaincar"), 2, 1), (_CARTPOLE_DQN, 2, 3), (_LANDER_DQN, 2, 5))
_PEER_SHAPES = (4, 128), (8, 32), (8, 64), (16, 32), (32, 32), (32, 64), (64, 64)  # factors and width
_PEER_NETWORKS = [(Untrained(*shape), 4) for shape in _PEER_SHAPES]


def targets(folders, quick):
    repeats, named = 1 if quick else 3, {}
    cases = {name: (folders.stored(*files), state, options) for name, (files, state, options) in _NAMED.items()}
    with tempfile.TemporaryDirectory() as folder:
        for name, (source, state, options) in cases.items():
            path = Path(folder, f"{name}.json")
            named[name] = {"explain": typical(repeats, measures.ours, source, state, 60, save=path, **options)}
            if path.exists():
                named[name]["check"] = typical(repeats, measures.checking, source, path, 60)
            if name in ("region", "lunarlander-ppo"):
                named[name]["forward"] = isolated(measures.forward_rate, source)
    source, state, _ = cases["region"]
    named["region"]["paper"] = isolated(measures.paper_loop, source, state, 2_000 if quick else 50_000, 60, region=True)
    named["warehouse"]["bfs"] = typical(repeats, measures.ours, *cases["warehouse"][:2], 60, engine="bfs")
    defaults = {"region": None, "cross_check": True, "attribution": True}
    named["lunarlander-ppo"]["default"] = isolated(measures.ours, *cases["lunarlander-ppo"][:2], 60, **defaults)
    spheres = {
        engine: [
            isolated(measures.ours, Sphere(size), Sphere.CENTRE, 120, engine=engine, region=True)
            for size in ((10**4, 10**5) if quick else (10**6, 10**7))
        ]
        for engine in ("bfs", "smt")
    }
    return {"named": named, "spheres": spheres}


def hard(folders, quick):
    source = folders.stored(*_LANDER_DQN)
    forward, passes = isolated(measures.forward_rate, source), HARD_PASSES // (20 if quick else 1)
    limit = passes / forward["rate"]
    runs = [isolated(measures.ours, source, state, limit) for state in random_states(source, 3 if quick else 20)]
    return {"forward": forward, "passes": passes, "limit": limit, "runs": runs}


def sweeps(folders, quick):
    limit, count = (1, 1) if quick else (SWEEP_SECONDS, 6)

    def row(sweep, source, seeds, **labels):
        runs = [isolated(measures.ours, source, state, limit) for state in seeds]
        return {"sweep": sweep, "policy": source.name, "runs": runs, "states": "random", **labels}

    rows = []
    for files in (_CARTPOLE_PPO, _CARTPOLE_DQN, _LANDER_PPO, _LANDER_DQN):
        try:
            source = folders.stored(*files)
            rows.append(row("ball", source, random_states(source, count)))
            rows.append(row("ball", source, visited_states(source, 2 * count), states="visited"))
        except Absent as absent:
            _notice(f"sweeps: a part is skipped: {absent}")
    for sweep, sources in (
        ("factors", [Untrained(factors, 64) for factors in (4, 8, 16, 32, 64)]),
        ("width", [Untrained(8, width) for width in (16, 64, 256, 512)]),
    ):
        rows += [row(sweep, s, random_states(s, min(count, 4)), size=getattr(s, sweep)) for s in sources]
    return {"limit": limit, "rows": rows}


def peers(folders, quick):
    limit, rows = 1 if quick else 60, []
    solvers = [name for name in ("MILP", "Marabou", "Z3") if find_spec(SOLVERS[name][1].partition(".")[0])]
    for missing in SOLVERS.keys() - solvers:
        _notice(f"peers: {missing} is skipped: {SOLVERS[missing][1]} is not installed")
    for source, states in _peer_cases(folders, quick):
        forward = isolated(measures.forward_rate, source)
        for number, (kind, state) in enumerate(states):
            row = {"policy": source.name, "states": kind, "state": state, "rate": forward["rate"]}
            row |= _black_boxes_and_ours(source, state, forward["batch"], limit)
            # Timeouts are most of the run. So past a trained policy's first state, a solver is stopped once it cannot
            # be the best, and Z3, by far the slowest, after a few seconds.
            allowed, in_full = limit, number == 0 and not isinstance(source, Untrained)
            for name in solvers:
                allowed = min(allowed, _Z3_SECONDS) if name == "Z3" and not in_full else allowed
                row[name] = isolated(measures.peer, name, source, state, allowed) | {"limit": allowed}
                if not in_full and "seconds" in row[name]:
                    allowed = min(allowed, max(2, row[name]["seconds"]))
            rows.append(row)
            _notice(f"peers: {source.name}, {kind} state {state[:60]}")
    return {"limit": limit, "rows": rows}


def _peer_cases(folders, quick):
    """The first states of each seeded list."""
    for files, visited, random in _PEER_POLICIES:
        try:
            source = folders.stored(*files)
            states = [("visited", state) for state in visited_states(source, 1 if quick else visited)]
            yield source, [*states, *(("random", state) for state in random_states(source, 1 if quick else random))]
        except Absent as absent:
            _notice(f"peers: a part is skipped: {absent}")
    for source, random in _PEER_NETWORKS:
        yield source, [("random", state) for state in random_states(source, 1 if quick else random)]


def _black_boxes_and_ours(source, state, batch, limit):
    row = {"ours": (ours := isolated(measures.ours, source, state, limit))}
    row["paper"] = isolated(measures.paper_loop, source, state, 5_000, 60)
    if ours["status"] == "proved":
        row["no Z3"] = isolated(measures.ours, source, state, limit, solver=False)
    if ours.get("radius") and ours["ball"] <= LISTED_BALL:
        row["forward"] = isolated(measures.forward_ball, source, state, ours["radius"], batch, 60)
    return row


def closed_loop(folders, quick):
    return _printed_by("closed_loop", *(["chain"] if quick else []))


def plants(folders, quick):
    if not (folders.policies / "mountaincar-ppo.zip").is_file():
        raise Absent(f"there is no {folders.policies / 'mountaincar-ppo.zip'}; give --policies")
    return _printed_by("plants", str(folders.policies.resolve()), *(["mountaincar-ppo"] if quick else []))


def regions(folders, quick):
    folders.stored(*_CARTPOLE_PPO)
    places = (str(folder.resolve()) for folder in (folders.policies, folders.domains))
    return _printed_by("regions", *places, *(["cartpole-ppo"] if quick else []))


def cores(folders, quick):
    return speed(folders, quick, "two_cores")


def commands(folders, quick):
    folders.stored("cartpole-trpo.zip", "cartpole")
    return _printed_by("commands", str(folders.policies.resolve().parent), *(["explain small"] if quick else []))


def why(folders, quick):
    return _printed_by("why", *(["4", "8"] if quick else []))


def audit(folders, quick):
    for policy in ("cartpole-dqn.zip", "cartpole-ppo.zip"):
        if not (folders.policies / policy).is_file():
            raise Absent(f"there is no {folders.policies / policy}; give --policies")
    return _printed_by("audit", str(folders.policies.resolve()), *(["whole"] if quick else []))


def speed(folders, quick, *parts):
    if not (folders.policies.parent / "acasxu").is_dir():
        raise Absent(f"there is no acasxu beside {folders.policies}; give --policies")
    return _printed_by("speed", str(folders.policies.resolve().parent), *(parts or ["far_state"] * quick))


def _printed_by(script, *arguments):
    command = [sys.executable, "-m", f"tests.benchmarks.{script}", *arguments]
    run = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=3600)
    failure = f"\n**The run ended with exit status {run.returncode}.**" if run.returncode else ""
    return {"text": run.stdout + failure}


def _notice(text):
    print(text, file=sys.stderr, flush=True)


# The longest first, so that two at a time end together.
SECTIONS = {
    section.__name__: section
    for section in (peers, plants, speed, regions, hard, sweeps, targets, closed_loop, why, commands, cores, audit)
}
BOTH_CORES = ("cores", "audit")  # these are timed by the wall clock, so they run alone
