"""An SB3 zip, read without SB3's `load`, which would run every pickle in it."""

import base64
import io
import json
import warnings
from typing import Any

import torch

from stache_verify.policies.formats import safe_pickle
from stache_verify.policies.formats.archive import Archive, is_zip, too_large
from stache_verify.policies.formats.gym_spaces import declared_space
from stache_verify.policies.formats.sb3.rebuilt import RECURRENT, RebuiltPolicy, count_actions
from stache_verify.policies.formats.sb3.weights import (
    ACTIVATIONS,
    EXTRACTORS,
    FAMILIES,
    WAY_ROUND,
    WITH_CRITIC,
    Weights,
)
from stache_verify.policies.policy import Hint
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, PolicyError


def load_zip(archive: Archive) -> tuple[RebuiltPolicy, Hint]:
    try:
        data = safe_pickle.mapping(json.loads(archive.read("data")))
        actions = count_actions(_field(data, "action_space"))
        space = declared_space(_field(data, "observation_space"), "observation")
        family = _family(safe_pickle.name_of(_field(data, "policy_class")))
        options = safe_pickle.mapping(_field(data, "policy_kwargs") or {})
        activation = _activation(options, family)
    except InputError:
        raise
    except safe_pickle.MALFORMED:
        raise archive.damaged("its description of the policy cannot be read") from None
    weights = Weights(_tensors(archive), activation, space)
    if any(key.startswith("lstm_") for key in weights.tensors):
        raise PolicyError(RECURRENT)
    policy = RebuiltPolicy(
        _algorithm(data, family), family, weights, actions, bool(options.get("normalize_images", True))
    )
    return policy, hint(family, data.get("_last_original_obs") is not None)


def hint(family: str, kept_original: bool) -> Hint:
    """Off-policy algorithms keep the unnormalised observation whether or not VecNormalize was there."""
    return "unknown" if "DQN" in family else "used" if kept_original else "unused"


def _field(data: dict[str, Any], key: str) -> Any:
    value = data.get(key)
    if isinstance(value, dict) and ":serialized:" in value:
        return safe_pickle.unpickle(base64.b64decode(value[":serialized:"]))
    return value


def _family(policy_class: str) -> str:
    if "recurrent" in policy_class.lower():
        raise PolicyError(RECURRENT)
    if policy_class not in FAMILIES:
        raise PolicyError(f"The policy's class is {policy_class}, whose code a zip does not safely give. {WAY_ROUND}")
    return FAMILIES[policy_class]


def _activation(options: dict[str, Any], family: str) -> str:
    """The weights do not show it. Nor do they show a custom extractor, which is refused here."""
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


def _algorithm(data: dict[str, Any], family: str) -> str:
    """A zip does not name its algorithm, but each has settings of its own."""
    if family != "actor-critic":
        return family
    return "TRPO" if "cg_max_steps" in data else "PPO" if "n_epochs" in data else "A2C"


def _tensors(archive: Archive) -> dict[str, torch.Tensor]:
    content = archive.read("policy.pth")
    if is_zip(content):
        Archive(content, archive.label)  # it is a zip of its own, held to the same limit
    try:
        with warnings.catch_warnings(action="ignore"):
            tensors = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        plain = all(type(key) is str and value.is_floating_point() for key, value in tensors.items())
        plain = plain and all(value.layout == torch.strided and not value.is_meta for value in tensors.values())
    except Exception:  # torch raises many kinds, and its message advises loading unsafely
        plain = False
    if not plain:
        raise archive.damaged("policy.pth is not a plain set of weights, and a pickle is never run")
    if 4 * sum(tensor.numel() for tensor in tensors.values()) > limits.POLICY_BYTES:
        raise too_large(archive.label)
    return dict(tensors)
