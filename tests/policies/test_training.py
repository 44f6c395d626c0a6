import runpy
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN

from stache_verify.policies.load import load_policy
from stache_verify.space.observation import ObservationSpec

ROOT = Path(__file__).parents[2]


def test_the_example_saves_three_different_checkpoints_of_each_agent(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "train_checkpoints.py"))["main"]([str(tmp_path), "--steps", "160"])
    specs = {
        "taxi-dqn": ObservationSpec("index", count=500),
        "minigrid-ppo": ObservationSpec("array", (7, 7, 3), "uint8"),
    }
    for stem, spec in specs.items():
        policies = [load_policy(tmp_path / f"{stem}-{percent}.zip") for percent in (0, 50, 100)]
        assert len({policy.sha256 for policy in policies}) == 3
        assert all(policy.accepts(spec) for policy in policies)


def test_the_demo_script_saves_an_ordinary_zip_without_host_details(tmp_path):
    model = DQN("MlpPolicy", gym.make("Taxi-v4"), buffer_size=8, seed=0)
    runpy.run_path(str(ROOT / "scripts" / "train_demo.py"))["save"](model, tmp_path / "demo.zip")
    with zipfile.ZipFile(tmp_path / "demo.zip") as archive:
        assert "system_info.txt" not in archive.namelist() and b'_schedule":' not in archive.read("data")
    theirs, _ = DQN.load(tmp_path / "demo.zip").predict(np.arange(500), deterministic=True)
    assert np.array_equal(load_policy(tmp_path / "demo.zip").evaluate(np.arange(500)).actions, theirs)
