"""`init`: a first domain file, from a Gymnasium id or an SB3 zip."""

import base64
import json
import logging
import math
import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from stache_verify.domains import environment
from stache_verify.domains.builtins import registry
from stache_verify.domains.domain import Domain
from stache_verify.domains.drafting import known
from stache_verify.domains.drafting.draft import Draft, from_builtin, from_spaces
from stache_verify.domains.drafting.text import toml_text
from stache_verify.domains.encoders.standard import STANDARD
from stache_verify.policies.formats import safe_pickle
from stache_verify.policies.formats.archive import Archive, is_zip
from stache_verify.policies.formats.gym_spaces import Declared, declared_space
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError, PolicyError

_log = logging.getLogger("stache_verify")

_TAXI_STATES, _TAXI_ACTIONS = 500, 6


def init(
    source: files.PathLike,
    output: files.PathLike | None = None,
    *,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    force: bool = False,
) -> str:
    """The text of a commented domain file for a Gymnasium id or an SB3 zip, also written to `output` if given.

    A zip does not name its environment. `env` does, for names and for rollouts where a bound is infinite.
    An existing file is replaced only with `force`.
    """
    given = os.fspath(source)
    path = _policy_path(given)
    if output is not None:
        files.require_writable(output)
        if path is not None and path.resolve() == Path(output).resolve():
            raise InputError(f"{output} is the policy itself. Give another file name, such as domain.toml.")
        if Path(output).is_file() and not force:
            raise InputError(f"{output} exists already. Give another file name, or pass --force to replace it.")
    if path is None and env is not None:
        raise InputError(f"--env goes with a policy's zip, and {given} is no file. Give one id, or check the path.")
    draft = _from_id(given, env_args) if path is None else _from_zip(path, env, env_args)
    text = toml_text(draft, draft.name if path is None else path.name)
    for warning in draft.warnings:
        _log.warning("%s", warning)
    if output is not None:
        files.write_atomically(output, text)
    return text


def _policy_path(text: str) -> Path | None:
    """None for an id. SB3's `save` adds .zip to a name, and its `load` does not need it."""
    if registry.is_builtin(text):
        return None
    if os.path.isfile(text) or text.lower().endswith(".zip"):
        return Path(text)
    return Path(f"{text}.zip") if os.path.isfile(f"{text}.zip") and not environment.registered(text) else None


def _from_id(text: str, env_args: Mapping[str, Any] | None) -> Draft:
    if registry.is_builtin(text):
        return from_builtin(registry.load_builtin(text, env_args))
    env_id = environment.registered(text) or text
    with closing(environment.make(env_id, env_args)) as env:
        actions = env.action_space
        if type(actions).__name__ == "Discrete" and actions.start:
            raise InputError(f"The actions of {env_id} start at {actions.start}. Wrap it so that they count from 0.")
        count = int(actions.n) if type(actions).__name__ == "Discrete" else None
        return from_spaces(env_id, env.observation_space, count, known.by_id(env_id, env.observation_space, count), env)


def _from_zip(path: Path, env_id: str | None, env_args: Mapping[str, Any] | None) -> Draft:
    declared, observations, count = _saved_spaces(path)
    if env_id is not None and registry.is_builtin(env_id):
        return _fitted(registry.load_builtin(env_id, env_args), declared, count)
    if env_id is not None:
        env_id = environment.registered(env_id) or env_id
        with closing(environment.make(env_id, env_args)) as env:
            if env.observation_space.shape != observations.shape or getattr(env.action_space, "n", None) != count:
                raise InputError(
                    f"The policy takes {declared} and has {count or 'continuous'} actions, but {env_id} has "
                    f"{env.observation_space} and {env.action_space}. Give the environment that it was trained on."
                )
            return from_spaces(env_id, observations, count, known.by_id(env_id, observations, count), env)
    if env_args:
        raise InputError("--env-arg needs an environment. Name the policy's with --env ENV_ID.")
    if (declared.width, count) == (_TAXI_STATES, _TAXI_ACTIONS) and declared.kind in ("Discrete", "Box"):
        return _guessed(_fitted(registry.load_builtin("Taxi-v4"), declared, count), "Taxi-v4")
    like = known.by_looks(f"{path.resolve().parent.name} {path.stem}", observations, count)
    if like is None:
        return from_spaces(path.stem, observations, count, None, None)
    try:
        env = environment.make(like.env_id)
    except InputError:  # such as Box2D not being installed
        return _guessed(from_spaces(like.env_id, observations, count, like, None), like.env_id)
    with closing(env):
        return _guessed(from_spaces(like.env_id, observations, count, like, env), like.env_id)


def _guessed(draft: Draft, env_id: str) -> Draft:
    note = f"A zip does not name its environment. This one looks like {env_id}'s, so that is taken; --env overrides it."
    _log.info("%s", note)
    draft.notes.insert(0, note)
    return draft


def _fitted(domain: Domain, declared: Declared, action_count: int | None) -> Draft:
    fitting = [name for name, encoder in domain.encoders.items() if declared.accepts(encoder.spec)]
    if not fitting or domain.action is None or domain.action.size != action_count:
        raise InputError(
            f"The policy takes {declared} and has {action_count or 'continuous'} actions, which does not fit "
            f"{domain.name}. Give the environment that it was trained on."
        )
    if fitting[0] not in STANDARD:
        raise InputError(f"A domain file cannot describe {declared}, and none is needed. Pass --domain {domain.name}.")
    draft = from_builtin(domain, fitting[0])
    if len(fitting) > 1:
        draft.warnings.append(f"The encodings {' and '.join(fitting)} all fit the policy. Set the one that it learnt.")
    return draft


def _saved_spaces(path: Path) -> tuple[Declared, Any, int | None]:
    """The observation space, as declared and with its bounds, and the count of Discrete actions. No pickle is run."""
    content = files.read_bytes(path, "policy file", limits.POLICY_BYTES)
    archive = Archive(content, str(path)) if is_zip(content) or path.suffix.lower() == ".zip" else None
    if archive is None or "data" not in archive:
        raise InputError(
            f"{path} is not an SB3 zip, so it does not hold its spaces. Give the environment's id instead."
        )
    try:
        data = json.loads(archive.read("data"))
        observations, actions = (
            safe_pickle.unpickle(base64.b64decode(data[key][":serialized:"]))
            for key in ("observation_space", "action_space")
        )
        declared, moves = declared_space(observations, "observation"), declared_space(actions, "action")
        return declared, _bounded(declared, observations), moves.sizes[0] if moves.kind == "Discrete" else None
    except InputError:
        raise
    except (*safe_pickle.MALFORMED, AssertionError):  # Gymnasium asserts
        raise archive.damaged("its spaces cannot be read") from None


def _bounded(declared: Declared, record: Any) -> Any:
    from gymnasium import spaces

    if declared.kind == "Dict":
        saved = safe_pickle.mapping(record.state["spaces"]).values()
        return spaces.Dict([(key, _bounded(part, one)) for (key, part), one in zip(declared.parts, saved, strict=True)])
    if declared.kind == "Discrete":
        return spaces.Discrete(declared.sizes[0])
    if declared.image or math.prod(declared.shape) > limits.FACTORS:
        raise PolicyError(
            f"The policy takes {declared}, which a domain file cannot describe. Pass a built-in's id as --domain, or "
            "write a Python Domain with an encoder."
        )
    if declared.kind == "MultiDiscrete":
        return spaces.MultiDiscrete(np.reshape(declared.sizes, declared.shape))
    if declared.kind == "MultiBinary":
        return spaces.MultiBinary(declared.shape)
    low, high = (safe_pickle.array(record.state[bound]).astype(declared.dtype) for bound in ("low", "high"))
    return spaces.Box(low, high, dtype=np.dtype(declared.dtype).type)
