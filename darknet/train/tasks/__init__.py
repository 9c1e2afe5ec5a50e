"""What the training loop needs for each kind of network: batches and a score."""
