"""One source of `detector demo`. It has a thread of its own, and one more each for decoding and for writing."""

import json
import sys
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from darknet.cli import detection_output as output
from darknet.cli.arguments import Args
from darknet.cli.crops import BestViews, CropFolder
from darknet.cli.demo_files import DemoFiles
from darknet.cli.demo_targets import DemoTargets
from darknet.cli.load_model import thresholds_of
from darknet.detector import Detector
from darknet.formats.paths import file_stems
from darknet.infer.class_choice import of_classes
from darknet.infer.counting import Counter
from darknet.infer.detections import Detections
from darknet.infer.shared_network import SharedNetwork
from darknet.infer.video import Frames, detect_in_video, track_in_video
from darknet.media.drawing import draw_caption
from darknet.media.pictures import Pixels
from darknet.media.video import VideoSource
from darknet.media.video_input import Frame

if TYPE_CHECKING:
    from darknet.serve.streams import JsonStream, MjpegStream

_MAX_UNWRITTEN = 8  # frames that may wait to be written
_RATE_FRAMES = 30  # over which the current frame rate is measured


@dataclass(frozen=True)
class Demo:
    """What all sources share."""

    args: Args
    detector: Detector
    classes: list[int] | None
    shared_network: SharedNetwork | None  # if there are several sources
    json_stream: "JsonStream | None"
    mjpeg_stream: "MjpegStream | None"
    shows_window: bool
    time_is_up: threading.Event = field(default_factory=threading.Event)  # of -time_limit_sec


class DemoSource:
    """Detects in one source, and counts, prints, draws and writes the results. `run` is its thread's target."""

    def __init__(self, demo: Demo, number: int, source: str | int, targets: DemoTargets) -> None:
        self._demo, self._args, self._source, self._targets = demo, demo.args, source, targets
        self.number = number
        self._line_prefix = f"Source {number}: " if demo.shared_network else ""
        self.video: VideoSource | None = None  # once it is open
        self.first_frame_at: float | None = None
        self.to_show = deque[Pixels](maxlen=1)
        self.error: BaseException | None = None
        self._is_stopped = False
        lines, zones = self._args.line or (), self._args.zone or ()
        self._counter = Counter(lines, zones) if lines or zones else None
        self._totals = output.Totals()
        self._best_views: BestViews | None = None
        self._frames, self._opened_at = 0, 0.0
        self._times = deque[float](maxlen=_RATE_FRAMES)

    def stop(self) -> None:
        self._is_stopped = True
        if self.video:
            self.video.stop()

    def _results(self, video: VideoSource) -> Frames:
        demo, thresholds = self._demo, thresholds_of(self._args, self._demo.detector)

        def choose(found: Detections) -> Detections:
            return of_classes(replace(found, names=demo.detector.names), demo.classes)

        arguments = demo.detector.pipeline, video, thresholds, choose, demo.shared_network
        if self._args.track:
            return track_in_video(*arguments, counts=bool(self._counter))
        return detect_in_video(*arguments)

    def _open_best_views(self, video: VideoSource) -> BestViews:
        (stem,) = file_stems(["live" if video.live else video.stem.lstrip(".") or "video"])
        folder = CropFolder(self._args.save_dir / "crops", self._demo.detector.names)
        return BestViews(folder, f"{stem}-{self.number}" if self._line_prefix else stem)

    def _record(self, frame: Frame, found: Detections) -> dict[str, Any]:
        record = output.json_record(frame.number or self._frames, None, found, found.names)
        if self._line_prefix:
            record["source"] = self.number
        if self._args.track:
            record["seconds"] = round(frame.time, 3)
        if self._counter:
            record["counts"] = self._counter.counts()
        return record

    def _drawn(self, pixels: Pixels, found: Detections, rate: float) -> Pixels:
        args = self._args
        if args.dontdraw_bbox or args.benchmark:
            return found.plot(pixels, blur=True) if args.blur else pixels
        pixels = output.drawn(args, pixels, found)
        if self._counter:
            self._counter.draw(pixels, args.line_width)
        return pixels if args.dontdraw_fps else draw_caption(pixels, f"{rate:.1f} FPS")

    def _write(self, files: DemoFiles, frame: Frame, found: Detections, record: dict[str, Any]) -> None:
        files.add(frame, found, record)
        if self._demo.json_stream:
            self._demo.json_stream.publish(json.dumps(record), self.number)
        if self._demo.mjpeg_stream:
            self._demo.mjpeg_stream.publish(frame.pixels, self.number)

    def _process_frame(self, video: VideoSource, frame: Frame, found: Detections) -> Frame:
        """Updates the counters and crops, and prints the objects. Returns the frame with the results drawn on it."""
        self._frames += 1
        now = time.perf_counter()
        self._times.append(now)
        if self._frames == 1:
            self.first_frame_at = now
            print(f"{self._line_prefix}Video stream: {found.size[0]} x {found.size[1]} ", flush=True)
        self._totals.add(found)
        if self._counter:
            self._counter.update(found)
        if self._best_views:
            self._best_views.update(frame.pixels, found, frame.time)
        rate = (len(self._times) - 1) / (now - self._times[0])
        lines = output.detection_lines(found, found.names, self._args.ext_output, after=" ")
        rates = f"FPS:{rate:.1f} \t AVG_FPS:{self._frames / (now - self._opened_at):.1f}"
        text = "\n".join([f"{self._line_prefix}Objects:", "", *lines, "", rates, ""])
        if not self._args.quiet:
            print(text, end="", flush=video.live)  # one write, so that the lines of several sources do not mix
        return frame._replace(pixels=self._drawn(frame.pixels, found, rate))

    def _run(self, video: VideoSource) -> None:
        pending = deque[Future[None]]()
        self._opened_at = time.perf_counter()
        self._times.append(self._opened_at)
        with ExitStack() as stack:
            files, is_whole = DemoFiles(self._targets, video, self._args.overwrite), False
            stack.callback(lambda: files.close(is_whole))
            writer = stack.enter_context(ThreadPoolExecutor(1))
            if self._args.save_crops:
                self._best_views = self._open_best_views(video)
                stack.callback(self._best_views.close)
            for frame, found in stack.enter_context(closing(self._results(video))):
                shown = self._process_frame(video, frame, found)
                pending.append(writer.submit(self._write, files, shown, found, self._record(frame, found)))
                if self._demo.shows_window:
                    self.to_show.append(shown.pixels)
                while len(pending) > _MAX_UNWRITTEN:
                    pending.popleft().result()
            for future in pending:
                future.result()
            is_whole = video.has_ended or self._demo.time_is_up.is_set()

    def run(self) -> None:
        """Opens the source and reads it to its end. An exception is kept in `error`, for the main thread to report."""
        try:
            keeps_sound, value_range = bool(self._targets.video), self._demo.detector.model.resize.value_range
            self.video = VideoSource(self._source, self._args.retry_sec, keeps_sound, value_range)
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
