"""`init`: a first domain file, from a Gymnasium id, an SB3 zip or an ONNX file."""

import logging
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stache_verify.claims.subject import join
from stache_verify.domains import environment
from stache_verify.domains.builtins import registry
from stache_verify.domains.domain import Domain
from stache_verify.domains.drafting import known
from stache_verify.domains.drafting.draft import Draft, from_builtin, from_spaces
from stache_verify.domains.drafting.from_log import fit_to_log
from stache_verify.domains.drafting.plants import add_plant
from stache_verify.domains.drafting.ranges import Actor, DraftRollouts
from stache_verify.domains.drafting.text import domain_of, toml_text
from stache_verify.domains.encoders.standard import STANDARD
from stache_verify.domains.moves import EnvActions, require_same_range
from stache_verify.domains.real_environment import require_unscaled
from stache_verify.kernel.arrays import Floats
from stache_verify.policies.formats.ports import MEANS
from stache_verify.policies.load import load_policy, suffix_of
from stache_verify.policies.policy import Policy
from stache_verify.policies.recurrent import first_memory, with_memory
from stache_verify.runtime import files
from stache_verify.runtime.budget import Budget, Progress
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.overwrites import note_input, sparing_inputs

_log = logging.getLogger("stache_verify")

_TAXI_STATES, _TAXI_ACTIONS = 500, 6
_DISCRETISED = "Pendulum-v1"  # our built-in of this id has 11 discrete torques; Gymnasium's torque is continuous


def init(
    source: files.PathLike,
    output: files.PathLike | None = None,
    *,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    force: bool = False,
    policy_output: str | int | None = None,
    plant: bool = False,
    states: Any = None,
    vecnormalize: Any = None,
    mask: Any = None,
    rescale_actions: str | None = None,
    progress: Progress | None = None,
) -> str:
    """The text of a commented domain file for a Gymnasium id, an SB3 zip or an ONNX file, also written to `output`.

    A policy's file does not name its environment. Give it as `env`, for factor names and for rollouts that find ranges.
    The policy acts in those rollouts, with its `vecnormalize`, `mask` and `rescale_actions`. The file keeps `env_args`.
    `policy_output` chooses among the outputs of an ONNX file. `plant` adds the equations of a classic-control task.
    `states` is a log, from which the ranges and steps are then taken. An existing file is replaced only with `force`.
    """
    given = os.fspath(source)
    path = _policy_path(given)
    if path is None and env is not None:
        raise InputError(f"--env goes with a policy's file, and {given} is no file. Give one id, or check the path.")
    if policy_output is not None and (path is None or suffix_of(path) != ".onnx"):
        raise InputError(f"--policy-output chooses among the outputs of an ONNX file, not of {given}. Leave it out.")
    options = {"vecnormalize": vecnormalize, "mask": mask, "rescale_actions": rescale_actions}
    options = {name: value for name, value in options.items() if value is not None}
    if path is None and options:
        flag = next(iter(options)).replace("_", "-")
        raise InputError(f"--{flag} goes with a policy's file, and {given} is no file. Leave it out.")
    with sparing_inputs({"output": output, "states": states}):
        if path is not None:
            note_input(path)
        if output is not None and Path(output).is_file() and not force:
            raise InputError(f"{output} exists already. Give another file name, or pass --force to replace it.")
        if path is None:
            draft = _from_id(given, env_args, progress)
        else:
            draft = _PolicyDrafter(path, policy_output, options, progress).draft(env, env_args)
        if states is not None:
            fit_to_log(draft, states)
    draft.warnings = draft.range_warnings + draft.warnings
    if plant:
        add_plant(draft)
    text = toml_text(draft, draft.name if path is None else path.name)
    for warning in draft.warnings:
        _log.warning("%s", warning)
    if output is not None:
        files.write_atomically(output, text)
    return text


def _policy_path(text: str) -> Path | None:
    """The policy's path, or None if the text is an environment id. As in SB3, the ending .zip may be left out."""
    if registry.is_builtin(text):
        return None
    if os.path.isfile(text) or text.lower().endswith((".zip", ".onnx", ".onnx.gz")):
        return Path(text)
    return Path(f"{text}.zip") if os.path.isfile(f"{text}.zip") and not environment.registered(text) else None


def _from_id(text: str, env_args: Mapping[str, Any] | None, progress: Progress | None) -> Draft:
    if registry.is_builtin(text) and registry.current_id(text) != _DISCRETISED:
        return from_builtin(registry.load_builtin(text, env_args))
    env_id = environment.registered(text) or text
    with environment.closing(environment.make(env_id, env_args)) as env:
        observations, actions = env.observation_space, env.action_space
        like = known.by_id(env_id, observations, actions)
        draft = from_spaces(env_id, observations, actions, like, DraftRollouts(env, progress))
    return replace(draft, env_args=dict(env_args or {}))


class _PolicyDrafter:
    """Drafts the domain of a policy's file. `options` are those that the user gave for `load_policy`."""

    def __init__(
        self, path: Path, output: str | int | None, options: dict[str, Any], progress: Progress | None
    ) -> None:
        from stache_verify.tasks.common.saved_spaces import saved_spaces

        self.path, self.output, self.options, self.progress = path, output, options, progress
        self.saved = saved_spaces(path, output)
        self.is_onnx = self.saved.outputs is not None

    def draft(self, env_id: str | None, env_args: Mapping[str, Any] | None) -> Draft:
        if env_id is not None:
            return self._for_environment(env_id, env_args)
        if env_args:
            raise InputError("--env-arg needs an environment. Name the policy's with --env ENV_ID.")
        draft = self._by_looks()
        if self.is_onnx and self.saved.actions is not None:
            taken, other = ("controls", "actions") if draft.controls else ("actions", "controls")
            draft.warnings.append(
                f"An ONNX file does not say what its output means. It is taken for `{taken}`; "
                f"if that is wrong, write `{other}` in its place, or pass --env ENV_ID."
            )
        return draft

    def _for_environment(self, env_id: str, env_args: Mapping[str, Any] | None) -> Draft:
        continuous = type(self.saved.actions).__name__ == "Box" and registry.current_id(env_id) == _DISCRETISED
        if registry.is_builtin(env_id) and not continuous:
            return self._for_builtin(registry.load_builtin(env_id, env_args))
        env_id = environment.registered(env_id) or env_id
        with environment.closing(environment.make(env_id, env_args)) as env:
            alike = self.is_onnx or _layout(env.observation_space) == _layout(self.saved.observations)
            if not alike or not self._acts_in(env.action_space):
                raise self._misfit(env_id, env)
            like = known.by_id(env_id, self._observations(env), env.action_space)
            return replace(self._played(env_id, env, like), env_args=dict(env_args or {}))

    def _by_looks(self) -> Draft:
        """Without an id, guess the environment from the policy's spaces and the name of its file."""
        observations, actions = self.saved.observations, self.saved.actions
        states = getattr(observations, "n", 0), _size(observations)  # the state count, if an index or if one-hot
        if getattr(actions, "n", None) == _TAXI_ACTIONS and _TAXI_STATES in states:
            return _guessed(self._for_builtin(registry.load_builtin("Taxi-v4")))
        like = known.by_looks(f"{self.path.resolve().parent.name} {self.path.stem}", observations, actions)
        if like is None:
            return from_spaces(self.path.stem, observations, actions, None)
        try:
            env = environment.make(like.env_id)
        except InputError:  # such as Box2D not being installed
            return _guessed(from_spaces(like.env_id, observations, actions, like))
        with environment.closing(env):
            return _guessed(self._played(like.env_id, env, like))

    def _for_builtin(self, domain: Domain) -> Draft:
        from gymnasium.spaces import Discrete

        fitting = [name for name, encoder in domain.encoders.items() if self.saved.accepts(encoder.spec)]
        if not fitting or domain.action is None or not self._acts_in(Discrete(domain.action.size)):
            raise self._misfit(domain.name)
        if fitting[0] not in STANDARD:
            raise InputError(
                f"A domain file cannot describe {self.saved.takes}, and none is needed. Pass --domain {domain.name}."
            )
        draft = from_builtin(domain, fitting[0])
        if len(fitting) > 1:
            draft.warnings.append(
                f"The encodings {' and '.join(fitting)} all fit the policy. Set the one that it learnt."
            )
        return draft

    def _observations(self, env: Any) -> Any:
        """The observation space to draft from. An SB3 zip's own is preferred, as it reflects the training wrappers."""
        return env.observation_space if self.is_onnx else self.saved.observations

    def _played(self, env_id: str, env: Any, like: known.Known | None) -> Draft:
        """A draft with an observation shape that the policy accepts, and ranges from the policy's rollouts in `env`."""
        saved, make_draft = self.saved, partial(from_spaces, env_id, self._observations(env), env.action_space, like)
        first = make_draft()
        if not self.is_onnx and type(saved.observations).__name__ == "Box":
            require_unscaled((saved.observations.low, saved.observations.high), env.observation_space, env_id)
        own_shape = saved.observations.shape  # an exported network may take the same numbers in another shape
        for shape in (first.shape, *([list(own_shape)] if own_shape else [])):
            with suppress(InputError):
                domain = domain_of(replace(first, shape=shape))
                if saved.accepts(domain.encoders[first.encoding].spec):
                    break
        else:
            raise self._misfit(env_id, env)
        load = partial(load_policy, self.path, output=self.output, **self.options)
        if "rescale_actions" in self.options or str(self.output).endswith(MEANS):
            require_same_range(load().control_range, env.action_space, env_id)
        elif not self.is_onnx and type(saved.actions).__name__ == "Box":
            require_same_range((saved.actions.low.ravel(), saved.actions.high.ravel()), env.action_space, env_id)
        warnings: list[str] = []

        def load_actor() -> Actor | None:
            try:
                return _actor(load(), domain, env)
            except InputError as error:
                if self.options.keys() & {"vecnormalize", "mask"}:
                    raise
                warnings.append(f"The policy could not be run, so the ranges may miss what it reaches. {error}")
                return None

        draft = make_draft(DraftRollouts(env, self.progress, load_actor))
        return replace(draft, shape=shape, range_warnings=draft.range_warnings + warnings)

    def _acts_in(self, actions: Any) -> bool:
        """Whether the policy fits this action space. An ONNX model may give the action itself, or a score for each."""
        own, sizes = self.saved.actions, getattr(actions, "nvec", getattr(actions, "n", 0))
        if not self.is_onnx:
            alike = type(own) is type(actions) and own.shape == actions.shape
            return alike and (type(actions).__name__ not in ("Discrete", "MultiDiscrete") or own == actions)
        if type(actions).__name__ == "Discrete" and own is not None:
            return bool(own == actions)
        return self.saved.outputs in (_size(actions), np.sum(sizes))

    def _misfit(self, name: str, env: Any = None) -> InputError:
        saved = self.saved
        gives = f"has an output of size {saved.outputs:,}" if self.is_onnx else f"acts in {saved.actions}"
        other = f"which does not fit {name}"
        if env is not None:
            other = f"but {name} has {env.observation_space} and {env.action_space}"
        return InputError(
            f"The policy takes {saved.takes} and {gives}, {other}. Give the environment that it was trained on."
        )


def _actor(policy: Policy, domain: Domain, env: Any) -> Actor:
    oracle = join(domain, [policy], Budget(), encodings=list(domain.encoders)).oracle
    moves, memory = EnvActions(domain.returns, env.action_space), None

    def act(observation: Floats, is_first: bool) -> Any:
        nonlocal memory
        memory = first_memory(oracle.policy) if is_first else memory
        shown = with_memory(oracle.encoder.spec.fold(observation[None].astype(np.float32)), memory)
        output = oracle.guard.evaluate(shown, lambda _: f"the observation {observation.tolist()}")
        memory = output.memory
        return moves.of(output.actions[0], None if output.controls is None else output.controls[0])

    return act


def _guessed(draft: Draft) -> Draft:
    note = (
        f"The file does not name its environment. It looks like {draft.name}'s, so that is taken; --env overrides it."
    )
    _log.info("%s", note)
    draft.notes.insert(0, note)
    return draft


def _size(space: Any) -> int | None:
    """How many numbers a value of the space has; None for a Dict or a Tuple."""
    return None if space.shape is None else math.prod(space.shape)


def _layout(space: Any) -> Any:
    """The size of the space, or of each part of a Dict."""
    return {key: _layout(part) for key, part in space.items()} if isinstance(space, Mapping) else _size(space)
