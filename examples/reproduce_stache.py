"""The robustness regions of the STACHE paper, proved, beside the sizes that it prints.

python examples/reproduce_stache.py FOLDER

FOLDER holds the paper's own policies, from github.com/aelashkin/STACHE at commit 40e2b39, named taxi-dqn-0.zip,
taxi-dqn-50.zip, taxi-dqn-100.zip and minigrid-symbolic-ppo.zip. It may instead hold the checkpoints that
`python examples/train_checkpoints.py FOLDER` trains. Those are other agents, so their regions differ.

Taxi reproduces. At 0, 50 and 100% of training, the state (0,0,0,2) has regions of 9, 3 and 3.
At 50 and 100%, (0,1,2,1) has 1 and 125.

MiniGrid does not. With the goal at (4,4) and facing down, the paper has regions of 16 at (1,2) and 2 at (2,1).
Its code edits observations into ones that the environment never emits: the object list is reordered, and a second
copy of the direction is left stale. On real observations both states lie in one region of 23.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from stache_verify import Domain, Factor, explain

# By state, the sizes that the paper prints at 0, 50 and 100% of training.
TAXI = {"0,0,0,2": (9, 3, 3), "0,1,2,1": (None, 1, 125)}
MINIGRID = {"1,2,down,4,4": 16, "2,1,down,4,4": 2}
PERCENTS = (0, 50, 100)
GOAL = ["goal_x", "goal_y"]


def symbolic_observation(state: dict[str, Any]) -> np.ndarray:
    """As the paper's wrapper emits it: the direction, 10 slots for objects, 32 for walls, and the mission."""
    facing = int(state["dir"])
    objects, walls = np.zeros((10, 5)), np.zeros((32, 2))
    objects[:2] = (10, 0, facing, state["y"], state["x"]), (8, 1, 0, state["goal_y"], state["goal_x"])
    walls[:20] = [(i, j) for j in (0, 5) for i in range(6)] + [(i, j) for i in (0, 5) for j in range(1, 5)]
    return np.concatenate(([facing], objects.ravel(), walls.ravel(), [8, 1]), dtype=np.float32)


def symbolic_domain() -> Domain:
    x, y, goal_x, goal_y = (Factor.numerical(name, 1, 4) for name in ("x", "y", *GOAL))
    return Domain(
        [x, y, Factor.categorical("dir", ["right", "down", "left", "up"]), goal_x, goal_y],
        symbolic_observation,
        actions=["left", "right", "forward", "pickup", "drop", "toggle", "done"],
        valid="not (x == goal_x and y == goal_y)",
        name="minigrid-symbolic",
    )


def row(policy: Path, domain: Any, state: str, printed: int | None, **options: Any) -> None:
    result = explain(policy, domain, state, region=True, attribution=False, **options)
    cells = (policy.name, state, result.action, result.radius, result.region.size, printed)
    print(line(*("-" if cell is None else cell for cell in cells)))


def line(*cells: Any) -> str:
    return "{:<27}{:<14}{:<9}{:>7}{:>8}{:>7}".format(*cells)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args(arguments).folder
    taxis = [folder / f"taxi-dqn-{percent}.zip" for percent in PERCENTS]
    if missing := [path.name for path in taxis if not path.is_file()]:
        parser.error(f"{folder} lacks {', '.join(missing)}. Make them with examples/train_checkpoints.py.")

    print(line("policy", "state", "action", "radius", "region", "paper"))
    for state, sizes in TAXI.items():
        for policy, printed in zip(taxis, sizes, strict=True):
            row(policy, "Taxi-v4", state, printed)
    minigrids = {folder / f"minigrid-ppo-{percent}.zip": "MiniGrid-Empty-Random-6x6-v0" for percent in PERCENTS}
    for policy, domain in {folder / "minigrid-symbolic-ppo.zip": symbolic_domain(), **minigrids}.items():
        for state, printed in MINIGRID.items():
            if policy.is_file():
                row(policy, domain, state, printed if isinstance(domain, Domain) else None, freeze=GOAL)


if __name__ == "__main__":
    main()
