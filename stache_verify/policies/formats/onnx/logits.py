"""Finding the logits of an ONNX model: the input of its final softmax."""

import onnx

_SOFTMAXES = ("Softmax", "LogSoftmax")
_KEEPING_VALUES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast")


def with_logits(model: bytes, output: str) -> tuple[bytes, str] | None:
    """The model with the logits as an extra output, and that output's name. None unless a softmax gives `output`."""
    parsed = onnx.load_model_from_string(model)
    makers = {name: node for node in parsed.graph.node if node.domain in ("", "ai.onnx") for name in node.output}
    name, logits = output, None
    while (node := makers.pop(name, None)) is not None and node.op_type in (*_SOFTMAXES, *_KEEPING_VALUES):
        name = node.input[0]
        if node.op_type in _SOFTMAXES:
            logits = name
    if logits is None:
        return None
    if logits not in (port.name for port in parsed.graph.output):
        parsed.graph.output.add(name=logits)
    return parsed.SerializeToString(), logits
