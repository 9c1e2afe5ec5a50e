"""Data sets and augmentation."""

import darknet.media  # noqa: F401 - first, since it explains an OpenCV that does not load
