"""Train the Taxi network that `stache-verify demo` explains: `python scripts/train_demo.py [OUTPUT.zip]`."""

import copy
import re
import sys
import zipfile
from io import BytesIO
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN

OUTPUT = Path(__file__).parent.parent / "stache_verify" / "data" / "taxi-dqn.zip"
SEED = 0
ROUNDS, STEPS_PER_ROUND = 20, 10_000
# The schedules are pickled with the path of their source file; `DQN.load` rebuilds them.
SCHEDULES = ["lr_schedule", "exploration_schedule"]


def deliveries(model: DQN) -> tuple[int, int]:
    """From how many starting states the greedy policy delivers the passenger, and how many there are."""
    taxi = gym.make("Taxi-v4").unwrapped
    actions, _ = model.predict(np.arange(500), deterministic=True)
    starts = np.flatnonzero(taxi.initial_state_distrib)
    delivered = 0
    for state in starts:
        for _ in range(50):
            ((_, state, _, done),) = taxi.P[state][actions[state]]
            if done:
                delivered += 1
                break
    return delivered, len(starts)


def train() -> DQN:
    """Q-learning is off-policy, so it can explore widely throughout. The best round's network is kept."""
    model = DQN(
        "MlpPolicy",
        gym.make("Taxi-v4"),
        policy_kwargs={"net_arch": [32, 32]},
        learning_rate=2e-3,
        gamma=0.9,
        batch_size=256,
        buffer_size=ROUNDS * STEPS_PER_ROUND,
        learning_starts=5_000,
        train_freq=8,
        target_update_interval=1_000,
        exploration_initial_eps=0.7,
        exploration_final_eps=0.7,
        seed=SEED,
        device="cpu",
    )
    best, weights = -1, {}
    for _ in range(ROUNDS):
        model.learn(STEPS_PER_ROUND, reset_num_timesteps=False)
        delivered, starts = deliveries(model)
        print(f"{model.num_timesteps:>7,} steps: delivers from {delivered} of {starts} starts", flush=True)
        if delivered > best:
            best, weights = delivered, copy.deepcopy(model.policy.state_dict())
        if delivered == starts:
            break
    model.policy.load_state_dict(weights)
    return model


def save(model: DQN, path: Path) -> None:
    """An ordinary SB3 zip, less the optimizer's state and whatever describes this machine."""
    model.policy.optimizer.state.clear()
    saved = BytesIO()
    model.save(saved, exclude=[*SCHEDULES, "start_time", "ep_info_buffer", "ep_success_buffer"])
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name == "data":
                content = without_addresses(content)
            if name != "system_info.txt":
                target.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def without_addresses(data: bytes) -> bytes:
    """SB3 prints each class's methods, with their memory addresses, beside its pickle."""
    return re.sub(rb" at 0x[0-9a-fA-F]+", b"", data)


if __name__ == "__main__":
    torch.set_num_threads(1)
    save(train(), Path(sys.argv[1]) if len(sys.argv) > 1 else OUTPUT)
