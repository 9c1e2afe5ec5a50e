"""Runs a graph with torch, on any device."""
