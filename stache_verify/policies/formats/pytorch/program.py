"""The archive that `torch.export.save` writes, read and run without `torch.export.load`.

That function may unpickle weights and sample inputs, and evaluates shape expressions and guards as Python. Here the
graph is read as JSON and the weights as raw bytes; a node can only name one of torch's own numerical operators.
"""

import json
import math
import re
from dataclasses import dataclass, replace
from typing import Any

import torch

from stache_verify.network.readers.torch_nodes import WAY_ROUND, Name, TorchGraph, TorchNode, function
from stache_verify.policies.formats.archive import Archive, too_large
from stache_verify.policies.formats.ports import Port
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, PolicyError

_TYPES = dict(enumerate((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16), 1))
_TYPES |= {7: torch.float32, 8: torch.float64, 12: torch.bool, 13: torch.bfloat16}
_FORMATS = ("contiguous_format", "channels_last", "channels_last_3d", "preserve_format")
_STRIDED = 7  # the archive's number for torch.strided
_PLAIN = ("as_int", "as_ints", "as_bool", "as_bools", "as_string")

_CHANGES_ITSELF = (
    "changes its own state as it runs. Export it in eval mode. If that state is its memory, give the live module as "
    "file.py:name, or export it with the memory as an input and an output."
)
_RANDOM_ONLY_IF = ("train", "training", "dropout_p")  # an operator with such an argument is random only if it is set


@dataclass(frozen=True, eq=False)
class Program(TorchGraph):
    ports: list[Port]  # one for each input
    output_names: list[str]
    output_shapes: list[tuple[int | None, ...] | None]

    def run(self, inputs: list[torch.Tensor], *outputs: int) -> list[torch.Tensor]:
        values = self.constants | dict(zip(self.inputs, inputs, strict=True))
        versions = [tensor._version for tensor in self.constants.values()]
        for node in self.nodes:
            node.apply(values)
        if versions != [tensor._version for tensor in self.constants.values()]:
            raise PolicyError(f"The exported program {_CHANGES_ITSELF}")
        return [values[self.outputs[output].text] for output in outputs]

    def part_for(self, *outputs: int) -> "Program":
        """The program with only the nodes and inputs that these outputs need. Refused if one of those nodes is random.

        In-place operators are kept, since they may affect the output through a view. So are assertions on kept values.
        """
        names = {self.outputs[output].text for output in outputs}
        needed = self.needed_for(outputs[0], forced=lambda node: _writes(node) or not names.isdisjoint(node.results))
        for node in needed:
            _refuse_random(node)
        wanted = {*names, *(name for node in needed for name in node.operands)}
        kept = {*needed, *(node for node in self.nodes if not node.results and set(node.operands) <= wanted)}
        places = [place for place, name in enumerate(self.inputs) if name in wanted] or [0]
        return replace(
            self,
            inputs=[self.inputs[place] for place in places],
            ports=[self.ports[place] for place in places],
            nodes=[node for node in self.nodes if node in kept],
        )

    @property
    def writes_in_place(self) -> bool:
        return any(map(_writes, self.nodes))

    def require_deterministic(self) -> None:
        for node in self.nodes:
            _refuse_random(node)

    def signature(self) -> list[object]:
        constants = [(name, str(t.dtype), t.double().numpy()) for name, t in self.constants.items()]
        nodes = [repr((node.target, node.positional, node.keywords, node.outputs)) for node in self.nodes]
        return [constants, self.inputs, repr(self.ports), nodes, repr(self.outputs)]


def read_program(archive: Archive) -> Program:
    if "data/weights/model_weights_config.json" not in archive or "models/model.json" not in archive:
        raise PolicyError(
            f"{archive.label} holds compiled code, or pickled weights as torch wrote them before 2.9; neither is ever "
            f"run. Export it again with a newer torch. {WAY_ROUND}"
        )
    try:
        module = json.loads(archive.read("models/model.json"))["graph_module"]
        graph, call = module["graph"], module["module_call_graph"][0]["signature"]
        if any("user_output" not in spec for spec in module["signature"]["output_specs"]):
            raise PolicyError(f"{archive.label} {_CHANGES_ITSELF}")
        constants, inputs = _inputs(archive, module["signature"]["input_specs"])
        keys = _leaf_names(call["in_spec"], inputs)
        ports = [_port(key, graph["tensor_values"][name]) for key, name in zip(keys, inputs, strict=True)]
        outputs = [_argument(output, "") for output in graph["outputs"]]
        names = _leaf_names(call["out_spec"], [str(i) for i in range(len(outputs))])
        named = [(name, output) for name, output in zip(names, outputs, strict=True) if isinstance(output, Name)]
        if not named or not ports:
            raise ValueError("no input or no output")
        metas = [graph["tensor_values"].get(output.text) for _, output in named]
        shapes = [meta and tuple(size.get("as_int") for size in meta["sizes"]) for meta in metas]
        names, outputs = [name for name, _ in named], [output for _, output in named]
        return Program(constants, inputs, _nodes(graph, ""), outputs, ports, names, shapes)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError):
        raise archive.damaged("its graph cannot be read") from None


def _inputs(archive: Archive, specs: list[Any]) -> tuple[dict[str, torch.Tensor], list[str]]:
    stored = {}
    for folder in ("weights", "constants"):
        for name, entry in json.loads(archive.read(f"data/{folder}/model_{folder}_config.json"))["config"].items():
            if entry["use_pickle"]:
                raise PolicyError(f"{archive.label} holds {name!r} as a pickle, which is never run. {WAY_ROUND}")
            stored[name] = (f"data/{folder}/{entry['path_name']}", entry["tensor_meta"])
    constants, inputs, room = {}, [], limits.POLICY_BYTES
    for spec in specs:
        ((kind, fields),) = spec.items()
        if kind == "user_input" and "as_tensor" in fields["arg"]:
            inputs.append(fields["arg"]["as_tensor"]["name"])
        elif kind in ("parameter", "buffer", "tensor_constant"):
            path, meta = stored[fields[f"{kind}_name"]]
            room -= max(archive.entries[path].file_size, math.prod(size["as_int"] for size in meta["sizes"]))
            if room < 0:
                raise too_large(archive.label)
            constants[fields["arg"]["name"]] = _tensor(archive.read(path), meta)
        elif kind not in ("constant_input", "user_input"):  # a constant argument is already built into the graph
            raise PolicyError(f"{archive.label} takes a {kind}, which is not a tensor. {WAY_ROUND}")
    return constants, inputs


def _tensor(data: bytes, meta: dict[str, Any]) -> torch.Tensor:
    sizes, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
    dtype = _TYPES[meta["dtype"]]
    storage = torch.frombuffer(bytearray(data), dtype=dtype).clone() if data else torch.empty(0, dtype=dtype)
    return storage.as_strided(sizes, strides, meta["storage_offset"]["as_int"])


def _port(name: str, meta: dict[str, Any]) -> Port:
    dtype = str(_TYPES[meta["dtype"]]).removeprefix("torch.")
    if dtype == "bfloat16":
        raise PolicyError(f"The exported program takes bfloat16. {WAY_ROUND}")
    return Port(name, tuple(size.get("as_int") for size in meta["sizes"]), dtype)


def _leaf_names(tree: str, fallback: list[str]) -> list[str]:
    """The dict keys of the inputs or outputs in torch's serialised pytree. `fallback` names those without a key."""

    def keys(node: dict[str, Any], key: str | None) -> list[str | None]:
        if node["type"] is None:
            return [key]
        children = node["children_spec"]
        names = (
            json.loads(node["context"]) if re.search(r"\.(dict|OrderedDict)$", node["type"]) else [None] * len(children)
        )
        return [leaf for child, name in zip(children, names, strict=True) for leaf in keys(child, name)]

    found = keys(json.loads(tree)[1], None)
    if len(found) != len(fallback):
        return fallback
    return [other if key is None else str(key) for key, other in zip(found, fallback, strict=True)]


def _nodes(graph: dict[str, Any], scope: str) -> list[TorchNode]:
    nodes: list[TorchNode] = []
    for position, node in enumerate(graph["nodes"]):
        target, outputs = node["target"].removeprefix("torch.ops."), [_argument(o, scope) for o in node["outputs"]]
        if target == "higher_order.wrap_with_set_grad_enabled":  # a `with torch.no_grad()` block: inline it
            inner, inside = node["inputs"][1]["arg"]["as_graph"]["graph"], f"{scope}{position}/"
            given = [_argument(entry["arg"], scope) for entry in node["inputs"][2:]]
            nodes += _renamings(given, [_argument(name, inside) for name in inner["inputs"]]) + _nodes(inner, inside)
            nodes += _renamings([_argument(name, inside) for name in inner["outputs"]], outputs)
            continue
        function(target)  # raises for an operator that a file may not use
        arguments: dict[bool, dict[str, Any]] = {True: {}, False: {}}
        for entry in node["inputs"]:
            arguments[entry["kind"] == 1][entry["name"]] = _argument(entry["arg"], scope)
        nodes.append(TorchNode(target, arguments[True], arguments[False], outputs))
    return nodes


def _renamings(sources: list[Name], targets: list[Name]) -> list[TorchNode]:
    return [TorchNode("aten.alias.default", {"self": a}, {}, [b]) for a, b in zip(sources, targets, strict=True)]


def _writes(node: TorchNode) -> bool:
    return hasattr(operation := function(node.target), "_schema") and operation._schema.is_mutable


def _refuse_random(node: TorchNode) -> None:
    target, operation, arguments = node.target, function(node.target), node.positional | node.keywords
    seeded = torch.Tag.nondeterministic_seeded in getattr(operation, "tags", ())
    declared = [argument.name for argument in operation._schema.arguments] if hasattr(operation, "_schema") else []
    switches = [name for name in _RANDOM_ONLY_IF if name in declared]
    if "dropout" in declared:  # a recurrent layer: training mode makes it random only if its dropout is set
        switches = switches if arguments.get("dropout") else ["dropout"]
    if any(arguments.get(name) for name in switches) or (seeded and not switches):
        raise PolicyError(
            f"The exported program has {target}, which is random or in training mode. "
            "Export it in eval mode, with a deterministic action."
        )


def _argument(argument: dict[str, Any], scope: str) -> Any:
    ((kind, value),) = argument.items()
    if kind in _PLAIN:
        return value
    if kind in ("as_tensor", "as_name"):
        return Name(scope + (value["name"] if kind == "as_tensor" else value))
    if kind == "as_tensors":
        return [Name(scope + item["name"]) for item in value]
    if kind in ("as_sym_int", "as_sym_bool", "as_sym_float", "as_optional_tensor"):
        return _argument(value, scope)
    if kind in ("as_sym_ints", "as_sym_bools", "as_sym_floats", "as_optional_tensors"):
        return [_argument(item, scope) for item in value]
    if kind in ("as_float", "as_floats"):
        return float(value) if kind == "as_float" else [float(item) for item in value]
    if kind in ("as_scalar_type", "as_memory_format"):
        return _TYPES[value] if kind == "as_scalar_type" else getattr(torch, _FORMATS[value - 1])
    if kind == "as_layout" and value == _STRIDED:
        return torch.strided
    if kind in ("as_none", "as_device"):
        return None if kind == "as_none" else torch.device("cpu")
    raise PolicyError(
        f"The exported program has an argument of the kind {kind}, which is not run from a file. {WAY_ROUND}"
    )
