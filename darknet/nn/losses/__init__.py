"""What the box losses share: overlap measures and target assignment."""
