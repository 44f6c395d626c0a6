"""The built-in domains by id. To add one, write a `build(arguments: Arguments) -> Domain` and give it a line here."""

import difflib
import importlib
import logging
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from stache_verify.domains.arguments import Arguments
from stache_verify.domains.domain import Domain
from stache_verify.domains.dynamics.function import FunctionDynamics
from stache_verify.runtime.errors import InputError

_EMPTY = ("5x5", "6x6", "8x8", "16x16", "Random-5x5", "Random-6x6")

# id: "module:function" in this package. A module is imported only when one of its domains is asked for.
BUILTINS = {
    "Taxi-v4": "toytext:taxi",
    "FrozenLake-v1": "toytext:frozen_lake",
    "FrozenLake8x8-v1": "toytext:frozen_lake",
    "CliffWalking-v1": "toytext:cliff_walking",
    "CliffWalkingSlippery-v1": "toytext:cliff_walking",
    "Blackjack-v1": "blackjack:blackjack",
    "GridWorld-1": "paper_grids:grid_world_1",
    "GridWorld-2": "paper_grids:grid_world_2",
    "FrozenLake-Paper": "paper_grids:frozen_lake",
    "Minesweeper": "paper_minesweeper:minesweeper",
    "Pendulum-v1": "paper_pendulum:pendulum",
    **{f"MiniGrid-Empty-{size}-v0": "minigrid.layouts:empty" for size in _EMPTY},
    **{f"MiniGrid-DoorKey-{n}x{n}-v0": "minigrid.layouts:door_key" for n in (5, 6, 8, 16)},
    **{f"MiniGrid-DistShift{n}-v0": "minigrid.layouts:dist_shift" for n in (1, 2)},
    **{f"MiniGrid-LavaGapS{n}-v0": "minigrid.layouts:lava_gap" for n in (5, 6, 7)},
}

# Ids that Gymnasium has retired: the successor, and the arguments under which the two differ.
_RETIRED = {
    "Taxi-v3": ("Taxi-v4", ("is_rainy", "fickle_passenger")),
    "CliffWalking-v0": ("CliffWalking-v1", ("is_slippery",)),
}

_log = logging.getLogger("stache_verify")


def _spelt(text: str) -> str | None:
    return next((known for known in (*BUILTINS, *_RETIRED) if known.casefold() == text.strip().casefold()), None)


def current_id(text: str) -> str:
    """The id to use today: a built-in's in its proper letter case, and for a retired id its successor."""
    known = _spelt(text) or text
    return _RETIRED[known][0] if known in _RETIRED else known


def is_builtin(text: str) -> bool:
    return _spelt(text) is not None


def unknown(text: str) -> InputError:
    folded = {known.casefold(): known for known in BUILTINS}
    typed = text[:80].strip().casefold()
    close = [known for known in folded if typed and known.startswith(typed)]
    close = close or difflib.get_close_matches(typed, folded, n=1, cutoff=0.8)
    families = dict.fromkeys(
        "MiniGrid (Empty, DoorKey, DistShift, LavaGap)" if "MiniGrid" in k else k for k in BUILTINS
    )
    return InputError(
        f"{text[:80]!r} is neither a built-in domain nor a file. "
        + (f"Did you mean {folded[close[0]]}? " if close else "")
        + f"The built-ins are {', '.join(families)}. For another environment, `stache-verify init ENV_ID -o "
        "domain.toml` writes a domain file."
    )


def load_builtin(text: str, given: Mapping[str, Any] | None = None) -> Domain:
    asked = _spelt(text)
    if asked is None:
        raise unknown(text)
    env_id, differing = _RETIRED.get(asked, (asked, ()))
    arguments = Arguments(env_id, given)
    module, function = BUILTINS[env_id].split(":")
    domain: Domain = getattr(importlib.import_module(f"{__package__}.{module}"), function)(arguments)
    arguments.finish()
    if changed := [key for key in differing if key in arguments.changed]:
        raise InputError(
            f"Gymnasium has retired {asked}, and with {changed[0]} its rules are not those of {env_id}. "
            f"Pass --domain {env_id} if that is where the policy runs."
        )
    if asked != env_id:
        _log.info("Gymnasium has retired %s. Using %s, which has the same rules.", asked, env_id)
    libraries = ("gymnasium", "minigrid") if env_id.startswith("MiniGrid") else ("gymnasium",)
    domain.name = env_id
    domain.origin = {
        "source": "builtin",
        "id": env_id,
        "arguments": dict(sorted(arguments.changed.items())),
        "versions": {library: metadata.version(library) for library in libraries},
    }
    if isinstance(domain.dynamics, FunctionDynamics):
        domain.dynamics.origin = f"The dynamics are those of the built-in {env_id}."
    return domain
