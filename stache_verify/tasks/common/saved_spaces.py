"""What a policy's file shows of its observations and actions, as Gymnasium spaces. No pickle is run."""

import base64
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from stache_verify.policies.formats.archive import Archive, is_zip
from stache_verify.policies.formats.gym_spaces import Declared, declared_space
from stache_verify.policies.formats.onnx.model import OnnxPolicy
from stache_verify.policies.formats.ports import Port
from stache_verify.policies.load import load_policy, suffix_of
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.space.observation import ObservationSpec
from stache_verify.tables import safe_pickle


@dataclass(frozen=True)
class Saved:
    observations: Any
    actions: Any  # None if the file does not show them
    takes: str  # its input, in words
    accepts: Callable[[ObservationSpec], bool]
    outputs: int | None = None  # the output size of an ONNX model, whose spaces are guessed; None for an SB3 zip


def saved_spaces(path: Path, output: str | int | None) -> Saved:
    if suffix_of(path) == ".onnx" and isinstance(policy := load_policy(path, output=output), OnnxPolicy):
        return _of_onnx(policy)
    content = files.read_unzipped(path, "policy file", limits.POLICY_BYTES)
    archive = Archive(content, str(path)) if is_zip(content) or path.suffix.lower() == ".zip" else None
    if archive is None or "data" not in archive:
        raise InputError(
            f"{path} is not an SB3 zip or an ONNX file, so it does not hold its spaces. "
            "Give the environment's id instead."
        )
    try:
        data = json.loads(archive.read("data"))
        observations, actions = (
            declared_space(safe_pickle.unpickle(base64.b64decode(data[f"{what}_space"][":serialized:"])), what)
            for what in ("observation", "action")
        )
        return Saved(_space(observations), _space(actions), str(observations), observations.accepts)
    except InputError:
        raise
    except (*safe_pickle.MALFORMED, AssertionError):  # Gymnasium rejects a malformed space with `assert`
        raise archive.damaged("its spaces cannot be read") from None


def _space(declared: Declared) -> Any:
    if declared.kind == "Dict":
        return spaces.Dict([(key, _space(part)) for key, part in declared.parts])
    if declared.kind == "Discrete":
        return spaces.Discrete(declared.sizes[0])
    if declared.image or math.prod(declared.shape) > limits.FACTORS:
        raise _too_large(str(declared))
    if declared.kind == "MultiDiscrete":
        return spaces.MultiDiscrete(np.reshape(declared.sizes, declared.shape))
    if declared.bounds is None:
        return spaces.MultiBinary(declared.shape)
    low, high = (bound.astype(declared.dtype) for bound in declared.bounds)
    return spaces.Box(low, high, dtype=np.dtype(declared.dtype).type)


def _of_onnx(policy: OnnxPolicy) -> Saved:
    if len(policy.ports) > 1:
        shapes = {port.name: _own_shape(port) for port in policy.ports}
        observations: Any = spaces.Dict([(name, _unbounded(shape)) for name, shape in shapes.items()])
        spec = ObservationSpec("dict", parts=tuple((name, ObservationSpec("array", s)) for name, s in shapes.items()))
        example: Any = {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}
    elif policy.one_hot:
        observations, spec = spaces.Discrete(policy.one_hot[0]), ObservationSpec("index", count=policy.one_hot[0])
        example = np.zeros(1, np.int64)
    else:
        shape = _own_shape(policy.ports[0])
        observations, spec, example = _unbounded(shape), ObservationSpec("array", shape), np.zeros((1, *shape))
    layout = policy.fit(spec)
    if layout is None:
        raise PolicyError(f"The policy takes {policy.takes}, which says too little. Give the environment's id instead.")
    answer = policy.answers(layout, example)
    return Saved(observations, _guessed_actions(policy, answer), str(policy.takes), policy.accepts, answer.size)


def _own_shape(port: Port) -> tuple[int, ...]:
    """The shape of one observation: without the batch axis, and without axes of length 1 around a vector."""
    shape = port.shape[1:] or port.shape
    if None in port.shape[1:]:
        raise PolicyError(f"The policy takes {port}, of no fixed size. Give the environment's id instead.")
    sizes = tuple(size or 1 for size in shape)
    return sizes if sum(size > 1 for size in sizes) > 1 else (math.prod(sizes),)


def _unbounded(shape: tuple[int, ...]) -> Any:
    if math.prod(shape) > limits.OBSERVATION_ENTRIES:
        raise _too_large(f"an array of shape {shape}")
    return spaces.Box(-np.inf, np.inf, shape)


def _guessed_actions(policy: OnnxPolicy, answer: Any) -> Any:
    """Guess the action space. Several floats are scores, unless the output's name or last layers suggest controls."""
    network = policy.network
    if answer.dtype.kind != "f":
        return spaces.Discrete(network.width) if answer.size == 1 and network is not None else None
    limited = False
    if network is not None and not network.softmax:
        steps = [node.operation for node in network.nodes[1:]]
        while steps and getattr(steps[-1], "fan_in", 0) == 1:  # skip final steps that only rescale each output
            steps.pop()
        limited = bool(steps) and getattr(steps[-1], "name", "") in ("tanh", "clip")
    if answer.size == 1 or limited or policy.only_means or "continuous" in policy.output:
        return spaces.Box(-np.inf, np.inf, (answer.size,))
    return spaces.Discrete(answer.size)


def _too_large(takes: str) -> PolicyError:
    return PolicyError(
        f"The policy takes {takes}, which a domain file cannot describe. Pass a built-in's id as --domain, or "
        "write a Python Domain with an encoder."
    )
