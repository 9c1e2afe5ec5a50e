"""Frames from a file, a camera or a stream, decoded while the caller works."""

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path

from darknet.common.errors import DarknetError, PathLike, warn
from darknet.common.terminal import shown_name
from darknet.formats.paths import is_file
from darknet.media.video_input import CameraInput, Frame, MediaInput, Sound

_AHEAD = 8


class VideoSource:
    """A video file, camera or stream, which can be read once.

    A file gives every frame. A live source gives its latest frame, and if it is lost is retried for `retry` seconds.
    With `keeps_sound`, the sound is decoded too, and waits in `sound` for whoever writes it. `value_range` is the
    cfg's, for a video of 16 bits.
    """

    def __init__(
        self, source: PathLike | int, retry: float = 30, keeps_sound: bool = False, value_range: str = ""
    ) -> None:
        text = str(source) if isinstance(source, int) else os.fspath(source)
        is_on_disk = not isinstance(source, int) and is_file(Path(text))
        self._is_camera = not is_on_disk and (text.isdecimal() or text.startswith("/dev/video"))
        if " ! " in text and not is_on_disk:
            fix = "give the camera's number or device, or the stream's URL"
            raise DarknetError(f"the source is a GStreamer pipeline, and those are not read; {fix}")
        is_url = "://" in text and not is_on_disk
        is_sequence = "%" in text and not is_url  # numbered pictures, as frame%03d.png
        if not (self._is_camera or is_on_disk or is_url or is_sequence or text.startswith("/dev/")):
            raise DarknetError("video not found; give a file, a camera's number or a URL", text)
        self._target = text if is_url or self._is_camera else Path(text)
        self.name = f"camera {text}" if self._is_camera else shown_name(text)
        self.stem = "video" if is_url else Path(text).stem  # for the names of files
        self._value_range = value_range
        self._input = self._connect()
        self.facts = self._input.facts
        self._on_web = text.lower().startswith(("http:", "https:"))  # where a file and a stream look alike
        self.live = self._is_camera or (is_url and not (self._on_web and self.facts.seconds))
        self.sound: deque[Sound] = deque()
        self.has_ended = False  # every frame has been taken
        self._retry, self._keeps_sound = retry, keeps_sound
        self._queue: queue.Queue[Frame | BaseException | None] = queue.Queue(1 if self.live else _AHEAD)
        self._closed = threading.Event()

    @property
    def pixel_aspect(self) -> Fraction:
        return self._input.pixel_aspect

    def _connect(self) -> CameraInput | MediaInput:
        if self._is_camera:
            return CameraInput(int(text) if (text := str(self._target)).isdecimal() else text, self.name)
        return MediaInput(self._target, self.name, self._value_range)

    def _frames_from(self, start: float) -> Iterator[Frame]:
        """The frames of the present connection, with `start` seconds added to their times."""

        def take_sound(sound: Sound) -> None:
            self.sound.append(Sound(sound.samples, start + sound.time))

        with closing(self._input):
            for frame in self._input.frames(take_sound if self._keeps_sound else None):
                if self._closed.is_set():
                    return
                yield frame._replace(time=start + frame.time)

    def _recorded_frames(self) -> Iterator[Frame]:
        has_frames = False
        for frame in self._frames_from(0):
            has_frames = True
            yield frame
        if self._closed.is_set():
            return
        if not has_frames:
            raise DarknetError("no frame of this video can be decoded", self.name)
        if isinstance(self._input, MediaInput) and (damage := self._input.damage):
            warn(damage, self.name)
        stated, read = self.facts.seconds or 0, self._input.seconds_read
        if read < 0.99 * stated - 2 / self.facts.rate:  # a header's length may be an estimate
            warn(f"only {read:.1f} of its {stated:.1f} seconds could be decoded; it may be cut off", self.name)

    def _reconnect(self, lost_at: float) -> bool:
        """Connects again, or raises DarknetError once the time is up. False if the source was stopped meanwhile."""
        while (waited := time.monotonic() - lost_at) < self._retry:
            if self._closed.wait(min(0.2 + waited / 2, 5)):
                return False
            with suppress(DarknetError):
                self._input = self._connect()
                return True
        raise DarknetError("the stream was lost, and did not come back", self.name)

    def _live_frames(self) -> Iterator[Frame]:
        """Frames across reconnections. The time for which the stream was away stays as a gap in their times."""
        start = reached = 0.0  # in the video's time: where this connection began, and where its latest frame ends
        first_pixels = b""
        lost_at: float | None = None
        while True:
            for frame in self._frames_from(start):
                if self._on_web and lost_at and frame.pixels.tobytes() == first_pixels:
                    return  # the URL is a file, and has begun again
                first_pixels = first_pixels or frame.pixels.tobytes()
                reached = frame.time + frame.duration
                lost_at = None
                yield frame._replace(number=0)
            if self._closed.is_set():
                return
            if lost_at is None:
                lost_at = time.monotonic()
                warn(f"the stream was lost; trying again for {self._retry:g} seconds", self.name)
            if not self._reconnect(lost_at):
                return
            start = reached + time.monotonic() - lost_at

    def _hand_over(self, item: Frame | BaseException | None, replace: bool = False) -> None:
        if replace:
            with suppress(queue.Empty):
                self._queue.get_nowait()
        while not self._closed.is_set():
            with suppress(queue.Full):
                self._queue.put(item, timeout=0.1)
                return

    def _read(self) -> None:
        try:
            for frame in self._live_frames() if self.live else self._recorded_frames():
                self._hand_over(frame, replace=self.live)
            self._hand_over(None)
        except Exception as error:
            self._hand_over(error)

    def _take(self) -> Frame | BaseException | None:
        while not self._closed.is_set():
            with suppress(queue.Empty):
                return self._queue.get(timeout=0.1)  # on Windows, Ctrl-C cannot break a wait that has no end
        return None

    def stop(self) -> None:
        """From any thread: `read` ends soon, even while it waits for a stream."""
        self._closed.set()

    def read(self) -> Generator[Frame, None, None]:
        """Yields the frames, which a thread of its own decodes ahead."""
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        try:
            while (item := self._take()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
            self.has_ended = not self._closed.is_set()
        finally:
            self._closed.set()
            reader.join(2)
