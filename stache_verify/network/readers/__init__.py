"""Readers: they translate ONNX and torch networks into the kernel's graph."""
