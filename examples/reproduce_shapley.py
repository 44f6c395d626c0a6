"""Counterfactual Shapley Values on the six environments of the paper that defines them.

python examples/reproduce_shapley.py [--pendulum POLICY] [--minesweeper-size 3]

This trains a Pendulum DQN, unless given --pendulum. It needs about 2.6 GB for Minesweeper's 1,482,751 boards,
unless given --minesweeper-size 3.

The paper trains an agent for each coalition of factors, and gives no learner or settings. This solves the same merged
tasks exactly (`resolve`). The paper's formula for ACD divides by the number of actions, and its tables by one less;
we follow the tables. Most of its printed numbers do not come out:

- GridWorld-1: 13 of 72 cells match. The table implies values of 6.4, 8.5 and 11.0 for interchangeable rows whose exact
  value is 9. Given those, 64 cells follow, and 8 stem from two misprints.
- GridWorld-2: 8 of 48 match. No coalition values can produce the table's vectors.
- Taxi: 7 of its 12 vectors sum below zero, though each must sum to the best action's lead.
- FrozenLake: only the sum matches. It prints 0.93 and 0.12 where the exact values are 3.5 and -2.5.
- Minesweeper: the boards appear only in a figure, and the vectors sum to -3 and -9 where the stated rewards give
  0 and -20.
- Pendulum: no network is given, and the state appears both as (-0.707, -0.707, 1), which we take, and as
  (-0.707, 0.707, 3).
"""

import argparse
from typing import Any

from stache_verify import attribute, load_domain

PENDULUM_STATE = "-0.707,-0.707,1"


def row(label: str, result: Any) -> None:
    values = "  ".join(f"{name} {value:+7.3f}" for name, value in result.values.items())
    print(f"  {label:<34}{values}   sum {sum(result.values.values()):+7.3f}")


def grid_world(name: str, states: list[str]) -> None:
    print(f"{name}, on V")
    domain = load_domain(name)
    for state in states:
        given = {"domain": domain, "state": state, "source": "resolve", "on": "v", "baseline": "zero"}
        best = attribute(**given, measure="vanilla")
        row(f"({state}) Vanilla {best.action}", best)
        for rival in ("right", "up", "down", "left"):
            if rival != best.action:
                row(f"({state}) CD over {rival}", attribute(**given, measure="cd", against=rival))
        row(f"({state}) ACD", attribute(**given))


def frozen_lake() -> None:
    print("FrozenLake, on V")
    game = {"measure": "cd", "action": "down", "against": "up", "on": "v", "baseline": "zero"}
    row("(0,2) CD down over up", attribute(None, "FrozenLake-Paper", "0,2", source="resolve", **game))


def taxi() -> None:
    print("Taxi, on Q")
    for state in ("0,4,4,1", "0,0,0,1"):
        result = attribute(None, "Taxi-v4", state, source="resolve", baseline="zero")
        row(f"({state}) ACD {result.action}", result)


def minesweeper(size: int) -> None:
    """A board of our own: mines at (0,0) and the last square, and all else open but the safe square above that."""
    print(f"Minesweeper {size} by {size}, on Q")
    last = size - 1
    mines, safe, mined = [(0, 0), (last, last)], f"r{last - 1}c{last}", f"r{last}c{last}"
    board: dict[str, Any] = {
        f"r{r}c{c}": sum(max(abs(r - y), abs(c - x)) == 1 for y, x in mines) for r in range(size) for c in range(size)
    }
    board |= dict.fromkeys(("r0c0", safe, mined), "unopened")
    given = {"env_args": {"size": size}, "groups": {"safe": safe, "mined": mined, "others": "*"}, "baseline": "zero"}
    result = attribute(None, "Minesweeper", board, source="resolve", **given)
    row(f"ACD {result.action}", result)


def pendulum(policy: Any) -> None:
    print("Pendulum, on Q, interventional")
    result = attribute(policy, "Pendulum-v1", PENDULUM_STATE, background="visited", baseline="zero")
    row(f"ACD {result.action}", result)


def pendulum_dqn(steps: int) -> Any:
    from stable_baselines3 import DQN

    env = load_domain("Pendulum-v1").make_env()
    settings = {"learning_rate": 1e-3, "batch_size": 128, "target_update_interval": 250, "exploration_fraction": 0.3}
    return DQN("MlpPolicy", env, gamma=0.99, seed=0, device="cpu", **settings).learn(steps)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pendulum", metavar="POLICY", help="a policy over the 11 torques (default: train a DQN)")
    parser.add_argument("--steps", type=int, default=40_000, help="for that DQN (default: %(default)s)")
    parser.add_argument("--minesweeper-size", type=int, choices=(3, 4), default=4, help="3 is much quicker")
    options = parser.parse_args(arguments)
    grid_world("GridWorld-1", [f"{r},{c}" for c in range(3) for r in range(3)])
    grid_world("GridWorld-2", ["1,0", "1,1", "1,2", "1,3", "0,2", "2,2"])
    frozen_lake()
    taxi()
    minesweeper(options.minesweeper_size)
    pendulum(options.pendulum or pendulum_dqn(options.steps))


if __name__ == "__main__":
    main()
