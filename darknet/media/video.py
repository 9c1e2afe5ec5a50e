"""Frames from a file, a camera or a stream, decoded while the caller works; and frames into a video file."""

import os
import queue
import re
import threading
import time
import uuid
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path

import cv2

from darknet.common.errors import DarknetError, PathLike, warn
from darknet.formats.files import require_writable
from darknet.media.pictures import Pixels

_AHEAD = 8
_TIMEOUT_MS = 10_000
_USUAL_FPS = 25.0
_CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "XVID", ".webm": "VP80"}


def _without_password(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url)


class VideoSource:
    """Read it once. A file gives every frame. A live source gives its latest, and is retried for `retry` seconds."""

    def __init__(self, source: PathLike | int, retry: float = 30) -> None:
        text = str(source) if isinstance(source, int) else os.fspath(source)
        is_file = not isinstance(source, int) and Path(text).is_file()
        is_camera = text.isdecimal() and not is_file
        self._target: str | int = int(text) if is_camera else text
        self.name = f"camera {text}" if is_camera else _without_password(text)
        if not (is_camera or is_file or "://" in text or text.startswith("/dev/") or "%" in text):
            raise DarknetError("video not found; give a file, a camera's number or a URL", text)
        self._retry = retry
        self._capture = self._open()
        if not self._capture.isOpened():
            cause = "it is damaged, or is not a video" if is_file else "check that it is there and switched on"
            raise DarknetError(f"cannot open this video: {cause}", self.name)
        self.frames = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)  # as its header says
        self._on_web = text.lower().startswith(("http:", "https:"))  # where a file and a stream look alike
        is_sequence = "%" in text.partition("://")[0]  # numbered pictures, as frame%03d.png
        has_end = is_file or (self.frames > 0 and (self._on_web or is_sequence))
        self.live = not has_end
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0 < fps <= 1000 else _USUAL_FPS
        self._queue: queue.Queue[Pixels | BaseException | None] = queue.Queue(1 if self.live else _AHEAD)
        self._closed = threading.Event()

    def _open(self) -> cv2.VideoCapture:
        if isinstance(self._target, str) and "://" in self._target:
            limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, _TIMEOUT_MS]
            return cv2.VideoCapture(self._target, cv2.CAP_FFMPEG, limits)
        return cv2.VideoCapture(self._target)

    def _decoded(self) -> Iterator[Pixels]:
        count = 0
        lost_at = None
        first = b""
        while not self._closed.is_set():
            good, pixels = self._capture.read()
            if good:
                if self._on_web and lost_at and pixels.tobytes() == first:  # it was a file, and has begun again
                    return
                first = first or pixels.tobytes()
                count += 1
                lost_at = None
                yield pixels
            elif self.live:
                if lost_at is None:
                    lost_at = time.monotonic()
                    warn(f"the stream was lost; trying again for {self._retry:g} seconds", self.name)
                if time.monotonic() - lost_at >= self._retry:
                    raise DarknetError("the stream was lost, and did not come back", self.name)
                self._closed.wait(min(0.2 + (time.monotonic() - lost_at) / 2, 5))
                self._capture.release()
                self._capture = self._open()
            else:
                if not count:
                    raise DarknetError("no frame of this video can be decoded", self.name)
                if count < 0.99 * self.frames - 2:  # a header's count may be an estimate
                    warn(f"only {count} of its {self.frames} frames could be decoded; it may be cut off", self.name)
                return

    def _hand_over(self, item: Pixels | BaseException | None, replace: bool = False) -> None:
        if replace:
            with suppress(queue.Empty):
                self._queue.get_nowait()
        while not self._closed.is_set():
            with suppress(queue.Full):
                self._queue.put(item, timeout=0.1)
                return

    def _read(self) -> None:
        try:
            for pixels in self._decoded():
                self._hand_over(pixels, replace=self.live)
            self._hand_over(None)
        except Exception as error:
            self._hand_over(error)
        finally:
            self._capture.release()

    def _take(self) -> Pixels | BaseException | None:
        while True:
            with suppress(queue.Empty):
                return self._queue.get(timeout=0.1)  # on Windows, Ctrl-C cannot break a wait that has no end

    def read(self) -> Generator[Pixels, None, None]:
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        try:
            while (item := self._take()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            self._closed.set()
            reader.join(2)


class VideoFile:
    """It takes its name once it is closed, however early, and is playable then."""

    def __init__(self, path: Path, fps: float) -> None:
        if path.suffix.lower() not in _CODECS:
            raise DarknetError(f"a video's name must end in one of {', '.join(_CODECS)}", path)
        require_writable(path.parent, "folder")
        self._path, self._fps = path, fps
        self._scratch = path.with_name(f".{uuid.uuid4().hex}.part{path.suffix.lower()}")
        self._writer: cv2.VideoWriter | None = None

    def write(self, pixels: Pixels) -> None:
        if self._writer is None:
            codec = cv2.VideoWriter.fourcc(*_CODECS[self._scratch.suffix])
            self._size = pixels.shape[1::-1]
            self._writer = cv2.VideoWriter(str(self._scratch), codec, self._fps, self._size)
        if not self._writer.isOpened():
            raise DarknetError("this OpenCV cannot write such a video; try .avi or .mp4", self._path)
        self._writer.write(pixels if pixels.shape[1::-1] == self._size else cv2.resize(pixels, self._size))

    def close(self) -> None:
        if self._writer is None or not self._writer.isOpened():
            return
        self._writer.release()
        trial = cv2.VideoCapture(str(self._scratch))
        playable = trial.grab()  # OpenCV does not report a full disk
        trial.release()
        if not playable:
            self._scratch.unlink(missing_ok=True)
            raise DarknetError("cannot write this video; is the disk full?", self._path)
        self._scratch.replace(self._path)
