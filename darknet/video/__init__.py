"""Runs a detector on videos, cameras and streams, as `detector demo` does."""
