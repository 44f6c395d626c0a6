"""Starting onnxruntime sessions, with the same settings for policies and for the readers' single nodes."""

import tempfile
from pathlib import Path
from typing import Any

# These only put a convolution's channels in the order that suits the processor, with operators of their own.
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
