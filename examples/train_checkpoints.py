"""Train the STACHE paper's two agents with SB3, and save each at 0, 50 and 100% of its training.

python examples/train_checkpoints.py checkpoints
stache-verify explain checkpoints/taxi-dqn-100.zip --domain Taxi-v4 --state 0,1,2,1
stache-verify explain checkpoints/minigrid-ppo-100.zip --domain MiniGrid-Empty-Random-6x6-v0 --state 1,2,down,4,4
"""

import argparse
from pathlib import Path

import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback


def taxi_dqn(steps: int, seed: int) -> DQN:
    return DQN(
        "MlpPolicy",
        gym.make("Taxi-v4"),
        learning_rate=2e-3,
        gamma=0.9,
        batch_size=256,
        buffer_size=steps,
        learning_starts=steps // 20,
        train_freq=8,
        target_update_interval=1_000,
        exploration_final_eps=0.7,  # Q-learning is off-policy, and deliveries are rare without wide exploration
        seed=seed,
        device="cpu",
    )


def minigrid_ppo(steps: int, seed: int) -> PPO:
    return PPO(
        "MlpPolicy",
        ImgObsWrapper(gym.make("MiniGrid-Empty-Random-6x6-v0")),
        n_steps=int(min(2048, max(64, steps // 256 * 64))),  # so that even a short run learns in each half
        policy_kwargs={"normalize_images": False},  # the image holds small codes, not brightness
        seed=seed,
        device="cpu",
    )


class SaveHalfway(BaseCallback):
    """From inside one run, so that schedules go on as if nothing had happened."""

    def __init__(self, steps: int, path: Path) -> None:
        super().__init__()
        self.halfway, self.path = steps // 2, path

    def _on_step(self) -> bool:
        if self.num_timesteps == self.halfway:
            self.model.save(self.path)
        return True


def train(model: BaseAlgorithm, steps: int, stem: Path) -> None:
    start, halfway, end = (Path(f"{stem}-{percent}.zip") for percent in (0, 50, 100))
    model.save(start)
    model.learn(steps, SaveHalfway(steps, halfway))
    model.save(end)
    print(f"Saved {start}, {halfway} and {end}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the six zips go")
    parser.add_argument("--steps", type=int, default=100_000, help="for each agent (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.steps < 2:
        parser.error("--steps must be at least 2")
    options.folder.mkdir(parents=True, exist_ok=True)
    train(taxi_dqn(options.steps, options.seed), options.steps, options.folder / "taxi-dqn")
    train(minigrid_ppo(options.steps, options.seed), options.steps, options.folder / "minigrid-ppo")


if __name__ == "__main__":
    main()
