"""Darknet's weight update: the learning-rate policies and the step itself."""
