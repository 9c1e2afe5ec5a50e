"""The graph from pixels to boxes: plain typed data, and the passes over it. Backends see nothing else. No torch."""
