"""The outputs of a live torch module, and the one among them that is its answer."""

from typing import Any

import torch

from stache_verify.policies.formats.ports import choose_output
from stache_verify.runtime.errors import PolicyError


class OutputError(PolicyError):
    """The module ran, but its output cannot be used. Feeding it the observation in another layout would not help."""


def named_outputs(result: Any) -> dict[str, Any]:
    """What `forward` returned, by key, by field or by position."""
    if isinstance(result, dict):
        outputs = {str(key): value for key, value in result.items()}
    else:
        parts = result if isinstance(result, tuple | list) else (result,)
        outputs = dict(zip(getattr(result, "_fields", map(str, range(len(parts)))), parts, strict=True))
    return {name: value for name, value in outputs.items() if value is not None}


def chosen_output(outputs: dict[str, Any], choice: str | int | None) -> Any:
    notes = [f"shape {tuple(v.shape[1:])}" if torch.is_tensor(v) else type(v).__name__ for v in outputs.values()]
    try:
        chosen = list(outputs.values())[choose_output(list(outputs), choice, notes)]
    except PolicyError as error:
        raise OutputError(str(error)) from None
    if isinstance(chosen, torch.distributions.Distribution):
        raise OutputError("The module returns a distribution. Give one that returns its logits, or its mode.")
    return chosen
