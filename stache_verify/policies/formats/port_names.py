"""Which part of a dict observation goes to which input, where an exporter chose the inputs' names.

torch's default exporter calls the part "image" of the argument `obs` "obs_image". Its older one makes up names such as
"onnx::Cast_0", in an order that the file does not record. Then only the shapes can tell, and we never guess.
"""

import re
from collections.abc import Callable, Sequence

from stache_verify.runtime.errors import PolicyError


def match_keys(inputs: Sequence[str], keys: Sequence[str], fits: Callable[[str, str], bool]) -> list[str] | None:
    """The key for each input; None if there is no such matching. `fits(input, key)` compares their shapes."""
    named = {name: key for name in inputs if (key := _key_in(name, keys)) is not None}
    free = [key for key in keys if key not in named.values()]
    options = {name: [key for key in free if fits(name, key)] for name in inputs if name not in named}
    if len(set(named.values())) < len(named) or not all(options.values()) or len(options) > len(free):
        return None
    for name, fitting in options.items():
        if len(fitting) > 1:
            raise PolicyError(
                f"The policy's input {name!r} could be any of the observation's parts {fitting}: its name does not "
                "say, and their shapes all fit. Export it with input_names=[...], the keys in the order of the "
                "example's dict."
            )
    found = named | {name: fitting[0] for name, fitting in options.items()}
    return [found[name] for name in inputs] if len(set(found.values())) == len(inputs) else None


def _key_in(name: str, keys: Sequence[str]) -> str | None:
    """The key that equals the input's name, or else the longest key with which that name ends."""
    if name in keys:
        return name
    endings = [key for key in keys if _plain(name).endswith(f"_{_plain(key)}")]
    longest = [key for key in endings if len(key) == max(map(len, endings))]
    return longest[0] if len(longest) == 1 and not name.startswith("onnx::") else None


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name).lower()
