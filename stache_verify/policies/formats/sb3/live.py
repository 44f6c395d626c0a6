"""A live SB3 model or policy. A standard one is rebuilt from its weights; any other is run as a frozen copy."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from stache_verify.kernel.arrays import Array, Floats
from stache_verify.kernel.heads import joint_code
from stache_verify.policies.answers import binary_scores
from stache_verify.policies.digest import code_digest, digest
from stache_verify.policies.formats.gym_spaces import declared_space
from stache_verify.policies.formats.patches import class_name, is_patched, keeps_methods
from stache_verify.policies.formats.pytorch.hidden_state import refuse_history
from stache_verify.policies.formats.pytorch.snapshot import is_altered, layer_settings, module_digest, snapshot
from stache_verify.policies.formats.sb3.endings import BinaryHeads, Choice, Control, Ending, ending_of
from stache_verify.policies.formats.sb3.in_torch import STATELESS, tensors_of
from stache_verify.policies.formats.sb3.rebuilt import RebuiltPolicy, SB3Policy
from stache_verify.policies.formats.sb3.weights import (
    ACTIVATIONS,
    EXTRACTORS,
    FAMILIES,
    RECURRENT,
    WITH_ACTOR,
    WITH_CRITIC,
    Sb3Layer,
    Weights,
)
from stache_verify.policies.policy import Output, Policy, raised_by_policy
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.observation import Observations, as_batch, count, take

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
_CONTAINERS = (*EXTRACTORS, class_name(torch.nn.Sequential), class_name(torch.nn.ModuleDict))
_SAMPLES = 16  # how many seeded observations compare a rebuilt policy with the live one, or test for hidden state
# Attributes in which a distribution keeps its last call and its exploration noise. A deterministic action uses none.
_KEPT_BY_DISTRIBUTIONS = (
    *("distribution", "distributions", "gaussian_actions"),
    *("weights_dist", "exploration_mat", "exploration_matrices", "_latent_sde"),
)


def load_live(source: Any) -> SB3Policy:
    model = None if isinstance(source, torch.nn.Module) else source
    policy = source if model is None else getattr(model, "policy", None)
    if policy is None:
        raise PolicyError("The SB3 model has no policy yet. Build it with an environment, or load it.")
    if model is not None and not keeps_methods(model, "predict"):
        raise PolicyError(
            f"{type(model).__name__} has a `predict` of its own, so its policy alone may not decide. "
            "Give a function instead: lambda obs: model.predict(obs, deterministic=True)."
        )
    family = next((FAMILIES[name] for name in map(class_name, type(policy).__mro__) if name in FAMILIES), "custom")
    if hasattr(policy, "lstm_actor") and family != RECURRENT:
        raise PolicyError(
            "The policy has an LSTM, but is not RecurrentPPO's. Give a torch module that takes and returns its state."
        )
    algorithm = family if model is None else type(model).__name__
    opaque, rebuilt = OpaquePolicy(algorithm, family, policy), _rebuild(algorithm, family, policy)
    loaded = rebuilt if rebuilt is not None and _agree(rebuilt, opaque) else opaque
    if loaded is opaque:
        spare = OpaquePolicy(algorithm, family, policy)
        refuse_history(spare.probe, spare.samples())
    if model is None:
        loaded.vecnormalize_hint = "unknown"
    else:
        kept_original = model._last_original_obs is not None
        loaded.guess_vecnormalize(off_policy=hasattr(model, "replay_buffer"), kept_original=kept_original)
    return loaded


def _rebuild(algorithm: str, family: str, policy: Any) -> RebuiltPolicy | None:
    """None unless the live modules are, one for one, the steps that we would rebuild from the weights."""
    actions = declared_space(policy.action_space, "action")
    space = declared_space(policy.observation_space, "observation")
    activation = getattr(getattr(policy, "activation_fn", None), "__name__", None)
    tensors = policy.state_dict()
    if not _is_standard(policy) or activation not in ACTIVATIONS:
        return None
    if any(tensor.dtype != torch.float32 for tensor in tensors.values()):
        return None
    for module in policy.modules():
        if is_altered(module) or not class_name(type(module)).startswith((*_LIBRARIES, "torch.nn.modules.")):
            return None
    acting = _acting(policy)
    if declared_space(acting.observation_space, "observation") != space:
        return None
    weights = Weights({name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}, activation, space)
    clip_mean = float(acting.clip_mean) if weights.clips_mean(family) else 0.0
    try:
        ending = ending_of(actions, family, squashes=bool(policy.squash_output), clip_mean=clip_mean)
        rebuilt = RebuiltPolicy(algorithm, family, weights, actions, ending, acting.normalize_images)
    except PolicyError:
        return None
    steps = [step for part in (*rebuilt.actor.extractors, rebuilt.actor.head) for step in part]
    modules = [leaf for root in _actor(policy, family) for leaf in _leaves(root)]
    same_steps = len(steps) <= len(modules) and all(map(_same, steps, modules))
    return rebuilt if same_steps and _same_ending(ending, modules[len(steps) :], acting) else None


def _acting(policy: Any) -> Any:
    """The part of a policy that takes the observation and holds the distribution."""
    return next((getattr(policy, name) for name in ("q_net", "quantile_net", "actor") if hasattr(policy, name)), policy)


def _is_standard(policy: Any) -> bool:
    """Whether SB3's own code leads from the network's last layer to the action."""
    if class_name(type(policy)) not in FAMILIES or is_altered(policy):
        return False
    distribution = getattr(_acting(policy), "action_dist", None)
    for part in (_acting(policy), distribution, getattr(distribution, "bijector", None)):
        if part is not None and (is_patched(part) or not class_name(type(part)).startswith(_LIBRARIES)):
            return False
    return True


def _same_ending(ending: Ending, last_layers: list[torch.nn.Module], acting: Any) -> bool:
    """Whether the layers after the last linear one, followed by the distribution's mode, compute what `ending` does."""
    distribution = getattr(acting, "action_dist", None)
    kind = type(distribution).__name__
    if not isinstance(ending, Control):
        if isinstance(ending, Choice) and ending.has_heads:
            return not last_layers and tuple(getattr(distribution, "action_dims", ())) == ending.sizes
        return not last_layers and (kind == "BernoulliDistribution") == isinstance(ending, BinaryHeads)
    theirs = list(last_layers)
    if kind == "SquashedDiagGaussianDistribution" or getattr(distribution, "bijector", None) is not None:
        theirs.append(torch.nn.Tanh())
    ours: list[torch.nn.Module] = [torch.nn.Hardtanh(-ending.clip_mean, ending.clip_mean)] if ending.clip_mean else []
    if ending.squashes:
        ours.append(torch.nn.Tanh())
    return [(type(m), layer_settings(m)) for m in ours] == [(type(m), layer_settings(m)) for m in theirs]


def _agree(rebuilt: RebuiltPolicy, live: "OpaquePolicy") -> bool:
    """Compare both on samples, to catch what the structure does not show, such as a patched SB3 function."""
    for batch in live.samples():
        theirs = live.try_on(batch)
        if theirs is None:
            continue
        ours = _on_trial(rebuilt).evaluate(batch)
        if not (ours.memory is None or theirs.memory is None or np.allclose(ours.memory, theirs.memory, atol=1e-6)):
            return False
        if ours.controls is not None and theirs.controls is not None:
            if not np.allclose(ours.controls, theirs.controls, rtol=1e-5, atol=1e-6, equal_nan=True):
                return False
        elif ours.actions[0] != theirs.actions[0]:
            return False
    return True


def _on_trial(policy: SB3Policy) -> Policy:
    """The policy, ready for one sample: with every action allowed if it needs a mask, and a seeded memory if any."""
    if policy.needs_mask:
        return policy.within(np.ones((1, sum(policy.head_sizes) or policy.action_count or 0), bool))
    if policy.first_memory is not None:
        return policy.at(np.random.default_rng(0).uniform(-1, 1, (1, len(policy.first_memory))))
    return policy


def _actor(policy: Any, family: str) -> list[torch.nn.Module]:
    """The live modules that lead from the observation to the action, in order."""
    if family in WITH_CRITIC:
        return [policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net]
    if family == "ARS":
        return [policy.features_extractor, policy.action_net]
    if family == "TD3":
        return [policy.actor.features_extractor, policy.actor.mu]
    if family in WITH_ACTOR:
        return [policy.actor.features_extractor, policy.actor.latent_pi, policy.actor.mu]
    name = "q_net" if family == "DQN" else "quantile_net"
    return [getattr(policy, name).features_extractor, getattr(getattr(policy, name), name)]


def _leaves(module: Any) -> list[torch.nn.Module]:
    if class_name(type(module)) in _CONTAINERS:
        return [leaf for child in module._modules.values() for leaf in _leaves(child)]
    return [module]


def _same(step: Sb3Layer, module: Any) -> bool:
    """Whether the live module has the class, the tensors and the settings of the rebuilt step."""
    if type(module) is not getattr(torch.nn, step.name):
        return False
    # Compare the tensors too: the state dict omits a weight that is no Parameter, and its hooks may change the others.
    for name, ours in zip(("weight", "bias"), tensors_of(step), strict=True):
        theirs = getattr(module, name, None)
        same = ours is theirs if ours is None or theirs is None else torch.equal(ours, theirs.cpu())
        if not same:
            return False
    if step.name == "Conv2d":
        settings = (module.stride, module.padding, module.dilation, module.groups)
        return settings == ((step.stride, step.stride), (0, 0), (1, 1), 1)
    return step.name not in STATELESS or layer_settings(module) == layer_settings(STATELESS[step.name])


class OpaquePolicy(SB3Policy):
    """A policy with code of its own, such as a custom extractor. Its own `predict` gives the action."""

    pinned = False
    unreadable = "it has layers or code that SB3's standard networks do not"

    def __init__(self, algorithm: str, family: str, policy: Any) -> None:
        space = declared_space(policy.observation_space, "observation")
        actions = declared_space(policy.action_space, "action")
        super().__init__(algorithm, family, space, actions)
        self.policy: Any = snapshot(policy, without=_leftovers(policy))
        self.standard = _is_standard(policy)
        signature = [space.signature(), policy.normalize_images, code_digest(type(policy)), module_digest(self.policy)]
        if actions.kind != "Discrete":  # the weights already show the size of a Discrete space
            signature += [actions.signature(), actions.bounds, bool(policy.squash_output)]
        self.sha256 = digest("SB3", *signature)
        if family == RECURRENT:
            self.add_lstm_memory(*policy.lstm_hidden_state_shape[::2])

    def evaluate(self, observations: Observations) -> Output:
        own, ports = _for_predict(observations), self.memory_ports
        options: dict[str, Any] = {"action_masks": self.allowed} if self.needs_mask else {}
        if ports is not None:
            options["state"] = ports.split(self.memory_for(observations))
        try:
            actions, states = self.policy.predict(own, deterministic=True, **options)
            memory = ports.joined(states, count(observations)) if ports else None
            if self.control_count is not None:
                return replace(Output.of_controls(np.asarray(actions).reshape(-1, self.control_count)), memory=memory)
            if self.head_sizes:
                actions = joint_code(np.asarray(actions, np.int64).reshape(-1, len(self.head_sizes)), self.head_sizes)
            with torch.no_grad():
                scores = self._scores(self.policy.obs_to_tensor(own)[0], states).numpy() if self.standard else None
        except Exception as error:
            raise raised_by_policy(error) from error
        if scores is not None and set(self.head_sizes) == {2} and scores.shape[1] == len(self.head_sizes):
            scores = binary_scores(scores)
        return Output(np.asarray(actions, np.int64).reshape(-1), scores, self.allowed, memory=memory)

    def values(self, observations: Observations) -> Floats | None:
        if self.family not in WITH_CRITIC or self.family == RECURRENT:
            return None
        try:
            with torch.no_grad():
                return self.policy.predict_values(self.policy.obs_to_tensor(_for_predict(observations))[0]).numpy()[
                    :, 0
                ]
        except Exception as error:
            raise raised_by_policy(error) from error

    def samples(self) -> list[Observations]:
        """Seeded batches of one, from the space that the policy declares."""
        space = copy.deepcopy(self.policy.observation_space)
        space.seed(0)
        return [as_batch(space.sample()) for _ in range(_SAMPLES)]

    def try_on(self, sample: Observations) -> Output | None:
        """The output for a sample. None if the policy fails, as it may on an observation that no domain gives."""
        try:
            return _on_trial(self).evaluate(sample)
        except PolicyError:
            return None

    def probe(self, sample: Observations) -> Array | None:
        """For `refuse_history`: the controls or the scores, which show smaller changes, or else the action."""
        output = self.try_on(sample)
        if output is None:
            return None
        return next(part for part in (output.controls, output.scores, output.actions) if part is not None)

    def _scores(self, tensor: Any, states: Any) -> torch.Tensor:
        """The scores for the observations in `tensor`.

        For RecurrentPPO they come from `states`, the LSTM's after this step: its last layer's hidden state is its
        output.
        """
        policy = self.policy
        if self.family == RECURRENT:
            return policy.action_net(policy.mlp_extractor.forward_actor(torch.from_numpy(states[0][-1])))
        if self.family == "DQN":
            return policy.q_net(tensor)
        if self.family == "QRDQN":
            return policy.quantile_net(tensor).mean(dim=1)
        if self.family == "ARS":
            return policy.action_net(policy.extract_features(tensor, policy.features_extractor))
        features = policy.extract_features(tensor)
        return policy.action_net(
            policy.mlp_extractor.forward_actor(features[0] if isinstance(features, tuple) else features)
        )


def _for_predict(observations: Observations) -> Observations:
    """A copy, which the user's code may change. A batch of one loses its batch axis, as in deployment."""
    return copy.deepcopy(take(observations, 0) if count(observations) == 1 else observations)


def _leftovers(policy: Any) -> list[object]:
    """The optimisers and cached distributions. Acting needs none of them, and they cannot always be copied."""
    found = []
    for module in policy.modules():
        distribution = getattr(module, "action_dist", None)
        found += [
            getattr(module, "optimizer", None),
            *(getattr(distribution, name, None) for name in _KEPT_BY_DISTRIBUTIONS),
        ]
    return found
