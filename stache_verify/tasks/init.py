"""`init`: a first domain file, from a Gymnasium id, an SB3 zip or an ONNX file."""

import logging
import math
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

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

if TYPE_CHECKING:
    from stache_verify.tasks.common.saved_spaces import Saved

_log = logging.getLogger("stache_verify")

_TAXI_STATES, _TAXI_ACTIONS = 500, 6
_DISCRETISED = "Pendulum-v1"  # the built-in has a paper's 11 torques, where Gymnasium's takes any


class _PolicyFile(NamedTuple):
    path: Path
    output: str | int | None
    vecnormalize: Any
    mask: Any
    rescale_actions: str | None

    def load(self) -> Policy:
        options = self._asdict()
        return load_policy(options.pop("path"), **options)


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

    A policy's file does not name its environment. `env` does, for names and for the rollouts that give ranges.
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
    options = {"--vecnormalize": vecnormalize, "--mask": mask, "--rescale-actions": rescale_actions}
    for flag in (flag for flag, value in options.items() if path is None and value is not None):
        raise InputError(f"{flag} goes with a policy's file, and {given} is no file. Leave it out.")
    with sparing_inputs({"output": output, "states": states}):
        if path is not None:
            note_input(path)
        if output is not None and Path(output).is_file() and not force:
            raise InputError(f"{output} exists already. Give another file name, or pass --force to replace it.")
        if path is None:
            draft = _from_id(given, env_args, progress)
        else:
            policy = _PolicyFile(path, policy_output, vecnormalize, mask, rescale_actions)
            draft = _from_policy(policy, env, env_args, progress)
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


def _from_policy(
    policy: _PolicyFile, env_id: str | None, env_args: Mapping[str, Any] | None, progress: Progress | None
) -> Draft:
    from stache_verify.tasks.common.saved_spaces import saved_spaces

    saved = saved_spaces(policy.path, policy.output)
    if env_id is not None:
        return _with_environment(policy, saved, env_id, env_args, progress)
    if env_args:
        raise InputError("--env-arg needs an environment. Name the policy's with --env ENV_ID.")
    draft = _by_looks(policy, saved, progress)
    if saved.outputs is not None and saved.actions is not None:
        taken, other = ("controls", "actions") if draft.controls else ("actions", "controls")
        draft.warnings.append(
            f"An ONNX file does not say what its output means. It is taken for `{taken}`; "
            f"if that is wrong, write `{other}` in its place, or pass --env ENV_ID."
        )
    return draft


def _with_environment(
    policy: _PolicyFile, saved: "Saved", env_id: str, env_args: Mapping[str, Any] | None, progress: Progress | None
) -> Draft:
    continuous = type(saved.actions).__name__ == "Box" and registry.current_id(env_id) == _DISCRETISED
    if registry.is_builtin(env_id) and not continuous:
        return _fitted(registry.load_builtin(env_id, env_args), saved)
    env_id = environment.registered(env_id) or env_id
    with environment.closing(environment.make(env_id, env_args)) as env:
        observations, actions = env.observation_space, env.action_space
        alike = saved.outputs is not None or _layout(observations) == _layout(saved.observations)
        if not alike or not _acts_in(saved, actions):
            raise _misfit(saved, env_id, env)
        if saved.outputs is None:  # prefer the zip's own space, which reflects the wrappers used in training
            observations = saved.observations
        like = known.by_id(env_id, observations, actions)
        draft = _played(policy, saved, partial(from_spaces, env_id, observations, actions, like), env, progress)
    return replace(draft, env_args=dict(env_args or {}))


def _played(
    policy: _PolicyFile, saved: "Saved", make_draft: Callable[..., Draft], env: Any, progress: Progress | None
) -> Draft:
    """A draft whose observation the policy takes, with ranges from its own runs in `env`."""
    first = make_draft()
    if saved.outputs is None and type(saved.observations).__name__ == "Box":
        require_unscaled((saved.observations.low, saved.observations.high), env.observation_space, first.name)
    own_shape = saved.observations.shape  # an exported network may take the same numbers in another shape
    for shape in (first.shape, *([list(own_shape)] if own_shape else [])):
        with suppress(InputError):
            domain = domain_of(replace(first, shape=shape))
            if saved.accepts(domain.encoders[first.encoding].spec):
                break
    else:
        raise _misfit(saved, first.name, env)
    if policy.rescale_actions is not None or str(policy.output).endswith(MEANS):
        require_same_range(policy.load().control_range, env.action_space, first.name)
    elif saved.outputs is None and type(saved.actions).__name__ == "Box":
        require_same_range((saved.actions.low.ravel(), saved.actions.high.ravel()), env.action_space, first.name)
    warnings: list[str] = []
    draft = make_draft(DraftRollouts(env, progress, partial(_actor, policy, domain, env, warnings)))
    return replace(draft, shape=shape, range_warnings=draft.range_warnings + warnings)


def _actor(policy: _PolicyFile, domain: Domain, env: Any, warnings: list[str]) -> Actor | None:
    """The policy as a function, for rollouts. None, with a warning, if it cannot be run from its file alone."""
    try:
        oracle = join(domain, [policy.load()], Budget(), encodings=list(domain.encoders)).oracle
        moves = EnvActions(domain.returns, env.action_space)
    except InputError as error:
        if policy.vecnormalize is not None or policy.mask is not None:
            raise
        warnings.append(f"The policy could not be run, so the ranges may miss what it reaches. {error}")
        return None

    memory = None

    def act(observation: Floats, is_first: bool) -> Any:
        nonlocal memory
        memory = first_memory(oracle.policy) if is_first else memory
        shown = with_memory(oracle.encoder.spec.fold(observation[None].astype(np.float32)), memory)
        output = oracle.guard.evaluate(shown, lambda _: f"the observation {observation.tolist()}")
        memory = output.memory
        return moves.of(output.actions[0], None if output.controls is None else output.controls[0])

    return act


def _misfit(saved: "Saved", env_id: str, env: Any) -> InputError:
    return InputError(
        f"The policy takes {saved.takes} and {_gives(saved)}, but {env_id} has {env.observation_space} and "
        f"{env.action_space}. Give the environment that it was trained on."
    )


def _by_looks(policy: _PolicyFile, saved: "Saved", progress: Progress | None) -> Draft:
    path = policy.path
    observations, actions = saved.observations, saved.actions
    if getattr(actions, "n", None) == _TAXI_ACTIONS and _TAXI_STATES in (
        getattr(observations, "n", 0),
        _size(observations),
    ):
        return _guessed(_fitted(registry.load_builtin("Taxi-v4"), saved), "Taxi-v4")
    like = known.by_looks(f"{path.resolve().parent.name} {path.stem}", observations, actions)
    if like is None:
        return from_spaces(path.stem, observations, actions, None)
    try:
        env = environment.make(like.env_id)
    except InputError:  # such as Box2D not being installed
        return _guessed(from_spaces(like.env_id, observations, actions, like), like.env_id)
    with environment.closing(env):
        if saved.outputs is not None:
            observations = env.observation_space
        make_draft = partial(from_spaces, like.env_id, observations, env.action_space, like)
        return _guessed(_played(policy, saved, make_draft, env, progress), like.env_id)


def _guessed(draft: Draft, env_id: str) -> Draft:
    note = f"The file does not name its environment. It looks like {env_id}'s, so that is taken; --env overrides it."
    _log.info("%s", note)
    draft.notes.insert(0, note)
    return draft


def _fitted(domain: Domain, saved: "Saved") -> Draft:
    from gymnasium.spaces import Discrete

    fitting = [name for name, encoder in domain.encoders.items() if saved.accepts(encoder.spec)]
    if not fitting or domain.action is None or not _acts_in(saved, Discrete(domain.action.size)):
        raise InputError(
            f"The policy takes {saved.takes} and {_gives(saved)}, which does not fit {domain.name}. "
            "Give the environment that it was trained on."
        )
    if fitting[0] not in STANDARD:
        raise InputError(
            f"A domain file cannot describe {saved.takes}, and none is needed. Pass --domain {domain.name}."
        )
    draft = from_builtin(domain, fitting[0])
    if len(fitting) > 1:
        draft.warnings.append(f"The encodings {' and '.join(fitting)} all fit the policy. Set the one that it learnt.")
    return draft


def _acts_in(saved: "Saved", actions: Any) -> bool:
    """Whether the policy fits this action space. An ONNX model may give the action itself, or a score for each."""
    sizes = getattr(actions, "nvec", getattr(actions, "n", 0))
    if saved.outputs is None:
        alike = type(saved.actions) is type(actions) and saved.actions.shape == actions.shape
        return alike and (type(actions).__name__ not in ("Discrete", "MultiDiscrete") or saved.actions == actions)
    if type(actions).__name__ == "Discrete" and saved.actions is not None:
        return bool(saved.actions == actions)
    return saved.outputs in (_size(actions), np.sum(sizes))


def _size(space: Any) -> int | None:
    """How many numbers a value of the space has; None for a Dict or a Tuple."""
    return None if space.shape is None else math.prod(space.shape)


def _layout(space: Any) -> Any:
    """The size of the space, or of each part of a Dict."""
    return {key: _layout(part) for key, part in space.items()} if isinstance(space, Mapping) else _size(space)


def _gives(saved: "Saved") -> str:
    return f"acts in {saved.actions}" if saved.outputs is None else f"has an output of size {saved.outputs:,}"
