"""One training loop, and the tasks that feed it."""
