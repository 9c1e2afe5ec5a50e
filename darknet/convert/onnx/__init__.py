"""ONNX export, from the Engine's graph, in standard operators. These modules need the extra [onnx]."""
