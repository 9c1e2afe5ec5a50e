"""Runs a graph on the C kernels."""
