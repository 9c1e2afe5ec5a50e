"""Other libraries' checkpoints as cfg networks."""
