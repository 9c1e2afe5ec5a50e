"""One source of `detector demo`. It has a thread of its own, and one more each for decoding and for writing."""

import json
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darknet.backends.protocol import Thresholds
from darknet.detector import Detector
from darknet.formats.paths import file_stems
from darknet.infer.class_choice import of_classes
from darknet.infer.counting import Counter
from darknet.infer.detections import Detections
from darknet.infer.prefetch import SharedNetwork
from darknet.infer.video import Frames, detect_in_video, track_in_video
from darknet.media.drawing import draw_caption
from darknet.media.pictures import Pixels
from darknet.media.video import VideoSource
from darknet.media.video_input import Frame
from darknet.outputs.results import Totals
from darknet.outputs.writers import CropFolder, Writer, close_all
from darknet.video.outputs import BestViews, DemoFiles, DemoTargets, FrameResult

if TYPE_CHECKING:
    from darknet.serve.streams import JsonStream, MjpegStream

_MAX_UNWRITTEN = 8  # frames that may wait to be written
_RATE_FRAMES = 30  # over which the current frame rate is measured


@dataclass(frozen=True)
class Demo:
    """What all sources share."""

    detector: Detector
    thresholds: Thresholds
    classes: list[int] | None
    tracks: bool
    lines: Sequence[Sequence[float]]
    zones: Sequence[Sequence[float]]
    style: Mapping[str, Any]  # keywords of `Detections.plot`
    draws_boxes: bool
    draws_rate: bool
    shows_window: bool
    prints_objects: bool
    prints_positions: bool
    crops_folder: Path | None
    overwrite: bool
    retry_seconds: float
    time_limit: float  # in seconds; 0 for none
    json_stream: "JsonStream | None"
    mjpeg_stream: "MjpegStream | None"
    time_is_up: threading.Event = field(default_factory=threading.Event)


class DemoSource:
    """Detects in one source, and counts, prints, draws and writes the results. `run` is its thread's target."""

    def __init__(
        self, demo: Demo, number: int, source: str | int, targets: DemoTargets, shared: SharedNetwork | None
    ) -> None:
        self._demo, self._source, self._targets, self._shared = demo, source, targets, shared
        self.number = number
        self._line_prefix = f"Source {number}: " if shared else ""
        self.video: VideoSource | None = None  # once it is open
        self.first_frame_at: float | None = None
        self.to_show = deque[Pixels](maxlen=1)
        self.error: BaseException | None = None
        self._is_stopped = False
        self._counter = Counter(demo.lines, demo.zones) if demo.lines or demo.zones else None
        self._totals = Totals()
        self._best_views: BestViews | None = None
        self._frames, self._opened_at = 0, 0.0
        self._times = deque[float](maxlen=_RATE_FRAMES)

    def stop(self) -> None:
        self._is_stopped = True
        if self.video:
            self.video.stop()

    def _results(self, video: VideoSource) -> Frames:
        demo = self._demo

        def choose(found: Detections) -> Detections:
            return of_classes(replace(found, names=demo.detector.names), demo.classes)

        arguments = demo.detector.pipeline, video, demo.thresholds, choose, self._shared
        if demo.tracks:
            return track_in_video(*arguments, counts=bool(self._counter))
        return detect_in_video(*arguments)

    def _open_writers(self, video: VideoSource) -> list[Writer]:
        demo = self._demo
        if demo.crops_folder:
            (stem,) = file_stems(["live" if video.live else video.stem.lstrip(".") or "video"])
            folder = CropFolder(demo.crops_folder, demo.detector.names)
            self._best_views = BestViews(folder, f"{stem}-{self.number}" if self._shared else stem)
        files = DemoFiles(self._targets, video, demo.detector.task, demo.overwrite)
        return [files, self._best_views] if self._best_views else [files]

    def _drawn(self, pixels: Pixels, found: Detections, rate: float) -> Pixels:
        demo = self._demo
        if not demo.draws_boxes:
            return found.plot(pixels, blur=True) if demo.style["blur"] else pixels
        pixels = found.plot(pixels, **demo.style)
        if self._counter:
            self._counter.draw(pixels, demo.style["line_width"])
        return draw_caption(pixels, f"{rate:.1f} FPS") if demo.draws_rate else pixels

    def _write(self, writers: Sequence[Writer], result: FrameResult) -> None:
        for writer in writers:
            writer.add(result)
        if self._demo.json_stream:
            self._demo.json_stream.publish(json.dumps(result.json_record(with_clock=False)), self.number)
        if self._demo.mjpeg_stream:
            self._demo.mjpeg_stream.publish(result.frame.pixels, self.number)

    def _process_frame(self, video: VideoSource, frame: Frame, found: Detections) -> FrameResult:
        """Counts, draws and prints the objects."""
        self._frames += 1
        self._times.append(now := time.perf_counter())
        if self._frames == 1:
            self.first_frame_at = now
            print(f"{self._line_prefix}Video stream: {found.size[0]} x {found.size[1]} ", flush=True)
        self._totals.add(found)
        further: dict[str, Any] = {"source": self.number} if self._shared else {}
        if self._demo.tracks:
            further["seconds"] = round(frame.time, 3)
        if self._counter:
            self._counter.update(found)
            further["counts"] = self._counter.counts()
        rate = (len(self._times) - 1) / (now - self._times[0])
        clock = datetime.now().astimezone().isoformat(timespec="milliseconds") if video.live else ""
        drawn = frame._replace(pixels=self._drawn(frame.pixels, found, rate))
        result = FrameResult(
            frame.number or self._frames, found, frame.pixels, frame=drawn, clock=clock, further=further
        )
        if self._demo.prints_objects:
            lines = result.lines(self._demo.prints_positions, after=" ")
            rates = f"FPS:{rate:.1f} \t AVG_FPS:{self._frames / (now - self._opened_at):.1f}"
            text = "\n".join([f"{self._line_prefix}Objects:", "", *lines, "", rates, ""])
            print(text, end="", flush=video.live)  # one write, so that the lines of several sources do not mix
        return result

    def _run(self, video: VideoSource) -> None:
        pending = deque[Future[None]]()
        self._opened_at = time.perf_counter()
        self._times.append(self._opened_at)
        with ExitStack() as stack:
            writers, is_whole = self._open_writers(video), False
            stack.callback(lambda: close_all(writers, is_whole))
            thread = stack.enter_context(ThreadPoolExecutor(1))
            for frame, found in stack.enter_context(closing(self._results(video))):
                result = self._process_frame(video, frame, found)
                pending.append(thread.submit(self._write, writers, result))
                if self._demo.shows_window:
                    self.to_show.append(result.frame.pixels)
                while len(pending) > _MAX_UNWRITTEN:
                    pending.popleft().result()
            for future in pending:
                future.result()
            is_whole = video.has_ended or self._demo.time_is_up.is_set()

    def run(self) -> None:
        """Opens the source and reads it to its end. An exception is kept in `error`, for the main thread to report."""
        try:
            keeps_sound, value_range = bool(self._targets.video), self._demo.detector.model.resize.value_range
            self.video = VideoSource(self._source, self._demo.retry_seconds, keeps_sound, value_range)
            if not self._is_stopped:
                self._run(self.video)
        except BaseException as error:
            self.error = error

    def print_summary(self) -> None:
        if not self._frames:
            return
        for summary in self._counter.summaries() if self._counter else ():
            print(f"{self._line_prefix}{summary}")
        print(f"{self._line_prefix}{self._totals}", file=sys.stderr)
        rate = self._frames / (self._times[-1] - self._opened_at)
        print(f"{self._line_prefix}{self._frames} frames, {rate:.1f} a second", file=sys.stderr)
        if self._best_views and (crops := self._best_views.folder).count:
            print(f"{self._line_prefix}The {crops.count} crops are in {crops.folder}", file=sys.stderr)
