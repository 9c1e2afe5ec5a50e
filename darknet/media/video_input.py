"""One connection to a video: a file or a stream through PyAV, or a camera through OpenCV."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from darknet.common.errors import DarknetError, import_dependency
from darknet.media.frame_count import FrameCount
from darknet.media.levels import as_bytes
from darknet.media.pictures import Pixels, in_colour

_TIMEOUT_SECONDS = 10
_USUAL_RATE = Fraction(25)
_CLOCK_RATE = 1000  # a rate this high is only the unit of the time stamps, as in a browser's recording
_UNTIMED_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe")  # streams that have no time stamps of their own


class Frame(NamedTuple):
    pixels: Pixels  # upright
    time: float  # seconds from the start
    duration: float
    number: int = 0  # in a file, counted from 1 with the frames that are lost; 0 for a live source


class Sound(NamedTuple):
    samples: Any  # PyAV's AudioFrame
    time: float


class VideoFacts(NamedTuple):
    rate: Fraction  # frames a second, on average
    peak_rate: Fraction
    seconds: float | None = None  # as the header says
    has_sound: bool = False


def _plausible(*rates: Fraction | float | None) -> Fraction:
    """The first of these that can be a frame rate, or else 25."""
    rate = next((own for own in rates if own and 0 < own < _CLOCK_RATE), _USUAL_RATE)
    return Fraction(rate).limit_denominator(10_000)


class CameraInput:
    """A local camera. Its frames are timed by the clock."""

    pixel_aspect = Fraction(1)

    def __init__(self, target: int | str, name: str) -> None:
        self._capture = cv2.VideoCapture(target)
        if not self._capture.isOpened():
            raise DarknetError("cannot open this video: check that it is there and switched on", name)
        rate = _plausible(self._capture.get(cv2.CAP_PROP_FPS))
        self.facts = VideoFacts(rate, rate)
        self.seconds_read = 0.0

    def frames(self, _: Callable[[Sound], None] | None) -> Iterator[Frame]:
        start = time.monotonic()
        while (pixels := self._capture.read()[1]) is not None:
            yield Frame(pixels, time.monotonic() - start, float(1 / self.facts.rate))

    def close(self) -> None:
        self._capture.release()


class MediaInput:
    """A file or a network stream."""

    def __init__(self, target: Path | str, name: str, value_range: str = "") -> None:
        """`target` is a file, a pattern of numbered pictures, or as a string a URL."""
        av = self._av = import_dependency("av")
        is_file = isinstance(target, Path)
        if isinstance(target, Path):  # with a relative name, FFmpeg would take a colon for the end of a protocol
            address, options, timeout = str(target.absolute()), {"protocol_whitelist": "file"}, None
            if target.suffix.lower() == ".avi":  # read by its index, or each frame after a lost one gets the wrong time
                options["fflags"] = "+sortdts"
        else:
            address, options, timeout = target, {"rtsp_flags": "prefer_tcp"}, _TIMEOUT_SECONDS
        try:
            self._container = av.open(address, options=options, timeout=timeout, metadata_errors="replace")
        except av.FFmpegError as error:
            cause = "it is damaged, or is not a video" if is_file else "check that it is there and switched on"
            raise DarknetError(f"cannot open this video ({error.strerror}): {cause}", name) from None
        self._video, self._audio = (self._container.streams.best(kind) for kind in ("video", "audio"))
        if self._video is None or self._video.codec_context is None:
            self.close()
            raise DarknetError("cannot open this video: it has no pictures, or none that can be decoded", name)
        if is_file:  # decoding threads hold frames back, which would delay a live stream
            self._video.thread_type = "AUTO"
        self._has_own_times = is_file or self._container.format.name not in _UNTIMED_FORMATS
        self.facts = self._read_facts()
        self.pixel_aspect = self._video.sample_aspect_ratio or Fraction(1)
        self.seconds_read = 0.0
        self._value_range = value_range
        file = target if isinstance(target, Path) and target.is_file() else None
        self._count = FrameCount(float(1 / self.facts.rate), self._container.format.name, file)

    @property
    def damage(self) -> str | None:
        """What was wrong with the frames that have been read, if anything."""
        if self._count.damaged_at is None:
            return None
        lost = f"{self._count.lost} frames are lost, and the others keep their numbers"
        effect = lost if self._count.lost else "frames may be garbled"
        return f"it is damaged near {self._count.damaged_at:.1f} seconds: {effect}"

    def _read_facts(self) -> VideoFacts:
        video, duration = self._video, self._container.duration
        rate = _plausible(video.average_rate, video.guessed_rate)
        by_count = video.frames / video.average_rate if video.frames and video.average_rate else 0
        seconds = float(by_count or (duration or 0) / self._av.time_base)
        has_sound = self._audio is not None and self._audio.codec_context is not None
        return VideoFacts(rate, max(rate, _plausible(video.guessed_rate, rate)), seconds or None, has_sound)

    def _decoded(self, with_sound: bool) -> Iterator[Any]:
        """A damaged packet is passed over. A damaged container, or a lost connection, is the end."""
        start = (self._container.start_time or 0) / self._av.time_base
        try:
            for packet in self._container.demux():
                if packet.pts is not None:
                    end = float((packet.pts + (packet.duration or 0)) * packet.time_base) - start
                    self.seconds_read = max(self.seconds_read, end)
                holds_frame = packet.stream is self._video and packet.pts is not None and not packet.is_discard
                self._count.add_packet(packet, float(packet.pts * packet.time_base) - start if holds_frame else None)
                if packet.stream is self._video or (with_sound and packet.stream is self._audio):
                    try:
                        yield from packet.decode()
                    except self._av.FFmpegError:
                        if packet.stream is self._video:
                            self._count.note_damage()
        except (self._av.FFmpegError, IndexError):  # the latter when a stream appears that the header lacks
            with suppress(self._av.FFmpegError):
                yield from self._video.decode(None)

    def frames(self, take_sound: Callable[[Sound], None] | None) -> Iterator[Frame]:
        start, opened = (self._container.start_time or 0) / self._av.time_base, time.monotonic()
        interval, latest = float(1 / self.facts.rate), None
        for frame in self._decoded(with_sound=bool(take_sound) and self.facts.has_sound):
            stamp = None if frame.time is None else frame.time - start
            if isinstance(frame, self._av.AudioFrame):
                if take_sound and stamp is not None:
                    take_sound(Sound(frame, stamp))
                continue
            if frame.is_corrupt:
                self._count.note_damage()
            number = self._count.next_number(stamp)
            if not self._has_own_times:
                stamp = time.monotonic() - opened
            if stamp is None or (latest is not None and stamp <= latest):
                stamp = 0.0 if latest is None else latest + interval
            duration = float(frame.duration * frame.time_base) if frame.duration and frame.time_base else 0
            latest = stamp
            self.seconds_read = max(self.seconds_read, stamp + interval)
            yield Frame(self._upright(frame), stamp, duration if duration > 1 / _CLOCK_RATE else interval, number)

    def _upright(self, frame: Any) -> Pixels:
        """A phone stores its frames as its sensor lies, with a note of how to turn them."""
        turns, aspect = round(frame.rotation / 90) % 4, self._video.sample_aspect_ratio or Fraction(1)
        self.pixel_aspect = 1 / aspect if turns % 2 else aspect
        return np.ascontiguousarray(np.rot90(self._as_bgr(frame), turns))

    def _as_bgr(self, frame: Any) -> Pixels:
        """A thermal or scientific camera's deep frames are scaled as 16-bit pictures are. Ordinary HDR video is not."""
        bits, is_grey = frame.format.components[0].bits, len(frame.format.components) == 1
        if bits <= 8 or not (is_grey or bits >= 16):
            return frame.to_ndarray(format="bgr24")
        if is_grey:
            values = frame.to_ndarray(format="gray16le")[:, :, None]
        else:
            values = frame.to_ndarray(format="rgb48le")[:, :, ::-1]
        return in_colour(as_bytes(values, self._value_range))

    def close(self) -> None:
        self._container.close()
