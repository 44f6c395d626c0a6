"""Adds the examples that certificates/examples lacks. One that exists belongs to a release and is never rewritten.

Run it from the repository's root.
"""

import json
from pathlib import Path

import stache_verify
from stache_verify import Domain, Factor

FOLDER = Path("certificates/examples")
TAXI = "stache_verify/data/taxi-dqn.zip"
NETWORK, CAUTIOUS, LAKE = (f"{FOLDER.as_posix()}/policies.py:{name}" for name in ("valve", "cautious_valve", "lake"))
TANK = Domain(
    [Factor.numerical(name, 0, 1, 0.001) for name in ("level", "inflow")], actions=["hold", "open"], name="tank"
)

OPENS = {"name": "opens when full", "when": "level > 0.9", "always": "action == 'open'"}
LAKE_PROPERTIES = [
    {"name": "never falls in", "always": "not hole", "over": "reachable"},
    {"name": "arrives", "eventually": "goal"},
    {"name": "arrives sometimes", "eventually": "goal", "at_least": 0.01},
]
EXAMPLES = {
    "explain-queried.json": ([TAXI], lambda: stache_verify.explain(TAXI, "Taxi-v4", "0,1,2,1")),
    "explain-bounded.json": ([NETWORK], lambda: stache_verify.explain(NETWORK, TANK, "0.3,0.2", region=False)),
    "explain-partial.json": ([NETWORK], lambda: stache_verify.explain(NETWORK, TANK, "0.3,0.2", max_queries=500)),
    "prove-valid.json": ([NETWORK], lambda: stache_verify.prove(NETWORK, TANK, [OPENS | {"noise": 2}])),
    "prove-reals.json": ([NETWORK], lambda: stache_verify.prove(NETWORK, TANK, [OPENS | {"over": "reals"}])),
    "prove-closed-loop.json": ([LAKE], lambda: stache_verify.prove(LAKE, "FrozenLake-v1", LAKE_PROPERTIES)),
    "diff.json": ([NETWORK, CAUTIOUS], lambda: stache_verify.diff(NETWORK, CAUTIOUS, TANK, when="level > 0.9")),
}
EXAMPLES |= {f"version-2-{name}": example for name, example in EXAMPLES.items()}  # the others are of version 1
EXAMPLES["version-2-prove-tolerance.json"] = (
    [NETWORK],
    lambda: stache_verify.prove(NETWORK, TANK, [OPENS | {"over": "reals", "tolerance": {"level": 0.01}}]),
)

if __name__ == "__main__":
    for name, (_, make) in EXAMPLES.items():
        if not (FOLDER / name).exists():
            make().save_certificate(FOLDER / name)
    lines = (f"  {json.dumps(name)}: {json.dumps(policies)}" for name, (policies, _) in EXAMPLES.items())
    (FOLDER / "policies.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
