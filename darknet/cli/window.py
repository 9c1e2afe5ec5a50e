"""The window of `detector demo`."""

import os
import subprocess
import sys

import cv2

from darknet.media.pictures import Pixels

_ESCAPE = 27


def has_display() -> bool:
    """Whether a window can be opened. That is tried in another process, since OpenCV aborts if it cannot."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return False
    trial = [sys.executable, "-c", "import cv2; cv2.namedWindow('x')"]
    try:
        return subprocess.run(trial, capture_output=True, timeout=30).returncode == 0
    except subprocess.TimeoutExpired:  # as with a forwarded display that is gone
        return False


def show(title: str, pixels: Pixels) -> bool:
    """Shows the frame. Returns False once the user has pressed Esc or q, or closed the window."""
    cv2.imshow(title, pixels)
    try:
        if cv2.waitKey(1) & 0xFF in (_ESCAPE, ord("q")):
            return False
        return cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE) != 0
    except cv2.error:  # as some window systems answer for one that is gone
        return False
