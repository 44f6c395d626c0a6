"""Detecting monkey patches: whether a live object's methods are still those of its library."""

import types

LIBRARIES = ("torch.", "stable_baselines3.", "sb3_contrib.", "onnxruntime.")

# The names of the libraries' methods that are called on the way from an observation to an action.
_ACTING = (
    *("__call__", "__getattr__", "__getattribute__", "__iter__", "_wrapped_call_impl", "_call_impl"),
    *("forward", "_conv_forward", "forward_actor", "extract_features", "obs_to_tensor", "predict", "_predict"),
    *("get_distribution", "_get_action_dist_from_latent", "proba_distribution", "apply_masking", "get_actions", "mode"),
    *("get_action_dist_params", "actions_from_params", "squash_output", "unscale_action"),
    *("normalize_obs", "_normalize_obs", "run"),
)


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def is_patched(thing: object) -> bool:
    """Whether a method was replaced on the object, or in a library's class. A subclass's own methods do not count."""
    kind = type(thing)
    if any(callable(value) and callable(getattr(kind, name, None)) for name, value in vars(thing).items()):
        return True
    bases = [base for base in kind.__mro__ if class_name(base).startswith(LIBRARIES)]
    return any(name in vars(base) and not _is_original(base, name) for base in bases for name in _ACTING)


def keeps_methods(thing: object, *names: str) -> bool:
    """Whether it has these methods, and each is the library's: not replaced, and not overridden by a subclass."""
    for name in names:
        method = getattr(thing, name, None)
        if getattr(method, "__self__", None) is not thing or not _is_from_library(getattr(method, "__func__", None)):
            return False
    bases = [base for base in type(thing).__mro__ if class_name(base).startswith(LIBRARIES)]
    return all(_is_original(base, name) for base in bases for name in names if name in vars(base))


def _is_original(base: type, name: str) -> bool:
    method = vars(base)[name]
    if type(method) in (property, staticmethod):
        method = method.fget if type(method) is property else method.__func__
    if not _is_from_library(method):
        return False
    # Catch a layer class that was given another class's `forward`. That of `nn.Module` itself is only a placeholder.
    own = (f"{base.__qualname__}.forward", "_forward_unimplemented")
    return name != "forward" or method.__qualname__ in own


def _is_from_library(function: object) -> bool:
    """Whether one of the `LIBRARIES` defined it. Its globals tell, since `functools.wraps` copies name and module."""
    return isinstance(function, types.FunctionType) and function.__globals__.get("__name__", "").startswith(LIBRARIES)
