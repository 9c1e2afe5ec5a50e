"""Autograd functions on the C kernels. They take float32 CPU tensors in any layout, and give channels-last ones."""
