"""`detector demo`: decoding, detection and encoding, each in a thread of its own."""

import sys
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import torch

from darknet.cli import detection_output as output
from darknet.cli import window
from darknet.cli.arguments import Args
from darknet.cli.demo_files import DemoFiles, require_inputs_spared
from darknet.cli.files import Files
from darknet.cli.opening import open_detector
from darknet.data.video import VideoSource
from darknet.errors import DarknetError, suggestion
from darknet.formats.data_yaml import open_data
from darknet.infer.drawing import draw_caption, draw_detections
from darknet.signals import stop_requests

_BEHIND = 8  # frames that may wait to be written
_RATE_FRAMES = 30
_TRIALS, _TRIAL_FRAMES = 4, 24


def _wanted_classes(text: str | None, names: list[str]) -> list[int]:
    numbers = {str(index): index for index in range(len(names))} | {name.lower(): i for i, name in enumerate(names)}
    if text is None:
        return [index for index, name in enumerate(names) if not name.startswith(output.HIDDEN)]
    parts = [text] if text.lower() in numbers else text.split(",")  # a name may hold a comma
    words = [part.strip().lower() for part in parts if part.strip()]
    if unknown := [word for word in words if word not in numbers]:
        raise DarknetError(f"-classes: the network has no class {unknown[0]}{suggestion(unknown[0], numbers)}")
    return [numbers[word] for word in words]


class _ThreadChoice:
    """Decoding and encoding need a core too. Whether the network should leave them one is tried on the first frames."""

    def __init__(self) -> None:
        self._all, self._seconds, self._last = torch.get_num_threads(), [0.0, 0.0], time.perf_counter()

    def after_frame(self, count: int) -> None:
        (turn, place), now = divmod(count - 1, _TRIAL_FRAMES), time.perf_counter()
        if turn < _TRIALS and self._all > 1:
            if place >= _BEHIND:  # once the queues have settled
                self._seconds[turn % 2] += now - self._last
            if place == _TRIAL_FRAMES - 1:
                fewer = self._seconds[1] < self._seconds[0] if turn == _TRIALS - 1 else turn % 2 == 0
                torch.set_num_threads(self._all - 1 if fewer else self._all)
        self._last = now

    def close(self) -> None:
        torch.set_num_threads(self._all)


def run_demo(args: Args, files: Files, source: str | int) -> None:
    require_inputs_spared(args, files, source)
    detector = open_detector(args, files, open_data(files["data"]) if files.get("data") else None)
    names, wanted = detector.names, _wanted_classes(args.classes, detector.names)
    wants_window = not (args.dont_show or args.benchmark)
    shows = wants_window and window.has_display()
    if wants_window and not shows:
        print("There is no display, so no window is shown.", file=sys.stderr)
    video, pending, count = VideoSource(source, args.retry_sec), deque[Future[None]](), 0
    times = deque([start := time.perf_counter()], _RATE_FRAMES)
    with stop_requests(at_once=True) as stop, ExitStack() as stack:
        outputs, writer = DemoFiles(args, video.fps, stack), stack.enter_context(ThreadPoolExecutor(1))
        threads = None if args.threads else stack.enter_context(closing(_ThreadChoice()))
        stack.callback(stop.set)  # from here on, signals wait until the files are closed
        for count, pixels in enumerate(stack.enter_context(closing(video.read())), 1):
            found = detector.detect(pixels, args.thresh, nms=args.nms, hier_thresh=args.hier)
            found = found[np.isin(found.class_id, wanted)]
            times.append(now := time.perf_counter())
            rate = (len(times) - 1) / (now - times[0])
            if not (args.dontdraw_bbox or args.benchmark):
                pixels = draw_caption(draw_detections(pixels, found, names), f"{rate:.1f} FPS")
            pending.append(writer.submit(outputs.add, pixels, output.json_record(count, None, found, names)))
            lines = output.detection_lines(found, names, args.ext_output, after=" ")
            rates = f"FPS:{rate:.1f} \t AVG_FPS:{count / (now - start):.1f}"
            print("Objects:", "", *lines, "", rates, sep="\n", flush=video.live)
            while len(pending) > _BEHIND:
                pending.popleft().result()
            if shows and not window.show(pixels):
                break
            if threads:
                threads.after_frame(count)
            if 0 < args.time_limit_sec < now - start:
                break
        for future in pending:
            future.result()
    print(f"{count} frames, {count / (time.perf_counter() - start):.1f} a second", file=sys.stderr)
