"""What differs for a live TorchScript module, whose code and attributes Python cannot inspect in the usual ways."""

import inspect
import re
from collections.abc import Collection
from typing import Any

from torch import ScriptMethod, jit, nn

from stache_verify.kernel.network.graph import Unreadable

# Steps that a trace does not show: they read a tensor's values, run Python, or change a list or a dict.
_UNSEEN = re.compile(r"prim::(?:tolist|PythonOp)|= \^|aten::(?:append|extend|insert|pop|_set_item|Delete|update)\b")


def has_script(module: nn.Module) -> bool:
    return any(isinstance(part, jit.ScriptModule) for part in module.modules())


def script_text(module: nn.Module) -> str:
    """The TorchScript graph of `forward` as text, without the paths and serial numbers that differ by process."""
    if not isinstance(module, jit.ScriptModule) or not isinstance(getattr(module, "forward", None), ScriptMethod):
        return ""
    return re.sub(r" *(#|, scope:).*|___torch_mangle_\d+\.", "", str(module.inlined_graph))


def parameters_of(module: nn.Module) -> list[tuple[str, Any]]:
    """The name and the default of each named parameter of `forward`."""
    if isinstance(module.forward, ScriptMethod):
        declared = module.forward.schema.arguments[1:]
        return [(a.name, a.default_value if a.has_default_value() else inspect.Parameter.empty) for a in declared]
    parameters = () if inspect.isbuiltin(module.forward) else inspect.signature(module.forward).parameters.values()
    return [(p.name, p.default) for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def attribute_names(module: nn.Module) -> list[str]:
    """The names of its buffers and attributes. For TorchScript, also all that its code uses, even in submodules."""
    buffers = [name for name, _ in module.named_buffers(recurse=False, remove_duplicate=False)]
    used = re.findall(r'prim::[GS]etAttr\[name="(\w+)"', script_text(module))
    return list(dict.fromkeys([*buffers, *used, *vars(module)]))


def require_traceable(module: nn.Module, memory: Collection[str]) -> None:
    """Raise Unreadable if TorchScript in it may do what a trace misses. It may assign to the paths in `memory`."""
    for path, part in module.named_modules():
        text, own = script_text(part), [kept for kept in memory if kept.startswith(path)]
        assigned = set(re.findall(r'prim::SetAttr\[name="(\w+)"', text)) - {kept.rpartition(".")[2] for kept in own}
        if assigned or _UNSEEN.search(text):
            raise Unreadable("its TorchScript keeps a state outside its tensors, or has steps that a trace misses")
