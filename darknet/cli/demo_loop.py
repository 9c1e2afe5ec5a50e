"""`detector demo`: decoding, detection and encoding, each in a thread of its own."""

import sys
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

from darknet.backends.protocol import Thresholds
from darknet.cli import detection_output as output
from darknet.cli import window
from darknet.cli.arguments import Args
from darknet.cli.demo_files import DemoFiles, require_demo_targets
from darknet.cli.files import Files
from darknet.cli.load_model import open_detector
from darknet.cli.targets import input_files
from darknet.common.signals import stop_requests
from darknet.formats.data_sets import open_data
from darknet.infer.class_choice import of_classes
from darknet.infer.video import detect_in_video
from darknet.media.drawing import draw_caption
from darknet.media.video import VideoSource

_BEHIND = 8  # frames that may wait to be written
_RATE_FRAMES = 30


def run_demo(args: Args, files: Files, source: str | int) -> None:
    data = open_data(files["data"]) if files.get("data") else None
    require_demo_targets(args, input_files(args, files, data), source)
    detector = open_detector(args, files, data)
    names, wanted = detector.names, output.wanted_classes(args.classes, detector.names)
    wants_window = not (args.dont_show or args.benchmark)
    shows = wants_window and window.has_display()
    if wants_window and not shows:
        print("There is no display, so no window is shown.", file=sys.stderr)
    video = VideoSource(source, args.retry_sec, keeps_sound=bool(args.out_filename))
    pending, count = deque[Future[None]](), 0
    thresholds = Thresholds(args.thresh, args.nms, args.hier)
    times = deque([start := time.perf_counter()], _RATE_FRAMES)
    with stop_requests(at_once=True) as stop, ExitStack() as stack:
        outputs, writer = stack.enter_context(DemoFiles(args, video)), stack.enter_context(ThreadPoolExecutor(1))
        results = stack.enter_context(closing(detect_in_video(detector.pipeline, video, thresholds)))
        stack.callback(stop.set)  # from here on, signals wait until the files are closed
        for count, (frame, found) in enumerate(results, 1):
            found = of_classes(found, wanted)
            times.append(now := time.perf_counter())
            rate = (len(times) - 1) / (now - times[0])
            if not (args.dontdraw_bbox or args.benchmark):
                frame = frame._replace(pixels=output.drawn(args, frame.pixels, replace(found, names=names)))
                if not args.dontdraw_fps:
                    draw_caption(frame.pixels, f"{rate:.1f} FPS")
            pending.append(writer.submit(outputs.add, frame, output.json_record(count, None, found, names)))
            lines = output.detection_lines(found, names, args.ext_output, after=" ")
            rates = f"FPS:{rate:.1f} \t AVG_FPS:{count / (now - start):.1f}"
            print("Objects:", "", *lines, "", rates, sep="\n", flush=video.live)
            while len(pending) > _BEHIND:
                pending.popleft().result()
            if shows and not window.show(frame.pixels):
                break
            if 0 < args.time_limit_sec < now - start:
                break
        for future in pending:
            future.result()
    print(f"{count} frames, {count / (time.perf_counter() - start):.1f} a second", file=sys.stderr)
