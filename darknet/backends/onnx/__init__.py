"""Writes a graph as ONNX, and runs our ONNX files. These modules need the extra [onnx]."""
