"""Frozen copies of live torch modules, so that later training cannot make hash, network and actions disagree."""

import contextlib
import copy
import re
from collections.abc import Iterable

import torch

from stache_verify.policies.digest import code_digest, digest
from stache_verify.policies.formats.patches import LIBRARIES, class_name, is_patched
from stache_verify.runtime.errors import PolicyError


def snapshot(module: torch.nn.Module, without: Iterable[object] = ()) -> torch.nn.Module:
    """A copy on the CPU in eval mode, with None in place of the objects `without`. The original is left as it was."""
    replaced: dict[int, object] = {id(item): None for item in without}
    for part in module.modules():  # results kept from a forward pass cannot be copied while they carry gradients
        kept = [value for value in vars(part).values() if isinstance(value, torch.Tensor) and not value.is_leaf]
        replaced |= {id(tensor): tensor.detach().clone() for tensor in kept}
    try:
        with torch.no_grad():  # or the copy of a TorchScript module's weights would carry gradients
            frozen = copy.deepcopy(module, replaced).cpu()
        with contextlib.suppress(NotImplementedError):  # the module of an export has its mode built in
            frozen.eval()
        return frozen
    except Exception as error:
        raise PolicyError(
            f"The module cannot be copied ({type(error).__name__}: {error}). Give a Python function that calls it."
        ) from error


def is_altered(module: torch.nn.Module) -> bool:
    """Whether it may do something other than its class says: a hook, a replaced method, or a tensor subclass."""
    everywhere = torch.nn.modules.module
    hooks = (module._forward_hooks, module._forward_pre_hooks)
    if any(hooks) or everywhere._global_forward_hooks or everywhere._global_forward_pre_hooks:
        return True
    if isinstance(module, torch.jit.ScriptModule):  # its methods and tensors are its own, as TorchScript holds them
        return False
    if is_patched(module):
        return True
    tensors = (*module.parameters(recurse=False), *module.buffers(recurse=False))
    return any(type(tensor) not in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)


def module_digest(module: torch.nn.Module) -> str:
    """Hash the structure, the weights, and the code of every class that is the user's own."""
    named = sorted({**dict(module.named_buffers()), **module.state_dict()}.items())
    tensors = [
        (name, str(value.dtype), value.detach().double().numpy()) for name, value in named if torch.is_tensor(value)
    ]
    parts = [part for _, part in module.named_modules(remove_duplicate=False)]
    code = [(code_digest(type(p)), _settings(p)) for p in parts if not class_name(type(p)).startswith(LIBRARIES)]
    code += [(part.code, []) for part in parts if isinstance(part, torch.fx.GraphModule)]
    structure = [
        (type(part).__name__, len(part._modules), re.sub(r" at 0x\w+", "", part.extra_repr())) for part in parts
    ]
    return digest(structure, tensors, code)


def _settings(module: torch.nn.Module) -> list[tuple[str, object]]:
    """Its attributes that are plain numbers or text."""
    return sorted((name, value) for name, value in vars(module).items() if type(value) in (bool, int, float, str))
