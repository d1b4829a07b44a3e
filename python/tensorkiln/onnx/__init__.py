"""ONNX's own interfaces. `tensorkiln.compile` reads ONNX files without any of this, or the `onnx` package."""
