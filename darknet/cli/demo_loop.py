"""`detector demo`: decoding, detection and encoding, each in a thread of its own."""

import json
import os
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from darknet.cli import detection_output as output
from darknet.cli.arguments import Args
from darknet.cli.files import Files
from darknet.cli.opening import open_detector
from darknet.cli.rewriting import require_new
from darknet.data.pictures import Pixels, write_picture
from darknet.data.video import VideoFile, VideoSource
from darknet.errors import DarknetError, suggestion
from darknet.formats.data_yaml import open_data
from darknet.formats.files import require_writable, writing
from darknet.infer.drawing import draw_caption, draw_detections
from darknet.signals import stop_requests

_BEHIND = 8  # frames that may wait to be written
_RATE_FRAMES = 30
_TRIALS, _TRIAL_FRAMES = 4, 24
_TITLE, _ESCAPE = "Demo", 27


def _wanted_classes(text: str | None, names: list[str]) -> list[int]:
    numbers = {str(index): index for index in range(len(names))} | {name.lower(): i for i, name in enumerate(names)}
    if text is None:
        return [index for index, name in enumerate(names) if not name.startswith(output.HIDDEN)]
    words = (
        [text.lower()]
        if text.lower() in numbers
        else [word.strip().lower() for word in text.split(",") if word.strip()]
    )
    if unknown := [word for word in words if word not in numbers]:
        raise DarknetError(f"-classes: the network has no class {unknown[0]}{suggestion(unknown[0], numbers)}")
    return [numbers[word] for word in words]


def _has_display() -> bool:
    """Tried in another process, since OpenCV's window system aborts when it cannot start."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return False
    return not subprocess.run(
        [sys.executable, "-c", "import cv2; cv2.namedWindow('x')"], capture_output=True
    ).returncode


class _ThreadChoice:
    """Decoding and encoding need a core too. Whether the network should leave them one is tried on the first frames."""

    def __init__(self) -> None:
        self._all, self._seconds, self._last = torch.get_num_threads(), [0.0, 0.0], time.perf_counter()

    def after_frame(self, count: int) -> None:
        (turn, place), now = divmod(count - 1, _TRIAL_FRAMES), time.perf_counter()
        if turn < _TRIALS and self._all > 1:
            self._seconds[turn % 2] += (now - self._last) * (place >= _BEHIND)  # once the queues have settled
            if place == _TRIAL_FRAMES - 1:
                fewer = self._seconds[1] < self._seconds[0] if turn == _TRIALS - 1 else turn % 2 == 0
                torch.set_num_threads(self._all - fewer)
        self._last = now

    def close(self) -> None:
        torch.set_num_threads(self._all)


def _window_closed() -> bool:
    try:
        return cv2.waitKey(1) & 0xFF in (_ESCAPE, ord("q")) or cv2.getWindowProperty(_TITLE, cv2.WND_PROP_VISIBLE) == 0
    except cv2.error:  # as some window systems answer for one that is gone
        return True


class _Outputs:
    """The files of a demo. The stack closes them, whole, however it ends."""

    def __init__(self, args: Args, fps: float, stack: ExitStack) -> None:
        array, lines, self._prefix = args.json_file_output, args.jsonl, args.prefix
        if array and array.suffix.lower() in (".jsonl", ".ndjson") and not lines:
            array, lines = None, array
        for path in filter(None, (array, lines)):
            output.require_json_target(path)
        if self._prefix:
            require_writable(Path(f"{self._prefix}_").parent, "folder")
        self._video = args.out_filename and stack.enter_context(closing(VideoFile(args.out_filename, fps)))
        self._lines = lines and stack.enter_context(lines.open("a", encoding="utf-8", buffering=1))
        self._array, self._separator = None, "\n"
        if array:
            whole = ExitStack()  # which never sees the error that ends a demo, and so keeps the file
            self._array = whole.enter_context(writing(array))
            self._array.write(b"[")
            stack.callback(whole.close)
            stack.callback(self._array.write, b"\n]\n")

    def add(self, pixels: Pixels, record: dict[str, Any]) -> None:
        if self._video:
            self._video.write(pixels)
        if self._prefix:
            write_picture(Path(f"{self._prefix}_{record['frame_id']:08}.jpg"), pixels)
        if self._lines:
            if record["frame_id"] == 1 and self._lines.seekable():  # earlier results stay until there are new ones
                self._lines.truncate(0)
            print(json.dumps(record), file=self._lines)
        if self._array:
            self._array.write((self._separator + json.dumps(record)).encode())
            self._separator = ",\n"


def run_demo(args: Args, files: Files, source: str | int) -> None:
    for out in filter(None, (args.out_filename, args.jsonl, args.json_file_output)):
        require_new(
            out, *files.roles.values(), *[Path(source)] if isinstance(source, str) and "://" not in source else []
        )
    if (
        args.prefix
        and "%" in str(source)
        and Path(f"{args.prefix}_").resolve() == Path(str(source).partition("%")[0]).resolve()
    ):
        raise DarknetError("-prefix would replace the frames that are read; give another one", args.prefix)
    detector = open_detector(args, files, open_data(files["data"]) if files.get("data") else None)
    names, wanted = detector.names, _wanted_classes(args.classes, detector.names)
    if (shows := not (args.dont_show or args.benchmark)) and not (shows := _has_display()):
        print("There is no display, so no window is shown.", file=sys.stderr)
    video, pending, count = VideoSource(source, args.retry_sec), deque[Future[None]](), 0
    times = deque([start := time.perf_counter()], _RATE_FRAMES)
    with stop_requests(at_once=True) as stop, ExitStack() as stack:
        outputs, writer = _Outputs(args, video.fps, stack), stack.enter_context(ThreadPoolExecutor(1))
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
            print(
                "Objects:",
                "",
                *lines,
                "",
                f"FPS:{rate:.1f} \t AVG_FPS:{count / (now - start):.1f}",
                sep="\n",
                flush=video.live,
            )
            while len(pending) > _BEHIND:
                pending.popleft().result()
            if shows:
                cv2.imshow(_TITLE, pixels)
                if _window_closed():
                    break
            if threads:
                threads.after_frame(count)
            if 0 < args.time_limit_sec < now - start:
                break
        for future in pending:
            future.result()
    print(f"{count} frames, {count / (time.perf_counter() - start):.1f} a second", file=sys.stderr)
