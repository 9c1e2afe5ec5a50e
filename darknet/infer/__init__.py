"""From a picture or a text to results."""
