"""Runs a graph on a GPU."""
