"""Writes a video that browsers play, with the time stamps and the sound of its source."""

import math
import numbers
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2

from darknet.common.errors import DarknetError, PathLike, import_dependency
from darknet.common.shape import Size
from darknet.formats.output_file import OutputFile
from darknet.formats.replacing import IRREPLACEABLE, OutputKind, check_output, is_irreplaceable
from darknet.media.pictures import Pixels, size_of_picture
from darknet.media.sources import PictureSource, as_pixels
from darknet.media.video import VideoSource
from darknet.media.video_input import Frame, Sound, VideoFacts

_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi", ".webm": "webm"}
_H264 = "libx264", {"preset": "superfast", "crf": "22", "bf": "0"}  # B-frames would blur the length of a sparse clip
_VP8 = "libvpx", {"deadline": "realtime", "cpu-used": "8", "crf": "10", "b": "8M"}
_SOUND_CODECS = {"webm": "libopus", "avi": "libmp3lame"}  # and else AAC
_TICKS = {"matroska": 1000, "webm": 1000, "mp4": 90_000, "mov": 90_000}  # in a second; AVI counts frames
_SAMPLE_RATE = 48_000
_USUAL_RATE = 25
_FROM_A_FILE = "darknet-torch: drawn from a file"
_BT601 = 6  # the matrix by which BGR becomes YUV


def require_video_name(path: Path) -> None:
    if path.suffix.lower() not in _CONTAINERS:
        raise DarknetError(f"a video's name must end in one of {', '.join(_CONTAINERS)}", path)


def is_drawn_from_a_file(path: Path) -> bool:
    """Whether it is a video that we wrote, and can write again."""
    av = import_dependency("av")
    with suppress(av.FFmpegError), av.open(str(path.absolute()), metadata_errors="replace") as container:
        return _FROM_A_FILE in container.metadata.values()
    return False


VIDEO = OutputKind("video", is_repeatable=is_drawn_from_a_file)


class _Steady:
    """What a `VideoFile` needs to know of frames that come at one rate, from nowhere that could give them again."""

    live, has_ended, pixel_aspect = True, True, Fraction(1)

    def __init__(self, rate: Fraction) -> None:
        self.facts, self.sound = VideoFacts(rate, rate, None, has_sound=False), deque[Sound]()


class VideoFile:
    """A video being written. `close` makes it playable, however early it comes.

    A live source's is playable at any moment, since a recording that a kill cuts short cannot be made again.
    """

    def __init__(self, path: Path, source: VideoSource | _Steady, keeps_earlier: bool = False) -> None:
        self._keeps_earlier = keeps_earlier
        require_video_name(path)
        self._av = import_dependency("av")
        self._path, self._source = path, source
        self._format = _CONTAINERS[path.suffix.lower()]
        self._tick = 1 / Fraction(_TICKS.get(self._format, source.facts.peak_rate))
        self._container: Any = None
        self._audio: Any = None
        self._sound_format: tuple[str, str, int] | None = None
        self._resamplers: dict[tuple[str, str, int], Any] = {}
        self._latest_tick, self._next_sample, self._end = -1, 0, 0.0
        self._has_failed = self._is_closed = False

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (self._av.FFmpegError, OSError) as error:
            self._has_failed = True
            raise DarknetError(f"cannot write this video: {error.strerror}", self._path) from None

    def _container_options(self) -> dict[str, str]:
        is_mp4 = self._format in ("mp4", "mov")
        if not self._source.live:
            return {"movflags": "faststart"} if is_mp4 else {}
        # An MP4 file is written in fragments of a second, and becomes an ordinary one when it is closed.
        fragments = {"movflags": "hybrid_fragmented", "frag_duration": "1000000"} if is_mp4 else {}
        return {"flush_packets": "1"} | fragments

    def _open(self, size: Size) -> None:
        av, facts = self._av, self._source.facts
        codec, options = _VP8 if self._format == "webm" else _H264
        if codec not in av.codecs_available:
            raise DarknetError(
                f"this build of PyAV has no {codec}; install its wheel, or try another suffix", self._path
            )
        self._size = size
        self._output = OutputFile(self._path, self._source.live, self._keeps_earlier)
        address, flags = str(Path(self._output.file.name).absolute()), self._container_options()
        self._container = av.open(address, "w", self._format, container_options=flags)
        if not self._source.live:
            self._container.metadata["comment"] = _FROM_A_FILE
        video = self._video = self._container.add_stream(codec, facts.rate, options)
        video.width, video.height = (side + side % 2 for side in size)  # colour is stored for two by two pixels
        video.pix_fmt = "yuv420p"
        video.time_base = video.codec_context.time_base = self._tick
        video.codec_context.sample_aspect_ratio = self._source.pixel_aspect
        video.codec_context.colorspace = _BT601
        video.codec_context.thread_type = "AUTO"
        if facts.has_sound:
            self._audio = self._container.add_stream(_SOUND_CODECS.get(self._format, "aac"), _SAMPLE_RATE)

    def _as_frame(self, pixels: Pixels) -> Any:
        if size_of_picture(pixels) != self._size:
            pixels = cv2.resize(pixels, self._size)
        even = cv2.copyMakeBorder(pixels, 0, len(pixels) % 2, 0, pixels.shape[1] % 2, cv2.BORDER_REPLICATE)
        return self._av.VideoFrame.from_ndarray(cv2.cvtColor(even, cv2.COLOR_BGR2YUV_I420), "yuv420p")

    def _in_first_format(self, samples: Any) -> list[Any]:
        """The encoder takes one format of sound, and a broadcast may change it, as from stereo to surround."""
        own = samples.format.name, samples.layout.name, samples.sample_rate
        self._sound_format = self._sound_format or own
        if own == self._sound_format:
            return [samples]
        if own not in self._resamplers:
            self._resamplers[own] = self._av.AudioResampler(*self._sound_format)
        samples.pts = None
        return self._resamplers[own].resample(samples)

    def _write_sound(self, until: float) -> None:
        waiting = self._source.sound
        while waiting and waiting[0].time < until:
            sound, time = waiting.popleft()
            for samples in self._in_first_format(sound) if self._audio else ():
                rate = samples.sample_rate
                if time * rate >= self._next_sample - samples.samples:  # or else it overlaps earlier sound
                    samples.pts, samples.time_base = max(round(time * rate), self._next_sample), Fraction(1, rate)
                    self._next_sample = samples.pts + samples.samples
                    self._container.mux(self._audio.encode(samples))

    def write(self, frame: Frame) -> None:
        if self._is_closed:
            raise DarknetError("this video is closed, so it takes no more frames", self._path)
        with self._reporting():
            if self._container is None:
                self._open(size_of_picture(frame.pixels))
            encoded = self._as_frame(frame.pixels)
            self._latest_tick = max(round(frame.time / self._tick), self._latest_tick + 1)
            encoded.pts, encoded.time_base = self._latest_tick, self._tick
            encoded.duration = max(round(frame.duration / self._tick), 1)
            self._container.mux(self._video.encode(encoded))
            self._end = frame.time + frame.duration
            self._write_sound(self._end)

    def close(self, is_whole: bool = True) -> None:
        """Finishes the file and gives it its name. Unless `is_whole`, it does not replace an earlier video."""
        was_open, self._is_closed = self._container is not None and not self._is_closed, True
        if not was_open:
            return
        try:
            if not self._has_failed:
                with self._reporting():
                    self._write_sound(math.inf if self._source.has_ended else self._end)
                    for stream in filter(None, (self._video, self._audio)):
                        self._container.mux(stream.encode(None))
                    self._container.close()
                    self._output.close(is_whole)
        finally:
            with suppress(self._av.FFmpegError, OSError):
                self._container.close()
            self._output.discard()


class VideoWriter:
    """Writes BGR frames to an .mp4, .m4v, .mkv, .mov, .webm or .avi file.

        with darknet.VideoWriter("out.mp4", like="clip.mp4") as video:
            for frame, found in detector.stream("clip.mp4"):
                video.write(found.plot(frame))

    `like` is a video file whose frames these stand for, one by one. The result has its timing and its sound. Without
    it, they come at `fps` frames a second. An earlier video that cannot be made again is set aside, unless `overwrite`.
    """

    def __init__(
        self, path: PathLike, like: PathLike | None = None, *, fps: float | None = None, overwrite: bool = False
    ) -> None:
        path = Path(path)
        require_video_name(path)
        if like is not None and (fps is not None or not Path(like).is_file()):
            raise DarknetError(
                "`like` is a video file, which sets the frame rate; for a stream, give `fps` alone", like
            )
        if not (fps is None or (isinstance(fps, numbers.Real) and 0.01 <= float(fps) <= 1000)):
            raise DarknetError(f"fps is a number from 0.01 to 1000, not {fps!r}")
        kind = IRREPLACEABLE if like is None else VIDEO
        check_output(path, kind, [] if like is None else [Path(like)], overwrite=True)
        source = (
            _Steady(Fraction(fps or _USUAL_RATE).limit_denominator(1001))
            if like is None
            else VideoSource(like, keeps_sound=True)
        )
        self._source_frames = source.read() if isinstance(source, VideoSource) else (frame for frame in list[Frame]())
        self._file = VideoFile(path, source, not overwrite and is_irreplaceable(path, kind))
        self._time, self._interval = 0.0, float(1 / source.facts.rate)

    def write(self, frame: PictureSource) -> None:
        """Adds a frame. One of another size than the first is resized."""
        pixels = as_pixels(frame)
        timed = next(self._source_frames, None) or Frame(pixels, self._time, self._interval)
        self._file.write(timed._replace(pixels=pixels))
        self._time = timed.time + timed.duration

    def close(self, is_whole: bool = True) -> None:
        """Finishes the file. Unless it `is_whole`, it replaces no earlier one."""
        with closing(self._source_frames):
            next(self._source_frames, None)  # at the end of `like`, this reads its last sound
            self._file.close(is_whole)

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.close(is_whole=error is None)
