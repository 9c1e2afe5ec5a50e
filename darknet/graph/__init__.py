"""The small graph that layers lower to, and the passes over it. Backends see nothing else."""
