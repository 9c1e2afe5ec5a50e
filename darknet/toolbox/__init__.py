"""Checking, refitting, pruning and profiling networks."""
