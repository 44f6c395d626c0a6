"""Starts onnxruntime sessions with the same settings, to run a whole policy or one node of a model that is read."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.kernel.network.graph import Unreadable

MICROSOFT = "com.microsoft"  # the domain of onnxruntime's own operators
_IR_VERSION = 10
# Optimisers that `optimised` turns off. They only reorder a convolution's channels, with operators that we do not read.
_LAYOUT_OPTIMISERS = ("NchwcTransformer", "NhwcTransformer")


def start_session(model: bytes, options: Any = None, **settings: Any) -> Any:
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 4  # log only fatal errors, since we report its exceptions ourselves
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False, **settings)


def optimised(model: bytes, *left_out: str) -> bytes:
    """The model as onnxruntime optimises it by default, without the optimisers named in `left_out`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(saved := Path(folder, "optimised.onnx"))
        start_session(model, options, disabled_optimizers=[*_LAYOUT_OPTIMISERS, *left_out])
        return saved.read_bytes()


def run_alone(node: Any, inputs: list[Array | None], opset: int) -> list[Array]:
    """Run one node in onnxruntime. A node whose inputs are all constant is worked out so, to match to the last bit."""
    from onnx import ValueInfoProto, helper, numpy_helper

    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return [numpy_helper.to_array(node.attribute[0].t)]
    if node.op_type == "Identity":
        return [np.asarray(inputs[0])]
    names = ["" if value is None else f"input {position}" for position, value in enumerate(inputs)]
    outputs = [f"output {position}" for position in range(len(node.output))]
    alone = helper.make_node(node.op_type, names, outputs, domain=node.domain)
    alone.attribute.extend(node.attribute)
    tensors = [
        numpy_helper.from_array(value, name) for name, value in zip(names, inputs, strict=True) if value is not None
    ]
    graph = helper.make_graph([alone], "step", [], [ValueInfoProto(name=name) for name in outputs], tensors)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    try:
        return [np.asarray(result) for result in start_session(model.SerializeToString()).run(None, {})]
    except Exception:  # onnxruntime's errors have no common root
        raise Unreadable(f"its {node.op_type} cannot be computed alone") from None
