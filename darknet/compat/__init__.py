"""Stand-ins for the interfaces that old scripts use."""
