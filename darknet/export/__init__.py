"""Writes a network for another runtime, once the result has been seen to compute the same."""
