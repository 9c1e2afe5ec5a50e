"""Errors, limits, shapes, dialects, progress bars and signals. No torch."""
