"""A VNN-LIB file in place of a domain and its properties."""

import math
from collections.abc import Sequence
from typing import Any

from stache_verify.claims.property import Property
from stache_verify.claims.vnnlib.declarations import DeclaredNetwork, DeclaredTensor
from stache_verify.claims.vnnlib.query import Query, read_vnnlib
from stache_verify.domains.domain import Domain
from stache_verify.policies.formats.ports import Port
from stache_verify.policies.formats.side_by_side import SideBySide, input_names
from stache_verify.policies.policy import Policy
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.files import PathLike
from stache_verify.tasks.common.inputs import Inputs, load_policies, parsing_properties, start_budget

_OWN_FILE = "Give the property file that belongs to it."


def from_vnnlib(
    path: PathLike, sources: Sequence[Any], domain: Any, inputs: Inputs
) -> tuple[list[Policy], Domain, list[Property]]:
    """Load the networks that a file is about. Those of a 2.0 file become one policy."""
    if domain is not None:
        raise InputError(f"{path} is VNN-LIB, which declares its own inputs and outputs. Leave --domain out.")
    with parsing_properties(start_budget(inputs)):
        query = read_vnnlib(path)
    if not query.networks:
        policies = load_policies(sources, inputs)
        ports: Sequence[Port] = getattr(policies[-1], "ports", ())
        shape = _shape(path, ports[0], len(query.inputs)) if len(ports) == 1 else None
        return policies, query.domain(shape if shape and len(shape) > 1 else None), [query.property]
    pairs = list(zip(query.networks, _load(path, query, sources, inputs), strict=True))
    shapes = {name: shape for network, policy in pairs for name, shape in _input_shapes(path, network, policy).items()}
    tensors = [_for_each_tensor(path, network, policy) for network, policy in pairs]
    if len(shapes) == len(tensors[0]) == 1:
        return tensors[0], query.domain(*shapes.values()), [query.property]
    return [SideBySide(tensors)], query.domain(shapes), [query.property]


def _load(path: PathLike, query: Query, sources: Sequence[Any], inputs: Inputs) -> list[Policy]:
    """A policy for each declared network. Those that are `equal-to` another may all be left out of `sources`."""
    given = [network for network in query.networks if network.equal_to is None or len(sources) == len(query.networks)]
    if len(sources) != len(given):
        raise InputError(
            f"{path} declares the networks {', '.join(network.name for network in query.networks):.200}, but the "
            f"number of files given is {len(sources)}. Give one for each, in that order."
        )
    options, files = inputs.copy(), [not isinstance(source, Policy) for source in sources]
    if inputs.get("policy_output") is None:  # load output 0 for now; `_for_each_tensor` selects each later
        several = (file and len(network.of_role("output")) > 1 for file, network in zip(files, given, strict=True))
        options["policy_output"] = [0 if needed else None for needed in several]
    loaded = {network.name: policy for network, policy in zip(given, load_policies(sources, options), strict=True)}
    for name, _, other in query.networks:
        if other is not None and loaded.setdefault(name, loaded[other]).sha256 != loaded[other].sha256:
            raise InputError(f"{path} says that {name} is equal to {other}, but their files differ. Give the same one.")
    return [loaded[network.name] for network in query.networks]


def _input_shapes(path: PathLike, network: DeclaredNetwork, policy: Policy) -> dict[str, tuple[int, ...]]:
    """For each declared input, the shape of the observation that fills it."""
    declared, ports = network.of_role("input"), {port.name: port for port in getattr(policy, "declared", ())}
    if len(declared) != len(names := input_names(policy)):
        raise InputError(f"{path} declares {len(declared)} inputs of {network.name}, not {len(names)}. {_OWN_FILE}")
    _require_order(path, network, "input", names)
    return {tensor.name: _fitted(path, tensor, ports.get(name)) for tensor, name in zip(declared, names, strict=True)}


def _require_order(path: PathLike, network: DeclaredNetwork, role: str, names: Sequence[str]) -> None:
    """Tensors are matched by position, so one that has the name of another position is ambiguous."""
    for place, tensor in enumerate(network.of_role(role)):
        if tensor.name in names and tensor.name != names[place]:
            raise InputError(
                f"{path} declares {tensor.name} as {role} {place + 1} of {network.name}, but in the network's file it "
                f"is {role} {names.index(tensor.name) + 1}. They are matched by position, so declare them in this "
                f"order: {', '.join(names):.200}."
            )


def _fitted(path: PathLike, tensor: DeclaredTensor, port: Port | None) -> tuple[int, ...]:
    if port is not None and tensor.dtype.lower() not in ("real", port.dtype):
        raise InputError(f"{path} declares {tensor.name} as {tensor.dtype}, but the network takes {port}. {_OWN_FILE}")
    own = port and _shape(path, port, math.prod(tensor.shape))
    return own or tuple(size for size in tensor.shape if size != 1) or (1,)


def _shape(path: PathLike, port: Port, count: int) -> tuple[int, ...] | None:
    """The shape to give `count` inputs so that they fill this input of the network, or None if that is unknown."""
    if None in port.shape[1:]:
        return None
    own = tuple(size for size in port.shape if size is not None and size != 1)
    if count not in (math.prod(own), math.prod(size or 1 for size in port.shape[1:])):
        raise InputError(f"{path} declares {count:,} inputs, but the network takes {port}. {_OWN_FILE}")
    return own if math.prod(own) == count else None


def _for_each_tensor(path: PathLike, network: DeclaredNetwork, policy: Any) -> list[Policy]:
    """A policy for each hidden tensor and output that is declared."""
    tensors, outputs = network.of_role("hidden", "output"), len(network.of_role("output"))
    if len(tensors) == 1:
        return [policy]
    from stache_verify.policies.formats.onnx.model import OnnxPolicy

    if type(policy) is not OnnxPolicy:
        raise InputError(f"{path} declares several tensors that {network.name} computes. Give it as an .onnx file.")
    names = [policy.output] if outputs == 1 else list(policy.output_names)
    if len(names) != outputs:
        raise InputError(f"{path} declares {outputs} outputs of {network.name}, not {len(names)}. {_OWN_FILE}")
    _require_order(path, network, "output", names)
    return [policy.returning(tensor.onnx_name or names.pop(0)) for tensor in tensors]
