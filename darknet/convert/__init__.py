"""Other frameworks' models in, and ours out."""
