"""Pictures, video and drawing. No torch."""

from darknet.common.errors import DarknetError

try:
    import cv2  # noqa: F401
except ImportError as error:
    _FIX = "pip uninstall -y opencv-python opencv-python-headless && pip install opencv-python-headless"
    raise DarknetError(f"OpenCV does not load ({error}); on a machine without a desktop, run: {_FIX}") from error
