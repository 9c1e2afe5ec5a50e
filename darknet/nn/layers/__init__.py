"""One file for each type of section, and their base classes."""
