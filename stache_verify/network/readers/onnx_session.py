"""Starting onnxruntime: in one way for a policy, and for the single steps that a reading leaves to it."""

from typing import Any


def start_session(model: bytes, options: Any = None) -> Any:
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors reach the user through ours
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
