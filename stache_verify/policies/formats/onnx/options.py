"""Whether the options of a user's onnxruntime session leave its model as it is.

Most only say how to run it, such as on how many threads. But some replace its weights, and no attribute shows that.
"""

from typing import Any

import numpy as np
import onnx
import onnxruntime

from stache_verify.policies.formats.onnx.file import messages_in

_APPROXIMATIONS = (
    "optimization.enable_gelu_approximation",
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "session.enable_quant_qdq_cleanup",
)


def options_of(session: Any) -> Any:
    """A copy of the session's options, changed so that a new session made with them writes no file."""
    options = session._sess.session_options
    options.optimized_model_filepath, options.enable_profiling = "", False
    return options


def keeps_model(session: Any, original: bytes) -> bool:
    """Whether the options surely replace no weight of `original`, the session's model, and turn on no approximation.

    Replacing external weights cannot be detected, so the answer is False for a model that has any. Other weights are
    replaced by name, and `add_initializer` refuses a name that the options already hold, so we try to add every name.
    Node outputs are tried too, since constant folding may turn one into a weight.
    """
    options, messages = options_of(session), list(messages_in(onnx.load_model_from_string(original)))
    tensors = [message for message in messages if isinstance(message, onnx.TensorProto)]
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors):
        return False
    computed = {name for message in messages if isinstance(message, onnx.NodeProto) for name in message.output}
    value = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32))
    try:
        for name in (computed | {tensor.name for tensor in tensors}) - {""}:
            options.add_initializer(name, value)
    except RuntimeError:
        return False
    return not any(_is_set(options, key) for key in _APPROXIMATIONS)


def _is_set(options: Any, key: str) -> bool:
    try:
        return bool(options.get_session_config_entry(key) != "0")
    except RuntimeError:  # it has no such entry
        return False
