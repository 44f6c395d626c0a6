"""An SB3 zip, read without SB3's `load`, which would run every pickle in it."""

import base64
import json
from typing import Any

from stache_verify.kernel.arrays import Floats
from stache_verify.policies.formats.archive import Archive, is_zip, too_large
from stache_verify.policies.formats.gym_spaces import declared_space
from stache_verify.policies.formats.sb3.endings import ending_of
from stache_verify.policies.formats.sb3.rebuilt import RebuiltPolicy
from stache_verify.policies.formats.sb3.weights import (
    ACTIVATIONS,
    EXTRACTORS,
    FAMILIES,
    WAY_ROUND,
    WITH_ACTOR,
    WITH_CRITIC,
    Weights,
)
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, PolicyError
from stache_verify.tables import safe_pickle
from stache_verify.tables.torch_weights import read_old_format, saved_tensors

_CLIP_MEAN = 2.0  # the default `clip_mean` of SAC and TQC


def load_zip(archive: Archive) -> RebuiltPolicy:
    try:
        data = safe_pickle.mapping(json.loads(archive.read("data")))
        policy_class = safe_pickle.name_of(_field(data, "policy_class"))
        family = _family(policy_class)
        actions = declared_space(_field(data, "action_space"), "action")
        space = declared_space(_field(data, "observation_space"), "observation")
        options = safe_pickle.mapping(_field(data, "policy_kwargs") or {})
        activation = _activation(options, family)
        squashes = _squashes(policy_class, options, bool(data.get("use_sde")))
        clip_mean = float(safe_pickle.array(options.get("clip_mean", _CLIP_MEAN)).item())
    except InputError:
        raise
    except safe_pickle.MALFORMED:
        raise archive.damaged("its description of the policy cannot be read") from None
    weights = Weights(_tensors(archive), activation, space)
    if weights.clips_mean(family) and not clip_mean > 0:
        raise archive.damaged("its weights show a clip of the mean, and its settings none")
    ending = ending_of(actions, family, squashes=squashes, clip_mean=clip_mean if weights.clips_mean(family) else 0.0)
    normalize_images = bool(options.get("normalize_images", True))
    policy = RebuiltPolicy(_algorithm(data, family), family, weights, actions, ending, normalize_images)
    off_policy = "DQN" in family or family in WITH_ACTOR
    policy.guess_vecnormalize(off_policy=off_policy, kept_original=data.get("_last_original_obs") is not None)
    return policy


def _field(data: dict[str, Any], key: str) -> Any:
    """An entry of the zip's JSON. One that SB3 pickled is read as `safe_pickle` records, which runs no code."""
    value = data.get(key)
    if isinstance(value, dict) and ":serialized:" in value:
        return safe_pickle.unpickle(base64.b64decode(value[":serialized:"]))
    return value


def _family(policy_class: str) -> str:
    if policy_class.startswith("sbx."):
        raise PolicyError(
            "The policy is from SBX (Stable Baselines Jax), whose networks are Jax code with pickled weights. "
            "Load it in a Python file with `def act(obs): return model.predict(obs, deterministic=True)[0]` "
            "and give file.py:act."
        )
    if policy_class not in FAMILIES:
        raise PolicyError(f"The policy's class is {policy_class}, whose code a zip does not safely give. {WAY_ROUND}")
    return FAMILIES[policy_class]


def _activation(options: dict[str, Any], family: str) -> str:
    """The activation's name, which the weights do not show. Also refuses a custom features extractor."""
    if "features_extractor_class" in options:
        extractor = safe_pickle.name_of(options["features_extractor_class"])
        if extractor not in EXTRACTORS:
            raise PolicyError(
                f"The policy has the custom features extractor {extractor}, and weights do not determine what its code "
                f"does. {WAY_ROUND}"
            )
    if "activation_fn" not in options:
        return "Tanh" if family in WITH_CRITIC else "ReLU"
    activation = safe_pickle.name_of(options["activation_fn"])
    module, _, name = activation.rpartition(".")
    if not module.startswith("torch.nn.modules.") or name not in ACTIVATIONS:
        raise PolicyError(f"The policy's activation is {activation}, which cannot be rebuilt. {WAY_ROUND}")
    return name


def _squashes(policy_class: str, options: dict[str, Any], use_sde: bool) -> bool:
    """Whether a controller ends in a tanh, which the weights do not show."""
    family = FAMILIES[policy_class]
    by_default = family in WITH_ACTOR or policy_class.endswith(".ARSPolicy")
    squashes = bool(safe_pickle.array(options.get("squash_output", by_default)).item())
    if squashes and family in WITH_CRITIC and not use_sde:
        raise PolicyError(
            "The policy has squash_output without gSDE. Old versions of SB3 rescaled such a control without "
            f"squashing it, and today's refuse it. {WAY_ROUND}"
        )
    return squashes


def _algorithm(data: dict[str, Any], family: str) -> str:
    """The algorithm's name. A zip does not store it, so it is inferred from settings that only one algorithm has."""
    if family == "TD3" and (data.get("policy_delay"), data.get("target_noise_clip")) == (1, 0):
        return "DDPG"
    if family != "actor-critic":
        return family
    return "TRPO" if "cg_max_steps" in data else "PPO" if "n_epochs" in data else "A2C"


def _tensors(archive: Archive) -> dict[str, Floats]:
    content, byte_order = archive.read("policy.pth"), "<"
    try:
        if is_zip(content):
            inner = Archive(content, archive.label)
            tensors = saved_tensors(safe_pickle.unpickle(inner.read("data.pkl")))
            storages = {key: inner.read(f"data/{key}") for key in {tensor.storage for tensor in tensors.values()}}
            if "byteorder" in inner and inner.read("byteorder") == b"big":
                byte_order = ">"
        else:
            tensors, storages = read_old_format(content)
        if 4 * sum(abs(tensor.size) for tensor in tensors.values()) > limits.POLICY_BYTES:
            raise too_large(archive.label)
        return {name: tensor.values(storages[tensor.storage], byte_order) for name, tensor in tensors.items()}
    except InputError:
        raise
    except safe_pickle.MALFORMED:
        raise archive.damaged("policy.pth is not a plain set of weights, and a pickle is never run") from None
