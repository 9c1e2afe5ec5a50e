"""The detection layers and their losses."""
