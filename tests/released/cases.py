"""The policies and commands whose results a release has fixed. The folder named after it holds what it gave."""

import io
from importlib import resources
from pathlib import Path

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

TAXI = str(resources.files("stache_verify") / "data/taxi-dqn.zip")
EXAMPLES = Path(__file__).resolve().parents[2] / "certificates/examples/policies.py"
VALVE, CAUTIOUS, LAKE = (f"{EXAMPLES}:{name}" for name in ("valve", "cautious_valve", "lake"))

TANK = 'actions = ["hold", "open"]\n' + "".join(
    f'[[factor]]\nname = "{name}"\ntype = "numerical"\nlow = 0\nhigh = 1\nstep = 0.05\n' for name in ("level", "inflow")
)
RULES = """
[[property]]
name = "opens when full"
when = "level > 0.9"
always = "action == 'open'"
[[property]]
name = "never opens"
always = "action == 'hold'"
"""
FILES = {"tank.toml": TANK, "rules.toml": RULES}

COMMANDS = {
    "explain": ["explain", TAXI, "--domain", "Taxi-v4", "--state", "0,1,2,1", "--no-attribution", "-o", "made.json"],
    "check": ["check", str(EXAMPLES.with_name("prove-valid.json")), "--policy", VALVE],
    "attribute": ["attribute", VALVE, "--domain", "tank.toml", "--state", "0.5,0.5"],
    "prove": ["prove", VALVE, "--domain", "tank.toml", "--spec", "rules.toml"],
    "tube": ["tube", TAXI, "--domain", "Taxi-v4", "--state", "0,1,2,1", "--steps", "2", "--no-region"],
    "audit": ["audit", VALVE, "--domain", "tank.toml"],
    "diff": ["diff", VALVE, CAUTIOUS, "--domain", "tank.toml"],
}
RESUMED = ["explain", TAXI, "--domain", "Taxi-v4", "--state", "0,1,2,1", "--region", "--checkpoint", "work"]


def counted(*shape):
    return (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7 - 3) / 4


def module(*layers):
    made = nn.Sequential(*layers).eval()
    with torch.no_grad():
        for weight in made.parameters():
            weight.copy_(torch.from_numpy(counted(*weight.shape)))
    return made


def onnx_file(folder):
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 2]) for name in "xy"]
    weights = [numpy_helper.from_array(counted(2, 2), "w")]
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", ports[:1], ports[1:], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    return folder / "net.onnx"


def table_file(folder):
    saved = io.BytesIO()
    np.save(saved, counted(16, 4))
    (folder / "q.npy").write_bytes(saved.getvalue())
    return folder / "q.npy"


def policies(folder):
    """By name: the source, and the options of `load_policy`."""
    return {
        "SB3 zip": (TAXI, {}),
        "SB3 zip with a mask": (TAXI, {"mask": LAKE}),
        "function": (LAKE, {}),
        "table": (table_file(folder), {}),
        "ONNX": (onnx_file(folder), {}),
        "ReLU module": (module(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 2)), {}),
        "LeakyReLU module": (module(nn.Linear(2, 3), nn.LeakyReLU(0.2), nn.Linear(3, 2)), {}),
        "LayerNorm module": (module(nn.Linear(2, 3), nn.LayerNorm(3), nn.Tanh(), nn.Linear(3, 2)), {}),
    }
