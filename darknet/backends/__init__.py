"""Ways to run a graph. Only `protocol`, `cpu`, `host` and the running half of `onnx` are free of torch."""
